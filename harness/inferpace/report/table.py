"""The one table of figures, which the terminal, Markdown and HTML each draw in their own way."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from msgspec import structs

from inferpace import units
from inferpace.estimates import Estimate
from inferpace.metrics import (
    ACCURACY,
    ACCURACY_TOP_K,
    COLUMNS,
    DRIFT_MAX_ABS,
    LATENCY,
    LATENCY_P95,
    PER_TOKEN,
    PERPLEXITY,
    THROUGHPUT_ASYNC,
    Metric,
    MetricGroup,
)
from inferpace.report.answers import accuracy_entry, replaces_drift
from inferpace.results.cell import CellResult, Figure, Finding
from inferpace.results.comparison import CellComparison, is_open
from inferpace.results.records import Record
from inferpace.verdicts import Verdict

CHANGE_LEGEND = (
    "Change in time or memory: + is slower or larger. [90% interval], ! worse, * better, ? unsure"
)

C = TypeVar("C", bound=CellResult)

_NARROW_COLUMNS = 7
_WITHOUT_LIMIT = (ACCURACY, ACCURACY_TOP_K, PERPLEXITY)
_MARKS = {Verdict.WORSE: "!", Verdict.BETTER: "*"}


class Entry(NamedTuple):
    """One figure as text. Both parts are empty if there is none."""

    text: str = ""
    spread: str = ""
    """Its uncertainty or, for an error, its limit."""


@dataclass(frozen=True)
class MetricTable:
    """A column for each metric that has anything to show, and a row for each cell."""

    metrics: list[Metric]
    headings: list[str]
    rows: list[list[Entry]]

    def shortened(self) -> "MetricTable":
        """The same without its minor columns, and with the uncertainty of the first one alone."""
        kept = [n for n, metric in enumerate(self.metrics) if not COLUMNS[metric].is_minor]
        rows = [[Entry(row[n].text) if n else row[n] for n in kept] for row in self.rows]
        return MetricTable([self.metrics[n] for n in kept], [self.headings[n] for n in kept], rows)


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
        short = f"{column.counted or column.heading}/s" if column.as_rate else column.heading
        headings.append((wide and column.wide_heading) or short)
    rows = [
        [entry(cell, metric, with_spread=wide or COLUMNS[metric].with_spread) for metric in shown]
        for cell in cells
    ]
    return MetricTable(shown, headings, rows)


def change_tables(
    cells: Sequence[CellComparison], *, with_intervals: bool = True
) -> list[ChangeTable]:
    """For each workload, the change of each metric that is judged, and the head's own drift."""
    return [(alike, _change_table(alike, with_intervals)) for alike in by_workload(cells)]


def _change_table(cells: Sequence[CellComparison], with_intervals: bool) -> MetricTable:
    errors = [metric for metric in COLUMNS if metric.is_drift]
    changed = [m for m in COLUMNS if m not in errors and any(m.name in c.changes for c in cells)]
    errors = [metric for metric in errors if any(entry(cell, metric).text for cell in cells)]
    rows = [
        [
            _change(cell, metric, with_interval=with_intervals and metric is changed[0])
            for metric in changed
        ]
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
    text = units.rate(figure.value) if metric.is_rate else units.amount(metric.unit, figure.value)
    if with_spread and metric.is_drift:
        return Entry(text, _limit(cell, metric))
    if not (with_spread and figure.low and figure.high):
        return Entry(text)
    spread = units.rate_spread if metric.is_rate else units.spread
    return Entry(text, spread(figure.value, figure.low, figure.high))


def answer_entry(cell: CellResult, metric: Metric) -> Entry:
    """A figure of a cell's answers, with its interval and its limit."""
    if not (figure := cell.metrics.get(metric.name)):
        return Entry()
    ends = [units.amount(metric.unit, end) for end in (figure.low, figure.high) if end is not None]
    interval = f" [{', '.join(ends)}]" if ends else ""
    limit = "" if metric in _WITHOUT_LIMIT else _limit(cell, metric)
    return Entry(units.amount(metric.unit, figure.value) + interval, limit)


def notes_of(records: Sequence[Record], *, by_machine: bool) -> dict[str, str]:
    """Each note of a table's rows, with the rows that have it. Those are left out if all do."""
    rows: dict[str, list[str]] = defaultdict(list)
    for record in records:
        for note in record.notes:
            rows[note].append(record.machine if by_machine else f"{record.backend} {record.device}")
    return {note: ", ".join(own) if len(own) < len(records) else "" for note, own in rows.items()}


def why_blank(cell: CellResult, metric: Metric) -> str:
    """Why a cell that ran has no entry for a metric."""
    if metric is DRIFT_MAX_ABS and replaces_drift(cell):
        return "judged by accuracy"
    if metric is ACCURACY:
        return "no labels"
    if metric.is_drift:
        return "does not apply" if cell.drift and cell.drift.fault is None else "not judged"
    if cell.finding is Finding.UNCHANGED:
        return "unchanged"
    if metric is THROUGHPUT_ASYNC and cell.overload:
        return "out of memory"
    if metric is LATENCY_P95 and cell.value(LATENCY):
        return "too few calls"
    return "not measured"


def ranked_together(records: Sequence[Record]) -> list[Record]:
    """The rows of one table. They lose their ranks, unless the fastest was held to all the rest."""
    rivals = [one for one in records if one.is_right and not one.fastest]
    is_one_run = len({(one.run.id, one.commit) for one in records}) == 1
    # `history` ranks only those cells of a commit that have no earlier version to be held to.
    is_partly_ranked = any(one.history and not one.to_fastest for one in rivals)
    if is_one_run and not is_partly_ranked:
        return list(records)
    return [unranked(one) for one in records]


def unranked(record: Record) -> Record:
    """A record for a table whose other rows it was not ranked with."""
    return structs.replace(record, fastest=False, tied=False, to_fastest=None)


def times(ratio: Figure | Estimate) -> str:
    """A ratio with its interval, such as `1.07× [1.05, 1.09]`."""
    low, high = ratio.low, ratio.high
    interval = f" [{units.digits(low)}, {units.digits(high)}]" if low and high else ""
    return f"{units.digits(ratio.value)}×{interval}"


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
    in_flight = f"{loaded.requests} in flight by {loaded.method}" if loaded else ""
    return "; ".join(filter(None, [words, in_flight]))


def _limit(cell: CellResult, metric: Metric) -> str:
    figure = cell.metrics[metric.name]
    used = max(cell.drift.tolerance_used.values(), default=0) if cell.drift else 0
    if metric is DRIFT_MAX_ABS and not cell.is_held_by_element:
        return f"{used:.0%} of its tolerance" if used else "no fixed limit"
    if figure.tolerance is None or (metric.unit == "share" and figure.tolerance >= 1):
        return ""
    if metric is DRIFT_MAX_ABS and used > 1 and figure.value <= figure.tolerance:
        return "beyond a smaller value's limit"
    return f"limit {units.amount(metric.unit, figure.tolerance)}"


def _change(cell: CellComparison, metric: Metric, *, with_interval: bool) -> Entry:
    if not (change := cell.changes.get(metric.name)):
        return Entry()
    mark = "?" if is_open(metric.name, change) else _MARKS.get(change.verdict, " ")
    interval = units.interval(change.low, change.high) if with_interval else ""
    return Entry(units.percent(change.ratio) + interval + mark)
