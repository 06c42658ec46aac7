"""The report's front page, and its page for each cell."""

import hashlib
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
from inferpace.history.machines import COMPARED, MachineTable, machines_of, standings_in
from inferpace.history.reading import History
from inferpace.history.series import Points, Series
from inferpace.metrics import METRICS
from inferpace.report.charts import Chart, history_chart, run_charts
from inferpace.report.html import STATIC, render
from inferpace.results.records import Record

_SPARK_POINTS = 40
_BY_ELEMENT = (metrics.DRIFT_MAX_ABS, metrics.DRIFT_MEAN_ABS)
_FIRST = (metrics.LATENCY, metrics.DRIFT_MAX_ABS, metrics.THROUGHPUT_ASYNC)


@dataclass(frozen=True)
class AsvLink:
    published: bool
    remark: str | None


@dataclass(frozen=True)
class _Card:
    """One model in one run."""

    lines: list[Record]
    settings: list[Record]
    charts: dict[str, Chart]


def write_pages(archive: History, concerns: Sequence[Alert], folder: Path, asv: AsvLink) -> None:
    (folder / "assets").mkdir()
    for name in ("report.css", "report.js"):
        shutil.copyfile(STATIC / name, folder / "assets" / name)
    # From its makers' own package, so that the charts need no network, now or when they are seen.
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    (folder / "assets" / "plotly.min.js").write_bytes(plotly.read_bytes())
    digest = archive.digest
    series: dict[Cell, list[Series]] = defaultdict(list)
    for one in archive.series:
        series[one.cell].append(one)
    spots = [*((one.machine, one.cell) for one in archive.series), *digest.latest, *digest.duels]
    cells = dict.fromkeys(cell for _, cell in spots)
    tables = {metric: standings_in(archive, metric) for metric in COMPARED}
    tables = {metric: table for metric, table in tables.items() if _has_values(table)} or tables
    common = {"archive": archive, "page_of": page_of, "asv": asv, "now": datetime.now(UTC)}
    front = render(
        "front.html",
        **common,
        concerns=concerns,
        cards=[_card(archive, key) for key in _latest_first(archive)],
        series=series,
        spark=_spark,
        tables=tables,
        compared=machines_of(list(tables.values())),
        choices={
            "model": list(dict.fromkeys(cell.model for cell in cells)),
            "backend": sorted({cell.backend for cell in cells}),
            "device": sorted({cell.device for cell in cells}),
            "machine": sorted({machine for machine, _ in spots}),
        },
    )
    (folder / "index.html").write_text(front, encoding="utf-8")
    (folder / "cells").mkdir()
    machines: dict[Cell, set[str]] = defaultdict(set)
    for machine, cell in spots:
        machines[cell].add(machine)
    for cell, names in machines.items():
        own = [concern for concern in concerns if concern.cell == cell]
        page = _cell_page(archive, cell, sorted(names), series.get(cell, []), own, common)
        (folder / page_of(cell)).write_text(page, encoding="utf-8")


def page_of(cell: Cell) -> str:
    """The same in every report, so that a link lasts."""
    name = "\0".join([cell.model, cell.backend, cell.device])
    return f"cells/{hashlib.sha256(name.encode()).hexdigest()[:12]}.html"


def _latest_first(archive: History) -> list[tuple[str, str]]:
    runs = archive.digest.runs
    return sorted(runs, key=lambda key: runs[key][0].run.started, reverse=True)


def _card(archive: History, key: tuple[str, str]) -> _Card:
    lines, settings = archive.digest.runs[key], archive.digest.settings.get(key, [])
    # One curve must not join the points of different runs.
    together = [line for line in settings if line.run.id == lines[0].run.id]
    return _Card(lines, settings, run_charts(lines, together))


def _cell_page(
    archive: History,
    cell: Cell,
    machines: list[str],
    series: list[Series],
    concerns: list[Alert],
    common: dict[str, object],
) -> str:
    digest, commits = archive.digest, archive.timeline.commits
    marks: dict[int, list[str]] = defaultdict(list)
    for machine in machines:
        for place, changes in digest.marks((machine, cell)).items():
            marks[place] += [change for change in changes if change not in marks[place]]
    latest = [digest.latest[name, cell] for name in machines if (name, cell) in digest.latest]
    unbounded = () if all(line.is_held_by_element for line in latest) else _BY_ELEMENT
    shown = [m for m in dict.fromkeys([*_FIRST, *METRICS.values()]) if _has(series, m.name)]
    places = {int(p) for one in series for points in one.metrics.values() for p in points.places}
    return render(
        "cell.html",
        **common,
        cell=cell,
        concerns=concerns,
        latest=latest,
        charts={
            m.title: history_chart(m, series, commits, marks, concerns, bounded=m not in unbounded)
            for m in shown
        },
        marks=[(commits[place], marks[place]) for place in sorted(marks, reverse=True)],
        commits={place: [commits[place].short, commits[place].subject] for place in sorted(places)},
        choices={"machine": machines},
    )


def _has_values(table: MachineTable) -> bool:
    return any(figure.value is not None for row in table.values() for figure in row.values())


def _has(series: list[Series], metric: str) -> bool:
    return any(metric in one.metrics for one in series)


def _spark(points: Points) -> str:
    """The corners of a line in a box of 100 by 20, whose lower edge is zero."""
    values, size = points.values, -(-len(points.values) // _SPARK_POINTS)
    levels = np.median(values[len(values) % size :].reshape(-1, size), axis=1)
    levels = np.repeat(levels, 2) if len(levels) == 1 else levels
    corners = zip(
        np.linspace(1, 99, len(levels)), 19 - 18 * levels / (levels.max() or 1), strict=True
    )
    return " ".join(f"{x:.0f},{y:.1f}" for x, y in corners)
