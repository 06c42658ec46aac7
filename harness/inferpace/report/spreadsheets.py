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


def write_spreadsheets(archive: History, folder: Path) -> None:
    _write(folder / "latest.csv", _latest(archive))
    _write(folder / "history.csv", _history(archive))


def _write(path: Path, rows: Iterable[Sequence[object]]) -> None:
    # Without the byte-order mark, Excel takes it for its local encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows(rows)


def _latest(archive: History) -> Iterator[list[object]]:
    about = ["started", "commit", "setting", "status", "reason", "version", "precision", "labels"]
    yield [*_CELL, *about, *METRICS]
    settings = (line for lines in archive.digest.settings.values() for line in lines)
    for line in [*archive.digest.latest.values(), *settings]:
        ran = line.effective
        words = [*astuple(line.cell), line.machine, line.run.started.isoformat(), line.commit]
        words += [line.setting, line.status, line.reason, ran.version, ran.precision]
        yield [*map(_text, [*words, ", ".join(line.labels)]), *map(line.value, METRICS.values())]


def _history(archive: History) -> Iterator[Sequence[object]]:
    names = [name for name in METRICS if any(name in one.metrics for one in archive.series)]
    commits = [
        (commit.hash, datetime.fromtimestamp(commit.date, UTC).isoformat())
        for commit in archive.timeline.commits
    ]
    yield [*_CELL, "driver", "commit", "date", *names]
    for series in archive.series:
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
    """A spreadsheet would run what starts like a formula."""
    text = "" if word is None else str(word)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
