"""The cells at other settings: their table, and what a sweep recommends."""

from collections.abc import Sequence
from itertools import groupby

from rich.text import Text

from inferpace import metrics, units
from inferpace.report.terminal.console import console, say, table
from inferpace.results.stored import StoredCell


def show_settings(settings: Sequence[StoredCell]) -> None:
    if not settings:
        return
    grid = table(["model", "setting"], ["latency", "inferences/s"], ["status"])
    for model, group in groupby(settings, key=lambda one: one.model):
        grid.add_row(Text(model, "bold"))
        for one in group:
            mark = "*" if one.recommended else "~" if one.tied else " "
            latency, rate = _latency(one), one.seconds_an_item
            figures = units.duration(latency) if latency else "", units.rate(rate) if rate else ""
            grid.add_row(f"{mark} {_place(one)}", str(one.setting), *figures, one.status)
    console().print(grid)
    print()
    for cell, reason in {one.cell: one.reason for one in settings if one.reason}.items():
        say(f"{cell}, at some of these settings: {reason}")


def show_recommendations(settings: Sequence[StoredCell]) -> None:
    for one in settings:
        for aim in one.recommended:
            latency, rate = _latency(one), one.seconds_an_item
            figures = [f"{units.rate(rate)} inferences/s"] if rate else []
            figures += [units.duration(latency)] if latency else []
            say(
                f"{one.model}, for {aim}: {_place(one)}, {one.setting}: {' at '.join(figures)}",
                "bold",
            )
            say(f"  {one.runtime_settings(aim)}")
            rivals = [
                o
                for o in settings
                if o.model == one.model and bool(o.seconds_an_item) == bool(rate)
            ]
            if tied := [f"{_place(other)}, {other.setting}" for other in rivals if other.tied]:
                say(f"  not shown to be faster than {'; '.join(tied)}", "dim")
            for note in one.notes:
                say(f"  note: {note}", "dim")


def _place(one: StoredCell) -> str:
    return f"{one.backend} {one.device}" + "".join(f" ({label})" for label in one.effective.labels)


def _latency(one: StoredCell) -> float | None:
    return one.value(metrics.LATENCY.name) or one.value(metrics.LATENCY_LOADED.name)
