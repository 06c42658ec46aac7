"""The tables of `inferpace compare`, `continuous` and `bisect`."""

import os
from itertools import groupby

from rich.text import Text

from inferpace.commands.bisect import Bisection
from inferpace.errors import ExitCode
from inferpace.report.table import LEGEND, figures
from inferpace.report.terminal.console import console, say, say_remarks, table
from inferpace.results.comparison import ComparisonResult

_STYLES = {ExitCode.OK: "bold green", ExitCode.FAULT: "bold red", ExitCode.NO_ANSWER: "bold yellow"}


def show(comparison: ComparisonResult) -> None:
    _show_cells(comparison)
    if comparison.record and comparison.record.exists():
        say(f"Saved to {os.path.relpath(comparison.record)}", "dim")
    say(comparison.headline, _STYLES[comparison.exit_code])


def show_bisection(bisection: Bisection) -> None:
    _show_cells(bisection.ends)
    if bisection.steps:
        grid = table(["tried", "mark", "against the good end"])
        for step in bisection.steps:
            grid.add_row(
                step.name if "==" in step.name else step.name[:8], step.mark, step.evidence
            )
        console().print("", grid, "")
    if pair := bisection.confirmation:
        say(f"Against its neighbour, {pair.cell}: {next(pair.remarks(), pair.summary)}")
    say(bisection.conclusion, _STYLES[bisection.exit_code])


def _show_cells(comparison: ComparisonResult) -> None:
    pairs = comparison.pairs
    titles, rows = figures(pairs)
    grid = table(["model"], titles, ["verdict"])
    for model, group in groupby(zip(pairs, rows, strict=True), key=lambda both: both[0].cell.model):
        grid.add_row(Text(model, "bold"))
        for pair, row in group:
            style = "red" if pair.failed else "yellow" if pair.is_undecided else "green"
            grid.add_row(f"  {pair.cell.backend} {pair.device}", *row, Text(pair.summary, style))
    say(f"{comparison.base} → {comparison.head}", "bold")
    for note in comparison.notes:
        say(f"Note: {note}.")
    print()
    console().print(grid)
    print()
    if any(pair.changes for pair in pairs):
        say(LEGEND + "\n", "dim")
    remarks = [(pair.cell, remark) for pair in pairs for remark in pair.remarks()]
    say_remarks(remarks, [pair.cell for pair in pairs])
    for gap in comparison.unanswered:
        say(f"No answer: {gap}.", "yellow")
