"""Machines side by side."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from inferpace import units
from inferpace.cells import Cell
from inferpace.errors import Status
from inferpace.history.reading import History
from inferpace.metrics import BROKEN, COLUMNS, THROUGHPUT_SYNC, Metric, MetricGroup
from inferpace.results.records import Record

COMPARED = [
    metric
    for metric, column in COLUMNS.items()
    # Between machines, the throughput of one request at a time says what the latency does.
    if not (column.is_minor or metric.group is MetricGroup.DRIFT or metric is THROUGHPUT_SYNC)
]
"""The metrics by which machines are set side by side."""


@dataclass(frozen=True)
class MachineFigure:
    """One metric of one cell on one machine."""

    value: float | None
    remark: str
    """Why there is no value, or what makes it no plain one."""
    work: str
    """Two values may be divided only if this is equal. Empty if the result is wrong."""

    def shown(self, metric: Metric) -> str:
        if self.value is None:
            return self.remark
        per_second = metric.column and metric.column.as_rate
        size = (
            f"{units.rate(self.value)}/s" if per_second else units.amount(metric.unit, self.value)
        )
        return f"{size} ({self.remark})" if self.remark else size

    def speed_up_over(self, reference: "MachineFigure | None") -> float | None:
        if self.value and self.work and reference and reference.work == self.work:
            return reference.value and reference.value / self.value
        return None


MachineTable = dict[Cell, dict[str, MachineFigure]]
"""For each cell, by machine."""


def standing(line: Record, metric: Metric, verdict: Status) -> MachineFigure:
    status = [] if verdict is Status.OK else [verdict]
    work = [
        line.model_sha256,
        line.shapes,
        line.options,
        line.effective.version,
        line.run.arguments,
    ]
    remark = ", ".join([*status, *line.labels, *["quick"] * line.run.quick])
    return MachineFigure(
        line.value(metric),
        remark,
        "" if status else hashlib.sha256(repr(work).encode()).hexdigest()[:8],
    )


def standings_of(lines: Iterable[Record], metric: Metric) -> MachineTable:
    found: MachineTable = defaultdict(dict)
    for line in lines:
        found[line.cell][line.machine] = standing(line, metric, line.status)
    return found


def standings_in(archive: History, metric: Metric) -> MachineTable:
    """The latest figure from the records, or where there are none, from asv's files."""
    digest = archive.digest
    found: MachineTable = defaultdict(dict)
    for (machine, cell), latest in digest.latest.items():
        line = digest.figures[machine, cell].get(metric.name, latest) if latest.ran else latest
        told = line if line.tells_if_right else digest.told[machine, cell]
        found[cell][machine] = standing(line, metric, told.status)
    for series in archive.series:
        points, broken = series.metrics.get(metric.name), series.metrics.get(BROKEN.name)
        if points and series.machine not in found[series.cell]:
            place = int(points.places[-1])
            commit, wrong = archive.timeline.commits[place], broken and broken.at(place)
            remark = "broken" if wrong else f"{series.driver} at {commit.short}"
            work = "" if wrong else f"{series.driver} {commit.hash}"
            found[series.cell][series.machine] = MachineFigure(
                float(points.values[-1]), remark, work
            )
    return {cell: row for cell, row in found.items() if row}


def machines_of(tables: Sequence[MachineTable]) -> list[str]:
    return sorted({machine for table in tables for row in table.values() for machine in row})
