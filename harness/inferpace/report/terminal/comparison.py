"""What `compare`, `continuous` and `bisect` print."""

import os
from itertools import groupby

from rich.text import Text

from inferpace.errors import ExitCode
from inferpace.report.changes import remarks_on, what_changed
from inferpace.report.table import (
    CHANGE_LEGEND,
    MetricTable,
    are_timed,
    change_tables,
    device_with_labels,
)
from inferpace.report.terminal.console import (
    console,
    say,
    say_provenance,
    say_remarks,
    say_unanswered,
)
from inferpace.report.terminal.text_table import TextTable, roomiest
from inferpace.results.comparison import BisectResult, CellComparison, ComparisonResult

_STYLES = {ExitCode.OK: "bold green", ExitCode.FAULT: "bold red", ExitCode.NO_ANSWER: "bold yellow"}


def show_comparison(comparison: ComparisonResult) -> None:
    """Print a comparison's table and remarks, and last its verdict."""
    _show_cells(comparison)
    if comparison.record and comparison.record.exists():
        say(f"Saved to {os.path.relpath(comparison.record)}", "dim")
    say(comparison.headline, _STYLES[comparison.exit_code])


def show_bisection(bisection: BisectResult) -> None:
    """Print the comparison of the ends, each step, and the conclusion."""
    _show_cells(bisection.ends)
    if bisection.steps:
        grid = TextTable(["tried", "mark", "against the good end"])
        for step in bisection.steps:
            name = step.name if "==" in step.name else step.name[:8]
            grid.add_row(name, step.mark, step.evidence)
        console().print("", grid, "")
    if cell := bisection.confirmation:
        say(f"Against its neighbour, {cell.cell}: {cell.gist}")
    say(bisection.conclusion, _STYLES[bisection.exit_code])


def _show_cells(comparison: ComparisonResult) -> None:
    cells = comparison.cells
    say(f"{comparison.base} → {comparison.head}", "bold")
    for line in what_changed(cells):
        say(line)
    for note in comparison.notes:
        say(f"Note: {note}.")
    print()
    tables = change_tables(cells)
    for whole, shorter in zip(tables, change_tables(cells, with_intervals=False), strict=True):
        console().print(roomiest(console(), _table(*whole), _table(*shorter)), "")
    if are_timed(tables):
        say(CHANGE_LEGEND + "\n", "dim")
    say_provenance(cells)
    remarks = [(cell.cell, remark) for cell in cells for remark in remarks_on(cell)]
    say_remarks(remarks, [cell.cell for cell in cells])
    say_unanswered(comparison.unanswered)


def _table(cells: list[CellComparison], changes: MetricTable) -> TextTable:
    grid = TextTable(["model"], changes.headings, ["verdict"])
    for model, group in groupby(zip(cells, changes.rows, strict=True), lambda one: one[0].model):
        grid.add_row(Text(model, "bold"))
        for cell, row in group:
            place = f"  {cell.backend} {device_with_labels(cell, cell.base)}"
            style = "yellow" if cell.is_undecided else "green"
            verdict = Text(cell.summary, "red" if cell.failed else style)
            grid.add_row(place, *(entry.text for entry in row), verdict)
    return grid
