"""The consoles, the progress bar and the look of tables."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from inferpace.files import write_text
from inferpace.workflows.progress import Progress

WIDTH = 100


def console(*, stderr: bool = False) -> Console:
    """Without markup: names and reasons are other people's text."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    made.width = min(made.width, WIDTH) if made.is_terminal else WIDTH
    return made


def table(left: Iterable[str], right: Iterable[str] = (), last: Iterable[str] = ()) -> Table:
    """Columns of words, of numbers and of words again. Only words may be folded."""
    columns = [Column(title, overflow="fold") for title in left]
    columns += [Column(title, justify="right", no_wrap=True) for title in right]
    columns += [Column(title, no_wrap=True) for title in last]
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )


def say(text: str, style: str = "") -> None:
    """One line, left for the terminal to wrap so that it can be copied and searched whole."""
    console().print(Text(text, style), soft_wrap=True)


def write_json(path: Path, content: Mapping[str, object]) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


class _Bar:
    """Drawn only between measurements: a drawing thread would take a core from them."""

    def __init__(self, bar: bars.Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("Starting", total=None)

    def announce(self, activity: str) -> None:
        self._bar.update(self._task, description=activity, refresh=True)
        if self._bar.disable:
            self._bar.console.print(activity, soft_wrap=True)

    def expect(self, steps: int) -> None:
        self._bar.update(self._task, total=steps, refresh=True)

    def advance(self) -> None:
        self._bar.update(self._task, advance=1, refresh=True)


@contextmanager
def progress() -> Iterator[Progress]:
    errors = console(stderr=True)
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=errors,
        auto_refresh=False,
        transient=True,
        disable=not errors.is_terminal,
    )
    try:
        with bar:
            yield _Bar(bar)
    except KeyboardInterrupt:
        errors.print("Interrupted. Any finished cells are kept in results/records/.")
        raise
