"""What every command does around its workflow: show progress, print, write files and exit."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

import typer

from inferpace.errors import ExitCode, InputError
from inferpace.progress import Progress
from inferpace.system.files import require_writable

if TYPE_CHECKING:
    from inferpace.plan.resolving import Options
    from inferpace.results.comparison import ComparisonResult


class Result(Protocol):
    @property
    def exit_code(self) -> ExitCode: ...

    def to_json(self) -> dict[str, object]: ...


R = TypeVar("R", bound=Result)


def request_from(arguments: Mapping[str, Any]) -> "Options":
    """A command's parameters are named after the fields of the request."""
    from inferpace.plan.resolving import Options

    names = [item.name for item in fields(Options)]
    return Options(**{name: arguments[name] for name in names if arguments.get(name) is not None})


def perform(
    workflow: Callable[[Progress], R],
    show: Callable[[R], None],
    json_file: Path | None,
    *reports: tuple[Path | None, Callable[[R], str]],
    on_interrupt: Callable[[KeyboardInterrupt], R] | None = None,
) -> NoReturn:
    """`on_interrupt` gives what to write to the files if the workflow is interrupted."""
    from inferpace.report.terminal import console as terminal

    files = [(path, render) for path, render in [(json_file, _to_json), *reports] if path]
    for path, _ in files:
        require_writable(path)
    try:
        with terminal.progress() as progress:
            result = workflow(progress)
    except KeyboardInterrupt as interrupt:
        if on_interrupt:
            _write(files, on_interrupt(interrupt))
        raise
    try:
        _write(files, result)
    finally:
        show(result)
    raise typer.Exit(result.exit_code)


def gate(
    workflow: Callable[[Progress], "ComparisonResult"],
    json_file: Path | None,
    markdown: Path | None,
    junit: Path | None,
    html: Path | None,
) -> NoReturn:
    from inferpace.report.html import to_html
    from inferpace.report.junit import to_junit
    from inferpace.report.markdown import to_markdown
    from inferpace.report.terminal import comparison as comparison_view
    from inferpace.results.comparison import so_far

    reports = (markdown, to_markdown), (junit, to_junit), (html, to_html)
    perform(workflow, comparison_view.show, json_file, *reports, on_interrupt=so_far)


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. Install inferpace again with its extra, as in "
            f"`pip install 'path/to/inferpace[{extra}]'`."
        ) from None


def _write(files: Iterable[tuple[Path, Callable[[R], str]]], result: R) -> None:
    for path, render in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        # In place, since this may be /dev/stdout or a file that CI holds open.
        with suppress(BrokenPipeError):
            path.write_text(render(result), encoding="utf-8")


def _to_json(result: Result) -> str:
    return json.dumps(result.to_json(), indent=2, allow_nan=False) + "\n"
