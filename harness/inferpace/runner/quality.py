"""Judging quality on labelled items: a cell against its original, or one side against another."""

from contextlib import suppress
from dataclasses import replace

from inferpace import metrics
from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import TASK, Drift, ErrorFigure, Fault, Mismatch
from inferpace.errors import CellFailure, InputError
from inferpace.estimates import share_of
from inferpace.quality.check import QualityCheck
from inferpace.quality.paired import PairedScores
from inferpace.quality.scores import Scores
from inferpace.results.cell import CellResult, Quality
from inferpace.runner.plans import CellPlan
from inferpace.runner.scoring import score_cell, score_reference
from inferpace.verdicts import Verdict


def labels_decide(plan: CellPlan, check: AccuracyCheck, computed_in: Precision) -> bool:
    """Whether the cell is a lower precision of an original that can be scored beside it."""
    if not plan.quality or check.precision is Precision.F32:
        return False
    original = plan.quality.original
    return not original or original.sha256 != plan.model_sha256 or computed_in is not Precision.F32


def judge_quality(plan: CellPlan, check: AccuracyCheck) -> tuple[Quality, Drift]:
    """The cell's score and, if the labels decide, its verdict. May raise CellFailure."""
    quality = plan.quality
    assert quality
    scores, paired = score_cell(plan, quality), None
    drift = Drift(figures=_figures(scores, quality.max_drop), notes=quality.scorer.notes)
    audit = check.baseline.manifest.audit
    if check.labels_decide and quality.original and audit and audit.is_changed:
        why = "its accuracy has nothing to be held to, as the reference runtime is wrong on it"
        drift = replace(drift, unchecked=(why,))
    elif check.labels_decide and quality.original:
        try:
            paired = quality.paired(
                score_reference(quality, quality.original, plan.timeout), scores
            )
            drift = drift.joined(_verdict(paired, quality.scorer.measure))
        except CellFailure as failure:
            why = f"its original could not be run on the labelled items: {failure.reason}"
            drift = replace(drift, unchecked=(why,))
    elif not check.labels_decide and (alone := quality.paired(scores, scores)).is_blind:
        drift = replace(drift, notes=(*drift.notes, alone.advice))
    return Quality(quality.scorer.measure, len(quality.dataset), paired), drift


def compare_quality(base: CellPlan, head: CellPlan) -> tuple[PairedScores | None, list[str]]:
    """Both sides on the same items, the base's if possible, and notes on which these were."""
    old, new = base.quality, head.quality
    if old and new and old.identity == new.identity:
        return new.paired(score_cell(base, old), score_cell(head, new)), []
    for role, check in (("base", old), ("head", new)):
        if check:
            with suppress(InputError, CellFailure):
                paired = _both_on(replace(check, max_drop=(new or check).max_drop), base, head)
                return paired, [f"both sides were scored on the {role}'s labelled items"]
    return None, []


def settled_by_rounding(paired: PairedScores, base: CellResult, head: CellResult) -> PairedScores:
    """Outputs that differ by rounding alone speak for the items that the labels do not cover."""
    if not (head.is_right and head.drift and base.is_right and base.baseline and head.baseline):
        return paired
    has_one_baseline = base.baseline.outputs_sha256 == head.baseline.outputs_sha256
    is_exact = head.drift.precision is Precision.F32 and has_one_baseline
    is_rounding = is_exact or (base.model_sha256 == head.model_sha256 and has_one_baseline)
    if is_rounding and paired.verdict is Verdict.UNSURE and paired.difference >= -paired.max_drop:
        return replace(paired, verdict=Verdict.SAME, items_needed=None, is_rounding=True)
    return paired


def _both_on(check: QualityCheck, base: CellPlan, head: CellPlan) -> PairedScores:
    return check.paired(score_cell(base, check), score_cell(head, check))


def _figures(scores: Scores, max_drop: float) -> dict[str, ErrorFigure]:
    found = scores.estimate
    figures = {
        metrics.ACCURACY.name: ErrorFigure(found.value, max_drop, found.low, found.high),
        metrics.ACCURACY_ERROR.name: ErrorFigure(1 - found.value, max_drop),
    }
    if scores.top_k is not None:
        figures[metrics.ACCURACY_TOP_K.name] = ErrorFigure(scores.top_k, max_drop)
    return figures


def _verdict(paired: PairedScores, measure: str) -> Drift:
    flips = share_of(paired.changed, paired.items)
    drift = Drift(figures={metrics.FLIPS.name: ErrorFigure(flips.value, 1, *flips.interval)})
    words = paired.against_original(measure)
    if paired.verdict is Verdict.WORSE:
        sizes = -paired.difference, paired.max_drop
        return replace(drift, mismatches=(Mismatch(TASK, Fault.ANSWERS, measure, *sizes, words),))
    if paired.verdict is Verdict.UNSURE:
        return replace(drift, unchecked=(words,))
    return drift
