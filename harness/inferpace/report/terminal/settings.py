"""The cells at other settings: their table, and what a sweep recommends."""

from collections.abc import Sequence
from itertools import groupby

from rich.text import Text

from inferpace.metrics import FIRST_TOKEN, LATENCY, LATENCY_LOADED
from inferpace.report.table import (
    by_workload,
    device_with_labels,
    entry,
    rate_per_item,
    runtime_settings,
)
from inferpace.report.terminal.console import console, say
from inferpace.report.terminal.text_table import TextTable
from inferpace.results.cell import CellResult


def show_settings(settings: Sequence[CellResult]) -> None:
    """Print a row for each setting that was tried."""
    for alike in by_workload(settings) if settings else ():
        _show_table(alike)
    for place, reason in {cell.cell: cell.reason for cell in settings if cell.reason}.items():
        say(f"{place}, at some of these settings: {reason}")


def show_recommendations(settings: Sequence[CellResult]) -> None:
    """Print the best setting for each aim, in the runtime's own words too."""
    for best in settings:
        for aim in best.recommended:
            rate = rate_per_item(best)
            figures = " at ".join(filter(None, [rate and f"{rate} inferences/s", _latency(best)]))
            if best.generation:
                figures = f"{rate} tokens/s, the first after {_latency(best)}"
            say(f"{best.model}, for {aim}: {_place(best)}, {_setting(best)}: {figures}", "bold")
            say(f"  {runtime_settings(best, aim)}")
            own = [cell for cell in settings if cell.model == best.model]
            rivals = [cell for cell in own if bool(rate_per_item(cell)) == bool(rate)]
            if tied := [f"{_place(cell)}, {cell.setting}" for cell in rivals if cell.tied]:
                say(f"  not shown to be faster than {'; '.join(tied)}", "dim")
            for note in best.notes:
                say(f"  note: {note}", "dim")


def rank_mark(*, best: bool, tied: bool) -> str:
    """The character before a row: `*` for the best, and `~` for one that is tied with it."""
    if best:
        return "*"
    return "~" if tied else " "


def _show_table(settings: Sequence[CellResult]) -> None:
    headings = ["ttft", "tokens/s"] if settings[0].generation else ["latency", "inferences/s"]
    grid = TextTable(["model", "setting"], headings, ["status"])
    for model, group in groupby(settings, key=lambda cell: cell.model):
        grid.add_row(Text(model, "bold"))
        for cell in group:
            mark = rank_mark(best=bool(cell.recommended), tied=cell.tied)
            figures = _latency(cell), rate_per_item(cell)
            grid.add_row(f"{mark} {_place(cell)}", _setting(cell), *figures, cell.status)
    console().print(grid)
    print()


def _place(cell: CellResult) -> str:
    return f"{cell.backend} {device_with_labels(cell)}"


def _setting(cell: CellResult) -> str:
    loaded = cell.effective.concurrency if rate_per_item(cell) else None
    taken = (loaded or cell.effective).threads
    is_open = cell.setting and isinstance(cell.setting.threads, str)
    return f"{cell.setting} (took {taken})" if is_open and taken else str(cell.setting)


def _latency(cell: CellResult) -> str:
    texts = (entry(cell, metric).text for metric in (LATENCY, FIRST_TOKEN, LATENCY_LOADED))
    return next(filter(None, texts), "")
