"""The report's figures as CSV. Times are in seconds and memory is in bytes."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from inferpace.history.reading import History
from inferpace.metrics import METRICS

_CELL = ["model", "backend", "device", "machine"]


def write_spreadsheets(history: History, folder: Path) -> None:
    """Write `latest.csv` and `history.csv` into the folder."""
    _write(folder / "latest.csv", _latest(history))
    _write(folder / "history.csv", _history(history))


def _write(path: Path, rows: Iterable[Sequence[object]]) -> None:
    # Without the byte-order mark, Excel takes it for its local encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows(rows)


def _latest(history: History) -> Iterator[list[object]]:
    about = ["started", "commit", "setting", "status", "reason", "version", "precision", "labels"]
    yield [*_CELL, *about, *METRICS]
    settings = (record for records in history.index.settings.values() for record in records)
    for record in [*history.index.latest.values(), *settings]:
        words = [*astuple(record.cell), record.machine, record.run.started.isoformat()]
        words += [record.commit, record.setting, record.status, record.reason]
        words += [record.effective.version, record.effective.precision, ", ".join(record.labels)]
        yield [*map(_text, words), *map(record.value, METRICS.values())]


def _history(history: History) -> Iterator[Sequence[object]]:
    names = [name for name in METRICS if any(name in one.metrics for one in history.series)]
    commits = [
        (commit.hash, datetime.fromtimestamp(commit.date, UTC).isoformat())
        for commit in history.timeline.commits
    ]
    yield [*_CELL, "driver", "commit", "date", *names]
    for series in history.series:
        start = [_text(word) for word in (*astuple(series.cell), series.machine, series.driver)]
        places = np.unique(np.concatenate([points.places for points in series.metrics.values()]))
        table = np.full((len(places), len(names)), np.nan)
        for column, name in enumerate(names):
            if points := series.metrics.get(name):
                table[np.searchsorted(places, points.places), column] = points.values
        pattern = ",".join(["%.6g"] * len(names))
        for place, row in zip(places.tolist(), table.tolist(), strict=True):
            yield [*start, *commits[place], *(pattern % tuple(row)).replace("nan", "").split(",")]


def _text(word: object) -> str:
    """A value as text, escaped where a spreadsheet would run it as a formula."""
    text = "" if word is None else str(word)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
