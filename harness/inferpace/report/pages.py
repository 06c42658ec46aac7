"""The report's front page, its page for each cell, and its list of commits."""

import hashlib
import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path

import numpy as np

from inferpace import metrics, units
from inferpace.cells import Cell
from inferpace.history.assessment import Assessment
from inferpace.history.incidents import gather_incidents
from inferpace.history.machines import (
    COMPARED,
    MachineFigure,
    MachineRanking,
    MachineTable,
    latest_machine_table,
    rank_machines,
)
from inferpace.history.reading import History
from inferpace.history.series import Points, Series
from inferpace.metrics import METRICS, Metric
from inferpace.report import meanings
from inferpace.report.charts import TitledChart, history_chart, run_charts
from inferpace.report.html import STATIC, render
from inferpace.report.table import ranked_together, times, unranked
from inferpace.results.comparison import CellComparison, ComparisonResult
from inferpace.results.inconclusive import uncompared
from inferpace.results.records import Record

_ASSETS = ("report.css", "filters.js", "charts.js", "copying.js")
_COMPILE_AT_ONCE = b"//# allFunctionsCalledOnLoad\n"
"""Has Chrome compile a script while the page loads, and not function by function as it runs."""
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
class _Run:
    """The latest run of one model on one machine."""

    records: list[Record]
    settings: list[Record]
    charts: list[TitledChart]


def write_pages(history: History, assessment: Assessment, folder: Path, asv: AsvLink) -> None:
    """Write the pages and their assets into the folder."""
    (folder / "assets").mkdir()
    for name in _ASSETS:
        shutil.copyfile(STATIC / name, folder / "assets" / name)
    # From its makers' own package, so that the charts need no network, now or when they are seen.
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    (folder / "assets" / "plotly.min.js").write_bytes(_COMPILE_AT_ONCE + plotly.read_bytes())
    site = _Site(history, assessment)
    (folder / "cells").mkdir()
    for name, page in site.pages(asv):
        (folder / name).write_text(page, encoding="utf-8")


def page_of(cell: Cell) -> str:
    """The path of a cell's page. It is the same in every report, so that a link lasts."""
    name = "\0".join([cell.model, cell.backend, cell.device])
    return f"cells/{hashlib.sha256(name.encode()).hexdigest()[:12]}.html"


