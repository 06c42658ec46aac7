"""For a reviewer: what differs between a comparison's sides, and what that did, with units."""

from collections.abc import Iterator, Sequence

from inferpace import metrics, units
from inferpace.cells import Precision
from inferpace.report.answers import answer_remarks
from inferpace.results.cell import CellResult, FileInfo
from inferpace.results.comparison import NOTE, CellComparison

_TOLD = (metrics.LATENCY, metrics.FIRST_TOKEN, metrics.PER_TOKEN, metrics.MEMORY)


def what_changed(cells: Sequence[CellComparison]) -> list[str]:
    """A line for each model file and each runtime that is another one at the head."""
    lines = (line for cell in cells if cell.base for line in _differences(cell.base, cell))
    return list(dict.fromkeys(lines))


def what_it_did(cell: CellComparison) -> str | None:
    """The cell's time and memory on both sides, if it was timed."""
    moves = []
    for metric in _TOLD:
        old, change = cell.base and cell.base.value(metric), cell.changes.get(metric.name)
        if old and change:
            # By the ratio from the turns, which the machine's swings do not enter.
            ends = " → ".join(units.amount(metric.unit, size) for size in (old, old * change.ratio))
            moves.append(f"{metric.name} {ends} ({units.percent(change.ratio)}, {change.verdict})")
    return ", ".join(moves) or None


def remarks_on(cell: CellComparison) -> list[str]:
    """The cell's remarks, with those on its answers before its notes."""
    notes = [remark for remark in cell.remarks if remark.startswith(NOTE)]
    return [*cell.remarks[: len(cell.remarks) - len(notes)], *answer_remarks(cell), *notes]


def _differences(base: CellResult, head: CellResult) -> Iterator[str]:
    if base.file and head.file and base.model_sha256 != head.model_sha256:
        files = (
            f"{f.name} ({units.file_size(f.bytes)}, {_numbers(f)})" for f in (base.file, head.file)
        )
        yield f"File of {head.model}: {' → '.join(files)}"
    runtimes = [f"{side.backend} {side.effective.version}" for side in (base, head)]
    if base.effective.version and head.effective.version and runtimes[0] != runtimes[1]:
        yield f"Runtime: {' → '.join(runtimes)}"


def _numbers(file: FileInfo) -> str:
    """Any quantised file counts as int8, though it may have fewer bits."""
    return "quantised" if file.precision is Precision.INT8 else file.precision
