"""What `inferpace baseline` and `inferpace init` print."""

from inferpace.report.terminal.console import console, say
from inferpace.report.terminal.text_table import TextTable
from inferpace.results.maintenance import BaselineResult, InitResult


def show_pins(result: BaselineResult) -> None:
    """Print the state of each model's pin."""
    grid = TextTable(["model", "baseline", "details"])
    for report in result.pins:
        grid.add_row(report.model, report.state, "\n".join(report.details))
    console().print(grid)


def show_init(result: InitResult) -> None:
    """Print what was pinned, written and kept, and what to do next."""
    if result.pins:
        show_pins(result)
        print()
    if result.written:
        say(f"Wrote in {result.root}: {', '.join(result.written)}")
    if result.kept:
        say(f"Kept as they were: {', '.join(result.kept)}")
    for advice in result.advice:
        say(advice, "yellow")
    say("Commit these files. `inferpace continuous HEAD` then judges what you change.")
