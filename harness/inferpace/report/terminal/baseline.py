"""What `inferpace baseline` and `inferpace init` print."""

from collections.abc import Iterable

from inferpace.commands.baseline import PinReport
from inferpace.commands.init import Initialised
from inferpace.report.terminal.console import console, say, table


def show(reports: Iterable[PinReport]) -> None:
    grid = table(["model", "baseline", "details"])
    for report in reports:
        grid.add_row(report.model, report.state, "\n".join(report.details))
    console().print(grid)


def show_initialised(result: Initialised) -> None:
    if result.pins:
        show(result.pins)
        print()
    if result.written:
        say(f"Wrote in {result.root}: {', '.join(result.written)}")
    if result.kept:
        say(f"Kept as they were: {', '.join(result.kept)}")
    for advice in result.advice:
        say(advice, "yellow")
    say("Commit these files. `inferpace continuous HEAD` then judges what you change.")
