"""The tables that set machines side by side, and their ranking."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import geometric_mean

from inferpace import units
from inferpace.cells import Cell
from inferpace.errors import Status
from inferpace.estimates import Estimate, estimate
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey
from inferpace.metrics import BROKEN, COLUMNS, THROUGHPUT_SYNC, Metric
from inferpace.results.records import Record
from inferpace.worker.workloads import OPTIONAL_WORKLOADS, measurable

_BUSY = "busy"
COMPARED = [
    metric
    for metric, column in COLUMNS.items()
    # Between machines, the throughput of one request at a time says what the latency does.
    if not (column.is_minor or metric.is_drift or metric is THROUGHPUT_SYNC)
]
"""The metrics by which machines are set side by side."""


@dataclass(frozen=True)
class MachineFigure:
    """One metric of one cell on one machine."""

    figure: Estimate | None
    status: str
    labels: tuple[str, ...] = ()
    """The warnings that must stand beside it."""
    work: dict[str, object] = field(default_factory=dict)
    """What was measured. Two figures may be divided only if none of this is known to differ."""

    def shown(self, metric: Metric) -> str:
        """The value with its unit and its labels, as a table shows it."""
        if not self.figure:
            return ""
        if metric.is_rate:
            size = f"{units.rate(self.figure.value)}/s"
        else:
            size = units.amount(metric.unit, self.figure.value)
        return f"{size} ({', '.join(self.labels)})" if self.labels else size

    def obstacle_with(self, other: "MachineFigure | None") -> str | None:
        """Why it cannot be set against another machine's figure, if so."""
        for one in (self, other):
            if one and one.status != Status.OK:
                return one.status if one is self else f"{one.status} there"
            if not (one and one.figure and one.figure.value):
                return "not measured" if one is self else "not measured there"
        assert other
        for what, own in self.work.items():
            if own is not None and other.work.get(what) not in (None, own):
                return f"other {what}"
        return None

    def speed_up_over(self, other: "MachineFigure | None") -> Estimate | None:
        """The other's figure divided by this one, if both did the same work rightly."""
        if self.obstacle_with(other):
            return None
        assert other and other.figure and self.figure
        own, theirs = self.figure, other.figure
        if not (own.low and own.high and theirs.low and theirs.high):
            return Estimate(theirs.value / own.value)
        return Estimate(theirs.value / own.value, theirs.low / own.high, theirs.high / own.low)


MachineTable = dict[Cell, dict[str, MachineFigure]]
"""The figures of one metric, by cell and then by machine."""


@dataclass(frozen=True)
class Place:
    """One machine in a ranking."""

    machine: str
    speed_up: Estimate
    """Over the last machine: the geometric mean of the cells' own."""
    least: float
    most: float
    """The smallest and the largest speed-up of any cell."""
    is_behind: bool
    """The machine above it was shown to be better."""


@dataclass(frozen=True)
class MachineRanking:
    """Machines from the best to the worst, on the cells that all of them have alike."""

    places: list[Place]
    cells: int
    left_out: list[str]
    """The machines that have none of those cells."""
    busy: list[str]
    """The machines on which other processes ran meanwhile. None is shown to be behind."""


def rank_machines(table: MachineTable) -> MachineRanking | None:
    """The ranking of as many machines as have cells in common. None if no two have."""
    machines = sorted({name for row in table.values() for name in row})
    group, rows = max(
        (_comparable_with(name, machines, table) for name in machines),
        key=lambda found: (len(found[0]), len(found[1])),
        default=([], []),
    )
    if len(group) < 2:
        return None

    def speed_ups(name: str, other: str) -> list[Estimate]:
        return [ratio for row in rows if (ratio := row[name].speed_up_over(row[other]))]

    group = sorted(group, key=lambda name: -_overall(speed_ups(name, group[0])).value)
    busy = [name for name in group if any(_BUSY in row[name].labels for row in rows)]
    places = []
    for above, name in zip([None, *group], group, strict=False):
        ratios = speed_ups(name, group[-1])
        lead = _overall(speed_ups(above, name)).low if above and name not in busy else None
        overall = Estimate(1) if name == group[-1] else _overall(ratios)
        values = [ratio.value for ratio in ratios]
        places.append(Place(name, overall, min(values), max(values), bool(lead and lead > 1)))
    return MachineRanking(places, len(rows), [name for name in machines if name not in group], busy)


