"""The one table of figures, which the terminal, Markdown and HTML each draw in their own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from inferpace import units
from inferpace.metrics import (
    ACCURACY,
    COLUMNS,
    DRIFT_MAX_ABS,
    PER_TOKEN,
    THROUGHPUT_ASYNC,
    Metric,
    MetricGroup,
)
from inferpace.report.answers import accuracy_entry, replaces_drift
from inferpace.results.cell import CellResult
from inferpace.results.comparison import CellComparison, is_open
from inferpace.verdicts import Verdict

CHANGE_LEGEND = (
    "Change in time or memory: + is slower or larger. [90% interval], ! worse, * better, ? unsure"
)

C = TypeVar("C", bound=CellResult)

_NARROW_COLUMNS = 7
_MARKS = {Verdict.WORSE: "!", Verdict.BETTER: "*"}


class Entry(NamedTuple):
    """One figure as text. Both parts are empty if there is none."""

    text: str = ""
    spread: str = ""


@dataclass(frozen=True)
class MetricTable:
    """A column for each metric that has anything to show, and a row for each cell."""

    metrics: list[Metric]
    headings: list[str]
    rows: list[list[Entry]]


ChangeTable = tuple[list[CellComparison], MetricTable]
"""The cells of one workload, and their table."""


def by_workload(cells: Sequence[C]) -> list[list[C]]:
    """The cells of each table. Workloads have other metrics, so they do not share one."""
    generating = {cell.model for cell in cells if cell.generation}
    tables = ([c for c in cells if (c.model in generating) is choice] for choice in (False, True))
    return list(filter(None, tables)) or [[]]


def figure_table(cells: Sequence[CellResult], *, wide: bool) -> MetricTable:
    """The cells' own figures. Only a wide table has every column and every interval."""
    shown = [metric for metric in COLUMNS if any(entry(cell, metric).text for cell in cells)]
    minor = [metric for metric in shown if COLUMNS[metric].is_minor]
    while minor and not wide and len(shown) > _NARROW_COLUMNS:
        shown.remove(minor.pop())
    headings = []
    for metric in shown:
        column = COLUMNS[metric]
        heading = (wide and column.wide_heading) or column.heading
        headings.append(f"{column.counted or heading}/s" if column.as_rate else heading)
    rows = [
        [entry(cell, metric, with_spread=wide or COLUMNS[metric].with_spread) for metric in shown]
        for cell in cells
    ]
    return MetricTable(shown, headings, rows)


def change_tables(cells: Sequence[CellComparison]) -> list[ChangeTable]:
    """For each workload, the change of each metric that is judged, and the head's own drift."""
    return [(alike, _change_table(alike)) for alike in by_workload(cells)]


def _change_table(cells: Sequence[CellComparison]) -> MetricTable:
    errors = [metric for metric in COLUMNS if metric.group is MetricGroup.DRIFT]
    changed = [m for m in COLUMNS if m not in errors and any(m.name in c.changes for c in cells)]
    errors = [metric for metric in errors if any(entry(cell, metric).text for cell in cells)]
    rows = [
        [_change(cell, metric, with_interval=metric is changed[0]) for metric in changed]
        + [entry(cell, metric) for metric in errors]
        for cell in cells
    ]
    shown = changed + errors
    return MetricTable(shown, [COLUMNS[metric].heading for metric in shown], rows)


def are_timed(tables: Sequence[ChangeTable]) -> bool:
    """Whether the tables have any change in time or memory, and so need their legend."""
    return any(metric.gate for _, table in tables for metric in table.metrics)


def entry(cell: CellResult, metric: Metric, *, with_spread: bool = True) -> Entry:
    """A cell's figure for one metric."""
    if metric is ACCURACY:
        return Entry(accuracy_entry(cell))
    figure = cell.metrics.get(metric.name)
    if not figure or (metric is DRIFT_MAX_ABS and replaces_drift(cell)):
        return Entry()
    as_rate = metric.column and metric.column.as_rate
    text = units.rate(figure.value) if as_rate else units.amount(metric.unit, figure.value)
    if not (with_spread and figure.low and figure.high):
        return Entry(text)
    spread = units.rate_spread if as_rate else units.spread
    return Entry(text, spread(figure.value, figure.low, figure.high))


def to_fastest(cell: CellResult) -> str:
    """A cell's time in times the fastest's, such as `1.07× [1.05, 1.09]`."""
    assert cell.to_fastest
    ratio, low, high = cell.to_fastest.value, cell.to_fastest.low, cell.to_fastest.high
    interval = f" [{units.digits(low)}, {units.digits(high)}]" if low and high else ""
    return f"{units.digits(ratio)}×{interval}"


def rate_per_item(cell: CellResult) -> str:
    """The inferences a second with several requests in flight, counting each item of a batch.

    For a decoder, its tokens a second.
    """
    if cell.generation:
        return entry(cell, PER_TOKEN).text
    return units.rate(cell.per_item(THROUGHPUT_ASYNC)) if cell.value(THROUGHPUT_ASYNC) else ""


def device_with_labels(*sides: CellResult | None) -> str:
    """The first side's device, with the warnings that must stand beside any side's figures."""
    present = [side for side in sides if side]
    labels = dict.fromkeys(label for side in present for label in side.labels)
    return present[0].device + "".join(f" ({label})" for label in labels)


def runtime_settings(cell: CellResult, aim: str) -> str:
    """What to tell the runtime in order to get this cell's latency or throughput."""
    loaded = cell.effective.concurrency if aim == MetricGroup.THROUGHPUT else None
    settings = (loaded or cell.effective).settings or {}
    words = " ".join(f"{key}={value}" for key, value in settings.items())
    return f"{words}; {loaded.requests} in flight by {loaded.method}" if loaded else words


def _change(cell: CellComparison, metric: Metric, *, with_interval: bool) -> Entry:
    if not (change := cell.changes.get(metric.name)):
        return Entry()
    mark = "?" if is_open(metric.name, change) else _MARKS.get(change.verdict, " ")
    interval = units.interval(change.low, change.high) if with_interval else ""
    return Entry(units.percent(change.ratio) + interval + mark)