class _Site:
    def __init__(self, history: History, assessment: Assessment) -> None:
        self._history, self._assessment, self._index = history, assessment, history.index
        self._series: dict[Cell, list[Series]] = defaultdict(list)
        for one in history.series:
            self._series[one.cell].append(one)
        self._machines: dict[Cell, set[str]] = defaultdict(set)
        keys = [(one.machine, one.cell) for one in history.series]
        for machine, cell in [*keys, *self._index.latest, *self._index.commit_comparisons]:
            self._machines[cell].add(machine)
        self._common = {
            "history": history,
            "assessment": assessment,
            "commit_url": history.commit_url,
            "page_of": page_of,
            "now": datetime.now(UTC),
        }

    def pages(self, asv: AsvLink) -> Iterator[tuple[str, str]]:
        """The path and the HTML of each page."""
        yield "index.html", self._front(asv)
        yield "commits.html", render("commits.html", **self._common, choices={})
        for cell in self._machines:
            yield page_of(cell), self._cell(cell)

    def _front(self, asv: AsvLink) -> str:
        index = self._index
        compared = [record for records in index.latest_comparison.values() for record in records]
        cells = [*self._machines, *(record.cell for record in compared)]
        machines = {name for names in self._machines.values() for name in names}
        faults = self._assessment.faults
        tables = {
            metric: latest_machine_table(self._history, metric, faults) for metric in COMPARED
        }
        tables = {metric: table for metric, table in tables.items() if _has_values(table)}
        latest_first = sorted(index.runs, key=lambda k: index.runs[k][0].run.started, reverse=True)
        return render(
            "front.html",
            **self._common,
            asv=asv,
            runs=[self._run(key) for key in latest_first],
            series=self._series,
            sparkline=_sparkline,
            since_first=self._since_first,
            tables=tables,
            rankings=_rankings,
            speed_up=_speed_up,
            compared=_last_ranked_first(list(tables.values())),
            comparisons=list(map(self._comparison, index.latest_comparison.values())),
            choices={
                "model": list(dict.fromkeys(cell.model for cell in cells)),
                "backend": sorted({cell.backend for cell in cells}),
                "device": sorted({cell.device for cell in cells}),
                "machine": sorted(machines | index.latest_comparison.keys()),
            },
        )

    def _run(self, key: tuple[str, str]) -> _Run:
        records = ranked_together(self._index.runs[key])
        if any(
            one.fastest and (one.machine, one.cell) in self._assessment.faults for one in records
        ):
            records = list(map(unranked, records))
        settings = self._index.settings.get(key, [])
        # One curve must not join the points of different runs.
        together = [record for record in settings if record.run.id == records[0].run.id]
        return _Run(records, settings, run_charts(records, together))

    def _since_first(self, series: Series) -> str:
        """How a series' speed has changed from end to end, if the machine had no part in that."""
        assert series.speed
        points = series.metrics[series.speed.name]
        versions = self._index.versions.get((series.machine, series.cell), {})
        first, last = (versions.get(int(points.places[end])) for end in (0, -1))
        if not (first and last and first.is_joined(last, series.speed.name)):
            return ""
        ratio = float(points.values[-1] / points.values[0])
        return "as fast" if ratio == 1 else units.change(series.speed.unit, ratio)

    def _comparison(self, records: list[Record]) -> tuple[ComparisonResult, Record]:
        """A stored comparison as its command gave it, and its first record."""
        first, repository = records[0], self._history.repository
        assert first.sides
        base, head = first.sides.base, first.sides.head
        commits = []
        if repository and base.commit:
            commits = repository.both_ends(base.commit, head.commit or base.commit)
        cells: list[CellComparison] = list(records)
        parts = base.label, head.label, cells, uncompared(cells, ()), first.machine
        return ComparisonResult(*parts, record=None, commits=commits), first

    def _cell(self, cell: Cell) -> str:
        index, timeline, series = self._index, self._history.timeline, self._series.get(cell, [])
        machines, commits = sorted(self._machines[cell]), timeline.commits
        alerts = [alert for alert in self._assessment.alerts if alert.cell == cell]
        marks = {name: index.provenance_changes((name, cell)) for name in machines}
        latest = [unranked(index.latest[n, cell]) for n in machines if (n, cell) in index.latest]
        unbounded = () if all(record.is_held_by_element for record in latest) else _BY_ELEMENT

        def chart_of(metric: Metric) -> TitledChart:
            raw = {name: index.raw.get((name, cell), {}).get(metric.name, {}) for name in machines}
            is_bounded = metric not in unbounded
            chart = history_chart(metric, series, commits, marks, alerts, is_bounded, raw)
            return TitledChart(metric.title, meanings.of_metric(metric), chart)

        every = [points.places for one in series for points in one.metrics.values()]
        places = np.unique(np.concatenate(every)).tolist() if every else []
        shown = dict.fromkeys([*_FIRST, *METRICS.values()])
        changed = [(place, name, own[place]) for name, own in marks.items() for place in own]
        return render(
            "cell.html",
            **self._common,
            cell=cell,
            incidents=gather_incidents(alerts, timeline, self._history.this_machine),
            latest=latest,
            charts=[chart_of(m) for m in shown if any(m.name in one.metrics for one in series)],
            changed=[(commits[place], *rest) for place, *rest in sorted(changed, reverse=True)],
            commits={p: [commits[p].short, commits[p].subject] for p in places},
            choices={"machine": machines},
        )


def _has_values(table: MachineTable) -> bool:
    return any(one.figure for row in table.values() for one in row.values())


def _last_ranked_first(tables: list[MachineTable]) -> list[str]:
    """The machines' names. Speed-ups are against the first at the start, as in the ranking."""
    names = {name for table in tables for row in table.values() for name in row}
    ranking = rank_machines(tables[0]) if tables else None
    last = ranking and ranking.places[-1].machine
    return sorted(names, key=lambda name: (name != last, name))


def _rankings(table: MachineTable) -> dict[str, MachineRanking | None]:
    """The ranking on each model's cells, and under the empty name on all of them."""
    by_model: dict[str, MachineTable] = defaultdict(dict, {"": table})
    for cell, row in table.items():
        by_model[cell.model][cell] = row
    return {model: rank_machines(own) for model, own in by_model.items()}


def _speed_up(figure: MachineFigure, other: MachineFigure | None) -> str:
    """Its speed-up over another machine's figure, or why it has none."""
    if figure is other or figure.obstacle_with(figure):
        return ""
    ratio = figure.speed_up_over(other)
    return times(ratio) if ratio else f"not compared: {figure.obstacle_with(other)}"


def _sparkline(points: Points) -> str:
    """The points of an SVG line in a box of 100 by 20, whose lower edge is zero."""
    values = points.values
    size = math.ceil(len(values) / _SPARK_POINTS)
    levels = np.median(values[len(values) % size :].reshape(-1, size), axis=1)
    levels = np.repeat(levels, 2) if len(levels) == 1 else levels
    xs, ys = np.linspace(1, 99, len(levels)), 19 - 18 * levels / (levels.max() or 1)
    return " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
