"""The report's figures as CSV, in columns that are named with their units."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from inferpace.history.assessment import Assessment
from inferpace.history.reading import History
from inferpace.metrics import BROKEN, COLUMNS, DRIFT_MAX_ABS, METRICS, Metric
from inferpace.results.asv_values import asv_value
from inferpace.results.records import Record

_CELL = ["model", "backend", "device", "machine"]
_NAMED_UNITS = ("seconds", "bytes", "share", "nats")
"""Errors, counts and ratios have no unit."""


def write_spreadsheets(history: History, assessment: Assessment, folder: Path) -> None:
    """Write `latest.csv` and `history.csv` into the folder."""
    _write(folder / "latest.csv", _latest(history, assessment))
    _write(folder / "history.csv", _history(history))


def _write(path: Path, rows: Iterable[Sequence[object]]) -> None:
    # Without the byte-order mark, Excel takes it for its local encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows(rows)


def _latest(history: History, assessment: Assessment) -> Iterator[list[object]]:
    about = ["started", "commit", "setting", "status", "alert", "reason"]
    about += ["version", "precision", "labels"]
    yield [*_CELL, *about, *map(_heading, METRICS.values()), "drift_max_abs_limit"]
    settings = (record for records in history.index.settings.values() for record in records)
    for record in [*history.index.latest.values(), *settings]:
        key, ran = (record.machine, record.cell), record.effective
        alert = None if record.setting else assessment.gravest.get(key)
        commit = history.measured_at(record)
        words = [*astuple(record.cell), record.machine, record.run.started.isoformat(), commit]
        words += [record.setting, record.status, alert and alert.status, record.reason]
        words += [ran.version, ran.precision, ", ".join(record.labels)]
        error = record.metrics.get(DRIFT_MAX_ABS.name)
        limit = error.tolerance if error and record.is_held_by_element else None
        yield [*map(_text, words), *(_value(record, metric) for metric in METRICS.values()), limit]


def _value(record: Record, metric: Metric) -> object:
    if metric is BROKEN:
        return asv_value(record, BROKEN) if record.tells_if_right else None
    value = record.value(metric)
    return record.batch / value if value and metric.is_rate else value


def _heading(metric: Metric) -> str:
    if metric.is_rate:
        return f"{COLUMNS[metric].counted or metric.name}_per_second"
    return f"{metric.name}_{metric.unit}" if metric.unit in _NAMED_UNITS else metric.name


def _history(history: History) -> Iterator[Sequence[object]]:
    names = [name for name in METRICS if any(name in one.metrics for one in history.series)]
    commits = [
        (commit.hash, datetime.fromtimestamp(commit.date, UTC).isoformat(), _text(commit.subject))
        for commit in history.timeline.commits
    ]
    yield [*_CELL, "driver", "commit", "date", "subject", *(_heading(METRICS[n]) for n in names)]
    for series in history.series:
        start = [_text(word) for word in (*astuple(series.cell), series.machine, series.driver)]
        places = np.unique(np.concatenate([points.places for points in series.metrics.values()]))
        table = np.full((len(places), len(names)), np.nan)
        for column, name in enumerate(names):
            if points := series.metrics.get(name):
                values = 1 / points.values if METRICS[name].is_rate else points.values
                table[np.searchsorted(places, points.places), column] = values
        pattern = ",".join(["%.6g"] * len(names))
        for place, row in zip(places.tolist(), table.tolist(), strict=True):
            yield [*start, *commits[place], *(pattern % tuple(row)).replace("nan", "").split(",")]


def _text(word: object) -> str:
    """A value as text, escaped where a spreadsheet would run it as a formula."""
    text = "" if word is None else str(word)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
