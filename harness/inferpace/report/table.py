"""A comparison as rows of text, for the terminal and for Markdown alike."""

from collections.abc import Sequence

from inferpace import metrics, units
from inferpace.results.pairing import CellComparison, is_open
from inferpace.verdicts import Verdict

LEGEND = "Changes in time or memory: + is worse. [90% interval], ! worse, * better, ? unsure"

_TITLES = {
    metrics.LATENCY.name: "latency",
    metrics.END_TO_END.name: "e2e",
    metrics.THROUGHPUT_SYNC.name: "sync",
    metrics.THROUGHPUT_ASYNC.name: "async",
    metrics.FIRST_RESULT.name: "first",
    metrics.MEMORY.name: "memory",
}
_MARKS = {Verdict.WORSE: "!", Verdict.BETTER: "*"}


def figures(pairs: Sequence[CellComparison]) -> tuple[list[str], list[list[str]]]:
    """The titles of the columns that have anything to show, and a row for each pair."""
    shown = [name for name in _TITLES if any(name in pair.changes for pair in pairs)]
    titles = [_TITLES[name] for name in shown]
    rows = [
        [_change(pair, name, with_interval=name == shown[0]) for name in shown] for pair in pairs
    ]
    for title, metric in (("drift", metrics.DRIFT_MAX_ABS), ("parity", metrics.DRIFT_PARITY)):
        errors = [pair.head.figures.get(metric.name) if pair.head else None for pair in pairs]
        if any(errors):
            titles.append(title)
            for row, error in zip(rows, errors, strict=True):
                row.append(units.error(error.value) if error else "")
    return titles, rows


def _change(pair: CellComparison, name: str, *, with_interval: bool) -> str:
    if not (change := pair.changes.get(name)):
        return ""
    mark = "?" if is_open(name, change) else _MARKS.get(change.verdict, " ")
    interval = units.interval(change.low, change.high) if with_interval else ""
    return units.percent(change.ratio) + interval + mark