def _comparable_with(
    first: str, machines: list[str], table: MachineTable
) -> tuple[list[str], list[dict[str, MachineFigure]]]:
    """A machine with those that can join it, and the rows in which all of them are alike."""
    group, rows = [first], [row for row in table.values() if first in row]
    for name in machines:
        alike = [
            row
            for row in rows
            if name in row and not any(row[name].obstacle_with(row[other]) for other in group)
        ]
        if alike and name != first:
            group, rows = [*group, name], alike
    return group, rows


def _overall(ratios: list[Estimate]) -> Estimate:
    """Their geometric mean, with the doubt from the machines' swings and from the choice of cells.

    A machine's swings move all its cells together, so that doubt is not averaged away.
    """
    values = [one.value for one in ratios]
    lows, highs = [one.low for one in ratios if one.low], [one.high for one in ratios if one.high]
    if len(lows) < len(ratios):
        return Estimate(geometric_mean(values))
    across = estimate(values)
    low = min(geometric_mean(lows), across.low or min(values))
    high = max(geometric_mean(highs), across.high or max(values))
    return Estimate(geometric_mean(values), low, high)


def machine_table(records: Iterable[Record], metric: Metric) -> MachineTable:
    """One metric of these records, by cell and machine."""
    found: MachineTable = defaultdict(dict)
    for record in filter(lambda one: _has(one, metric), records):
        found[record.cell][record.machine] = _figure(record, metric, record.status)
    return found


def latest_machine_table(
    history: History, metric: Metric, faults: Mapping[SeriesKey, str]
) -> MachineTable:
    """Each machine's latest figures: from its records or, without any, from asv's files.

    `faults` has the status of the cells that were found wrong, perhaps after they were timed.
    """
    index = history.index
    found: MachineTable = defaultdict(dict)
    for (machine, cell), latest in index.latest.items():
        if not _has(latest, metric):
            continue
        record = index.by_metric[machine, cell].get(metric.name, latest) if latest.ran else latest
        judged = record if record.status is not Status.OK else index.judged[machine, cell]
        found[cell][machine] = _figure(record, metric, faults.get((machine, cell), judged.status))
    for series in history.series:
        points, broken = series.metrics.get(metric.name), series.metrics.get(BROKEN.name)
        if points and series.machine not in found[series.cell]:
            place = int(points.places[-1])
            commit = history.timeline.commits[place]
            found[series.cell][series.machine] = MachineFigure(
                Estimate(float(points.values[-1])),
                "broken" if broken and broken.at(place) else Status.OK,
                (f"{series.driver} at {commit.short}",),
                {"driver": series.driver, "commit": commit.hash},
            )
    return {cell: row for cell, row in found.items() if row}


def _figure(record: Record, metric: Metric, status: str) -> MachineFigure:
    figure, run = record.metrics.get(metric.name), record.run
    labels = [*record.labels, *(["quick"] if run.quick else []), *([_BUSY] if record.busy else [])]
    work: dict[str, object] = {
        "driver": "with a record",
        "model file": record.model_sha256,
        "shapes": record.shapes,
        "runtime release": record.effective.version,
        "options": (record.options, run.arguments),
        "inputs, threads or checks": record.fingerprint,
    }
    estimate = Estimate(figure.value, figure.low, figure.high) if figure else None
    return MachineFigure(estimate, status, tuple(labels), work)


def _has(record: Record, metric: Metric) -> bool:
    """Whether the metric means anything for the record's workload."""
    optional = [workload.name for workload in OPTIONAL_WORKLOADS]
    return bool(measurable([metric], [record.workload, *optional]))
