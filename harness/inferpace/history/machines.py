"""The tables that set machines side by side."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from inferpace import units
from inferpace.cells import Cell
from inferpace.errors import Status
from inferpace.history.reading import History
from inferpace.metrics import BROKEN, COLUMNS, THROUGHPUT_SYNC, Metric, MetricGroup
from inferpace.results.records import Record
from inferpace.worker.workloads import OPTIONAL_WORKLOADS, measurable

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
    """Why there is no value, or the warnings that must stand beside it."""
    work: str
    """Two values may be divided only if this is equal. Empty if the result is wrong."""

    def shown(self, metric: Metric) -> str:
        """The value with its unit and its remark, as a table shows it."""
        if self.value is None:
            return self.remark
        if metric.column and metric.column.as_rate:
            size = f"{units.rate(self.value)}/s"
        else:
            size = units.amount(metric.unit, self.value)
        return f"{size} ({self.remark})" if self.remark else size

    def speed_up_over(self, reference: "MachineFigure | None") -> float | None:
        """The reference's value divided by this one, if both did the same work."""
        if self.value and self.work and reference and reference.work == self.work:
            return reference.value and reference.value / self.value
        return None


MachineTable = dict[Cell, dict[str, MachineFigure]]
"""The figures of one metric, by cell and then by machine."""


def _figure(record: Record, metric: Metric, status: Status) -> MachineFigure:
    value, run = record.value(metric), record.run
    labels = [*record.labels, "quick"] if run.quick else record.labels
    if status is not Status.OK:
        return MachineFigure(value, ", ".join([status, *labels]), "")
    version = record.effective.version
    work = repr([record.model_sha256, record.shapes, record.options, version, run.arguments])
    return MachineFigure(value, ", ".join(labels), hashlib.sha256(work.encode()).hexdigest()[:8])


def _has(record: Record, metric: Metric) -> bool:
    """Whether the metric means anything for the record's workload."""
    optional = [workload.name for workload in OPTIONAL_WORKLOADS]
    return bool(measurable([metric], [record.workload, *optional]))


def machine_table(records: Iterable[Record], metric: Metric) -> MachineTable:
    """One metric of these records, by cell and machine."""
    found: MachineTable = defaultdict(dict)
    for record in filter(lambda one: _has(one, metric), records):
        found[record.cell][record.machine] = _figure(record, metric, record.status)
    return found


def latest_machine_table(history: History, metric: Metric) -> MachineTable:
    """Each machine's latest figures: from its records or, without any, from asv's files."""
    index = history.index
    found: MachineTable = defaultdict(dict)
    for (machine, cell), latest in index.latest.items():
        if not _has(latest, metric):
            continue
        record = index.by_metric[machine, cell].get(metric.name, latest) if latest.ran else latest
        judged = record if record.tells_if_right else index.judged[machine, cell]
        found[cell][machine] = _figure(record, metric, judged.status)
    for series in history.series:
        points, broken = series.metrics.get(metric.name), series.metrics.get(BROKEN.name)
        if points and series.machine not in found[series.cell]:
            place = int(points.places[-1])
            commit, value = history.timeline.commits[place], float(points.values[-1])
            wrong = broken and broken.at(place)
            remark = "broken" if wrong else f"{series.driver} at {commit.short}"
            work = "" if wrong else f"{series.driver} {commit.hash}"
            found[series.cell][series.machine] = MachineFigure(value, remark, work)
    return {cell: row for cell, row in found.items() if row}
