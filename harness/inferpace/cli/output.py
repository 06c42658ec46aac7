"""What the command line does around every command: show progress, print, write files and exit."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn, TypeVar

import typer

from inferpace.progress import Progress
from inferpace.remote.agent import ACTIVITIES_VARIABLE
from inferpace.report.terminal.comparison import show_comparison
from inferpace.report.terminal.console import progress_bar
from inferpace.results.base import CommandResult
from inferpace.results.comparison import ComparisonResult, result_so_far
from inferpace.system.files import require_writable
from inferpace.system.serialising import dumps

R = TypeVar("R", bound=CommandResult)


def perform(
    command: Callable[[Progress], R],
    show: Callable[[R], None],
    json_file: Path | None = None,
    *reports: tuple[Path | None, Callable[[R], str]],
    on_interrupt: Callable[[KeyboardInterrupt], R] | None = None,
) -> NoReturn:
    """Carry a command out, and exit with its code.

    `on_interrupt` gives what to write to the files if the command is interrupted.
    """
    files = [(path, render) for path, render in [(json_file, _to_json), *reports] if path]
    for path, _ in files:
        require_writable(path)
    try:
        with _progress() as progress:
            result = command(progress)
    except KeyboardInterrupt as interrupt:
        if on_interrupt:
            _write(files, on_interrupt(interrupt))
        raise
    try:
        _write(files, result)
    finally:
        show(result)
    raise typer.Exit(result.exit_code)


def perform_gate(
    command: Callable[[Progress], ComparisonResult],
    json_file: Path | None,
    markdown: Path | None,
    junit: Path | None,
    html: Path | None,
) -> NoReturn:
    """Carry a comparison out. Its reports are written even if it is interrupted."""
    from inferpace.report.junit import to_junit
    from inferpace.report.markdown import to_markdown

    reports = (markdown, to_markdown), (junit, to_junit), (html, _to_html)
    perform(command, show_comparison, json_file, *reports, on_interrupt=result_so_far)


class _ListedActivities(Progress):
    """On a remote machine: writes each activity to a file, from which the sweep reads it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def announce(self, activity: str) -> None:
        with self._path.open("a", encoding="utf-8") as stream:
            print(activity, file=stream)


@contextmanager
def _progress() -> Iterator[Progress]:
    if path := os.environ.get(ACTIVITIES_VARIABLE):
        yield _ListedActivities(Path(path))
    else:
        with progress_bar() as bar:
            yield bar


def _write(files: Iterable[tuple[Path, Callable[[R], str]]], result: R) -> None:
    for path, render in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        # In place, since this may be /dev/stdout or a file that CI holds open.
        with suppress(BrokenPipeError):
            path.write_text(render(result), encoding="utf-8")


def _to_json(result: CommandResult) -> str:
    return dumps(result.to_json(), indent=2)


def _to_html(comparison: ComparisonResult) -> str:
    from inferpace.report.html import to_html  # A fleet's hosts compare, and get no templates.

    return to_html(comparison)
