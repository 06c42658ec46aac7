"""What became of a model's answers, as an entry for tables and as sentences."""

from collections.abc import Iterator, Sequence

from inferpace import metrics, units
from inferpace.cells import Precision
from inferpace.quality.paired import PairedScores
from inferpace.results.cell import CellResult
from inferpace.results.comparison import CellComparison

_MOST_NAMED = 3
_OF_ANSWERS = (metrics.ACCURACY, metrics.ACCURACY_TOP_K, metrics.FLIPS, metrics.DRIFT_KL)
_OF_TEXTS = (metrics.DRIFT_KL, metrics.DRIFT_DISAGREEMENT, metrics.PERPLEXITY)


def accuracy_entry(cell: CellResult) -> str:
    """The one figure that says most about the cell's answers. Empty if only rounding was judged."""
    if scores := paired_scores(cell):
        return f"{units.points(scores.difference)} points"
    if (accuracy := cell.value(metrics.ACCURACY)) is not None:
        return units.share(accuracy)
    if cell.generation:
        kl = cell.value(metrics.DRIFT_KL)
        return f"KL {kl:.2g}" if kl is not None and cell.drift and cell.drift.answers else ""
    if (flips := cell.value(metrics.FLIPS)) is not None:
        return f"{units.share(1 - flips).replace('.0%', '%')} agree"
    cosine = cell.value(metrics.DRIFT_COSINE)
    is_of_original = cell.baseline and (
        cell.baseline.source or cell.baseline.model_sha256 != cell.model_sha256
    )
    if cosine is not None and is_of_original and not cell.is_held_by_element:
        return f"cosine {1 - cosine:.3f}"
    return ""


def replaces_drift(cell: CellResult) -> bool:
    """Whether its accuracy stands in place of its largest error, which says nothing of quality."""
    return bool(accuracy_entry(cell) and cell.drift and cell.drift.precision is not Precision.F32)


def answer_metrics(cells: Sequence[CellResult]) -> list[metrics.Metric]:
    """The metrics that these cells of one model have of their answers, or of their texts."""
    candidates = _OF_TEXTS if any(cell.generation for cell in cells) else _OF_ANSWERS
    return [metric for metric in candidates if any(metric.name in c.metrics for c in cells)]


def answer_remarks(cell: CellResult) -> Iterator[str]:
    """What the cell's reason and verdict leave unsaid: the counts, and a few items by name."""
    yield from answer_counts(cell)
    if cell.quality and (scores := paired_scores(cell)):
        yield from _named("got worse", scores.lost_items, scores.lost)
        yield from _named("got better", scores.gained_items, scores.gained)


def answer_counts(cell: CellResult) -> Iterator[str]:
    """The same without the items' names."""
    if cell.drift and cell.drift.answers and cell.drift.answers not in (cell.reason or ""):
        yield cell.drift.answers
    if not cell.quality:
        return
    if own := cell.quality.against_original:
        words = own.against_original(cell.quality.measure)
        if words not in (cell.reason or "") and not (cell.drift and words in cell.drift.unchecked):
            yield words
    elif not paired_scores(cell) and (figure := cell.metrics.get(metrics.ACCURACY.name)):
        top = cell.value(metrics.ACCURACY_TOP_K)
        score = units.share_interval(figure.value, figure.low, figure.high)
        words = f"{cell.quality.measure} {score} on {cell.quality.items:,} items"
        yield words + ("" if top is None else f"; top-{cell.quality.top} {units.share(top)}")


def paired_scores(cell: CellResult) -> PairedScores | None:
    """The cell's scores against the base in a comparison, and else against its original."""
    if isinstance(cell, CellComparison) and cell.scores:
        return cell.scores
    return cell.quality.against_original if cell.quality else None


def _named(what: str, names: Sequence[str], count: int) -> Iterator[str]:
    if names:
        more = f", and {count - _MOST_NAMED} more (see --json)" if count > _MOST_NAMED else ""
        yield f"{what}: {', '.join(names[:_MOST_NAMED])}{more}"
