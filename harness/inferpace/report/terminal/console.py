"""The consoles, the lines that several commands print, and the progress bar."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from inferpace.cells import Cell
from inferpace.progress import Progress
from inferpace.report.provenance import provenance
from inferpace.results.cell import CellResult
from inferpace.units import printable

_WIDTH_OF_A_LOG = 100
_QUIET_SECONDS = 30
"""A log that has no bar gets a line this often."""


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup, since names and reasons are other people's text."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not (made.is_terminal or "COLUMNS" in os.environ):
        made.width = _WIDTH_OF_A_LOG
    return made


def say(text: str, style: str = "") -> None:
    """Print text, left for the terminal to wrap so that it can be copied and searched whole."""
    lines = map(printable, text.split("\n"))  # A host's or a runtime's words must not steer it.
    console().print(Text("\n".join(lines), style), soft_wrap=True)


def say_remarks(remarks: Iterable[tuple[Cell, str]], cells: Sequence[Cell]) -> None:
    """Print each cell's remarks. One that all of a model's cells share is printed once."""
    alike: dict[tuple[str, str], list[Cell]] = {}
    for cell, remark in remarks:
        alike.setdefault((cell.model, remark), []).append(cell)
    for (model, remark), affected in alike.items():
        whole = len(affected) == sum(cell.model == model for cell in cells) > 1
        for subject in [model] if whole else affected:
            say(f"{subject}: {remark}")


def say_provenance(cells: Sequence[CellResult]) -> None:
    """Print which inputs and which baseline a table's figures rest on."""
    for line in provenance(cells):
        say(line)


def say_if_busy(cells: Sequence[CellResult]) -> None:
    """Print a warning if other processes disturbed any of these cells."""
    if busy := [cell for cell in cells if cell.busy]:
        share = max(cell.busy or 0 for cell in busy)
        models = ", ".join(dict.fromkeys(cell.model for cell in busy))
        say(
            f"The machine was busy: other processes used up to {share:.0%} of the CPU while "
            f"measuring {models}. The raw times are too long; trust only the ratios from turns.",
            "yellow",
        )


def say_unanswered(reasons: Iterable[str]) -> None:
    """Print a line for each question that a command left open."""
    for why in reasons:
        say(f"No answer: {why}.", "yellow")


class _Bar(Progress):
    """A progress bar, drawn only between measurements: a drawing thread would take a core."""

    def __init__(self, bar: bars.Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("Starting", total=None, detail="")
        self._logged = monotonic()

    def announce(self, activity: str) -> None:
        self._bar.update(self._task, description=activity, detail="", refresh=True)
        self._log(activity)

    def detail(self, remark: str) -> None:
        self._bar.update(self._task, detail=remark, refresh=True)
        if monotonic() > self._logged + _QUIET_SECONDS:
            self._log(f"  {remark}")

    def expect(self, steps: int) -> None:
        self._bar.update(self._task, total=steps, completed=0, refresh=True)

    def advance(self, steps: float = 1) -> None:
        self._bar.update(self._task, advance=steps, refresh=True)

    def _log(self, line: str) -> None:
        self._logged = monotonic()
        if self._bar.disable:
            self._bar.console.print(line, soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Progress on standard error: a bar on a terminal, and else a line for each activity."""
    errors = console(stderr=True)
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        console=errors,
        auto_refresh=False,
        transient=True,
        disable=not errors.is_terminal,
    )
    try:
        with bar:
            yield _Bar(bar)
    except KeyboardInterrupt:
        errors.print("Interrupted. Any finished cells are kept in the records.")
        raise
