"""For a reviewer: what differs between a comparison's sides, and what that did, with units."""

from collections.abc import Iterator, Sequence

from inferpace import metrics, units
from inferpace.cells import Precision
from inferpace.report.answers import answer_remarks
from inferpace.results.cell import CellResult, FileInfo
from inferpace.results.comparison import NOTE, SETTINGS_CHANGED, CellComparison

_TOLD = (metrics.LATENCY, metrics.FIRST_TOKEN, metrics.PER_TOKEN, metrics.MEMORY)


def what_changed(cells: Sequence[CellComparison]) -> list[str]:
    """A line for each model file and each runtime that is another one at the head."""
    lines = (line for cell in cells if cell.base for line in _differences(cell.base, cell))
    return list(dict.fromkeys(lines))


def settings_changed(cells: Sequence[CellComparison]) -> list[str]:
    """A line for each cell that has other threads, requests or runtime options at the head."""
    return [
        f"Settings of {cell.cell}: {remark.removeprefix(SETTINGS_CHANGED)}"
        for cell in cells
        for remark in cell.remarks
        if remark.startswith(SETTINGS_CHANGED)
    ]


def what_it_did(cell: CellComparison) -> str | None:
    """The cell's time and memory on both sides, if it was timed."""
    moves = [
        f"{metric.name} {ends} ({units.percent(change.ratio)}, {change.verdict})"
        for metric in _TOLD
        if (change := cell.changes.get(metric.name)) and (ends := both_sides(cell, metric))
    ]
    return ", ".join(moves) or None


def both_sides(cell: CellComparison, metric: metrics.Metric) -> str:
    """A changed metric's value at the base and at the head. Empty if the base has none."""
    if metric is metrics.ACCURACY and cell.scores:
        return f"{units.share(cell.scores.base)} → {units.share(cell.scores.head)}"
    if not (old := cell.base and cell.base.value(metric)):
        return ""
    # By the ratio from the turns, which the machine's swings do not enter.
    new = old * cell.changes[metric.name].ratio
    return " → ".join(units.amount(metric.unit, size) for size in (old, new))


def remarks_beside_changes(cell: CellComparison) -> list[str]:
    """The cell's remarks, but for those that its changes and `settings_changed` make too."""
    shown = tuple(f"{name} is " for name in cell.changes if metrics.METRICS[name].gate)
    return [remark for remark in cell.remarks if not remark.startswith((*shown, SETTINGS_CHANGED))]


def remarks_on(cell: CellComparison) -> list[str]:
    """The cell's remarks, with those on its answers before its notes."""
    notes = [remark for remark in cell.remarks if remark.startswith(NOTE)]
    return [*cell.remarks[: len(cell.remarks) - len(notes)], *answer_remarks(cell), *notes]


def _differences(base: CellResult, head: CellResult) -> Iterator[str]:
    if base.file and head.file and base.model_sha256 != head.model_sha256:
        old, new = (
            f"{f.name} ({units.file_size(f.bytes)}, {_numbers(f)})" for f in (base.file, head.file)
        )
        yield f"File of {head.model}: {old}" + (
            " has other contents" if old == new else f" → {new}"
        )
    runtimes = [f"{side.backend} {side.effective.version}" for side in (base, head)]
    if base.effective.version and head.effective.version and runtimes[0] != runtimes[1]:
        yield f"Runtime: {' → '.join(runtimes)}"


def _numbers(file: FileInfo) -> str:
    """Any quantised file counts as int8, though it may have fewer bits."""
    return "quantised" if file.precision is Precision.INT8 else file.precision
