"""Judging quality on labelled items: a cell against its original, or one side against another."""

from contextlib import suppress
from dataclasses import replace

from inferpace import metrics
from inferpace.backends.registry import PYTORCH
from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import TASK, Drift, ErrorFigure, Fault, Mismatch
from inferpace.errors import CellFailure, InputError, unavailable
from inferpace.estimates import share_of
from inferpace.quality.check import ReferenceRun
from inferpace.quality.paired import PairedScores, explain_guessing, is_guessing
from inferpace.quality.scores import Scores
from inferpace.results.cell import CellResult, Quality
from inferpace.runner.plans import CellPlan
from inferpace.runner.scoring import score_cell, score_reference
from inferpace.runner.untimed import UntimedRunner
from inferpace.system.scratch import temporary_folder
from inferpace.verdicts import Verdict

_NO_SOURCE = "its accuracy was not held to its source, as PyTorch cannot run that here"


def has_original(plan: CellPlan, computed_in: Precision) -> bool:
    """Whether the cell has labels, and an original that it is another file or precision of."""
    if not plan.quality:
        return False
    return plan.quality.original.sha256 != plan.model_sha256 or computed_in is not Precision.F32


def judge_quality(
    plan: CellPlan, check: AccuracyCheck, computed_in: Precision, drift: Drift
) -> tuple[Quality, Drift]:
    """The cell's score, and its drift with the verdict on that. May raise CellFailure."""
    quality = plan.quality
    assert quality
    scores, scorer, paired = score_cell(plan, quality), quality.scorer, None
    drift = drift.joined(Drift(figures=_figures(scores, quality.max_drop), notes=scorer.notes))
    if has_original(plan, computed_in):
        is_rounding = check.precision is Precision.F32 and not (drift.mismatches or drift.unchecked)
        try:
            paired = quality.paired(_scores_of_original(plan, check), scores)
            paired = paired.given_rounding() if is_rounding else paired
            found = _verdict(paired, scorer.measure)
        except CellFailure as failure:
            why = f"its {scorer.measure} was not held to its original: {failure.reason}"
            found = Drift(unchecked=(why,))
    else:
        found = _limits_of_a_lone_score(plan, check, scores.value)
    return Quality(scorer.measure, len(quality.dataset), paired, scorer.top), drift.joined(found)


def compare_quality(base: CellPlan, head: CellPlan) -> tuple[PairedScores | None, list[str]]:
    """Both sides on the same items, the base's if possible, and notes on which these were."""
    old, new = base.quality, head.quality
    for role, giver in (("base", old), ("head", new)):
        if not giver:
            continue
        with suppress(InputError, CellFailure):
            before, after = ((own or giver).on_items_of(giver) for own in (old, new))
            paired = after.paired(score_cell(base, before), score_cell(head, after))
            are_own = before is old and after is new
            return paired, [] if are_own else [f"both sides were scored as the {role}'s labels say"]
    return None, []


def settled_by_rounding(paired: PairedScores, base: CellResult, head: CellResult) -> PairedScores:
    """The verdict on two sides, once it is known whether they differ by rounding alone."""
    if not (head.is_right and head.drift and base.is_right and base.baseline and head.baseline):
        return paired
    has_one_baseline = base.baseline.outputs_sha256 == head.baseline.outputs_sha256
    is_exact = head.drift.precision is Precision.F32 or base.model_sha256 == head.model_sha256
    return paired.given_rounding() if has_one_baseline and is_exact else paired


def _limits_of_a_lone_score(plan: CellPlan, check: AccuracyCheck, score: float) -> Drift:
    assert plan.quality
    is_low = is_guessing(score, plan.quality.scorer.chance, plan.quality.max_drop)
    is_export = check.baseline.manifest.source and plan.cell.backend != PYTORCH
    return Drift(
        notes=(explain_guessing(score),) if is_low else (),
        unchecked=(_NO_SOURCE,) if is_export and check.precision is not Precision.F32 else (),
    )


def _scores_of_original(plan: CellPlan, check: AccuracyCheck) -> Scores:
    """The original's scores. Raises CellFailure unless the baseline stands for its run."""
    assert plan.quality
    original, manifest = plan.quality.original, check.baseline.manifest
    is_corrected = manifest.audit and manifest.audit.is_changed
    if is_corrected and check.precision is not Precision.F32:
        raise unavailable("the reference runtime computes that wrongly")
    may_have_drifted = check.baseline.pinned and not manifest.is_of(original.sha256)
    if may_have_drifted and isinstance(original, ReferenceRun) and not is_corrected:
        pin = AccuracyCheck(check.baseline, manifest.precision)
        runner = UntimedRunner(original.python, original.backend, plan.timeout)
        with runner, temporary_folder() as folder:
            runner.run(original.config, original.inputs, outputs := folder / "outputs.npz")
            if pin.judge(pin.pairs(outputs, original.inputs)).mismatches:
                raise unavailable("that has drifted from its pin")
    return score_reference(plan.quality, original, plan.timeout)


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
