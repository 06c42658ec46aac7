"""The report's front page, and its page for each cell."""

import hashlib
import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path

import numpy as np

from inferpace import metrics
from inferpace.cells import Cell
from inferpace.history.alerts import Alert
from inferpace.history.machines import COMPARED, MachineTable, latest_machine_table
from inferpace.history.reading import History
from inferpace.history.series import Points, Series
from inferpace.metrics import METRICS, Metric
from inferpace.report.charts import Chart, history_chart, run_charts
from inferpace.report.html import STATIC, render
from inferpace.results.records import Record

_SPARK_POINTS = 40
_BY_ELEMENT = (metrics.DRIFT_MAX_ABS, metrics.DRIFT_MEAN_ABS)
_FIRST = (
    metrics.LATENCY,
    metrics.PER_TOKEN,
    metrics.FIRST_TOKEN,
    metrics.ACCURACY_ERROR,
    metrics.DRIFT_MAX_ABS,
    metrics.THROUGHPUT_ASYNC,
)


@dataclass(frozen=True)
class AsvLink:
    """Whether the report has asv's site, and why it has none or what that site lacks."""

    published: bool
    remark: str | None


@dataclass(frozen=True)
class _Card:
    """The front page's section for the latest run of one model on one machine."""

    records: list[Record]
    settings: list[Record]
    charts: dict[str, Chart]


def write_pages(history: History, alerts: Sequence[Alert], folder: Path, asv: AsvLink) -> None:
    """Write the front page, a page for each cell and their assets into the folder."""
    (folder / "assets").mkdir()
    for name in ("report.css", "report.js"):
        shutil.copyfile(STATIC / name, folder / "assets" / name)
    # From its makers' own package, so that the charts need no network, now or when they are seen.
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    (folder / "assets" / "plotly.min.js").write_bytes(plotly.read_bytes())
    index = history.index
    series: dict[Cell, list[Series]] = defaultdict(list)
    for one in history.series:
        series[one.cell].append(one)
    keys = [(one.machine, one.cell) for one in history.series]
    keys += [*index.latest, *index.commit_comparisons]
    cells = dict.fromkeys(cell for _, cell in keys)
    tables = {metric: latest_machine_table(history, metric) for metric in COMPARED}
    tables = {metric: table for metric, table in tables.items() if _has_values(table)} or tables
    rows = [row for table in tables.values() for row in table.values()]
    latest_first = sorted(index.runs, key=lambda key: index.runs[key][0].run.started, reverse=True)
    common = {"history": history, "page_of": page_of, "asv": asv, "now": datetime.now(UTC)}
    front = render(
        "front.html",
        **common,
        alerts=alerts,
        cards=[_card(history, key) for key in latest_first],
        series=series,
        sparkline=_sparkline,
        tables=tables,
        compared=sorted({machine for row in rows for machine in row}),
        choices={
            "model": list(dict.fromkeys(cell.model for cell in cells)),
            "backend": sorted({cell.backend for cell in cells}),
            "device": sorted({cell.device for cell in cells}),
            "machine": sorted({machine for machine, _ in keys}),
        },
    )
    (folder / "index.html").write_text(front, encoding="utf-8")
    (folder / "cells").mkdir()
    machines: dict[Cell, set[str]] = defaultdict(set)
    for machine, cell in keys:
        machines[cell].add(machine)
    for cell, names in machines.items():
        own = [alert for alert in alerts if alert.cell == cell]
        page = _cell_page(history, cell, sorted(names), series.get(cell, []), own, common)
        (folder / page_of(cell)).write_text(page, encoding="utf-8")


def page_of(cell: Cell) -> str:
    """The path of a cell's page. It is the same in every report, so that a link lasts."""
    name = "\0".join([cell.model, cell.backend, cell.device])
    return f"cells/{hashlib.sha256(name.encode()).hexdigest()[:12]}.html"


def _card(history: History, key: tuple[str, str]) -> _Card:
    records, settings = history.index.runs[key], history.index.settings.get(key, [])
    # One curve must not join the points of different runs.
    together = [record for record in settings if record.run.id == records[0].run.id]
    return _Card(records, settings, run_charts(records, together))


def _cell_page(
    history: History,
    cell: Cell,
    machines: list[str],
    series: list[Series],
    alerts: list[Alert],
    common: dict[str, object],
) -> str:
    index, commits = history.index, history.timeline.commits
    marks: dict[int, list[str]] = defaultdict(list)
    for machine in machines:
        for place, changes in index.provenance_changes((machine, cell)).items():
            marks[place] += [change for change in changes if change not in marks[place]]
    latest = [index.latest[name, cell] for name in machines if (name, cell) in index.latest]
    unbounded = () if all(record.is_held_by_element for record in latest) else _BY_ELEMENT

    def raw(metric: Metric) -> dict[str, dict[int, float]]:
        return {name: index.raw.get((name, cell), {}).get(metric.name, {}) for name in machines}

    charts = {
        metric.title: history_chart(
            metric, series, commits, marks, alerts, metric not in unbounded, raw(metric)
        )
        for metric in dict.fromkeys([*_FIRST, *METRICS.values()])
        if any(metric.name in one.metrics for one in series)
    }
    every = [points for one in series for points in one.metrics.values()]
    places = {place for points in every for place in points.places.tolist()}
    return render(
        "cell.html",
        **common,
        cell=cell,
        alerts=alerts,
        latest=latest,
        charts=charts,
        marks=[(commits[place], marks[place]) for place in sorted(marks, reverse=True)],
        commits={place: [commits[place].short, commits[place].subject] for place in sorted(places)},
        choices={"machine": machines},
    )


def _has_values(table: MachineTable) -> bool:
    return any(figure.value is not None for row in table.values() for figure in row.values())


def _sparkline(points: Points) -> str:
    """The points of an SVG line in a box of 100 by 20, whose lower edge is zero."""
    values = points.values
    size = math.ceil(len(values) / _SPARK_POINTS)
    levels = np.median(values[len(values) % size :].reshape(-1, size), axis=1)
    levels = np.repeat(levels, 2) if len(levels) == 1 else levels
    xs, ys = np.linspace(1, 99, len(levels)), 19 - 18 * levels / (levels.max() or 1)
    return " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
