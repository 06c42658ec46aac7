"""Judging a run of a quantised file: first against the file itself, then against its original.

The first is a question of rounding. The second can show a file to be broken, but how good a noisy
one is, only its task can tell.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.findings import Drift, Fault, Mismatch
from inferpace.drift.noise import OutputNoise
from inferpace.metrics import DRIFT_KL, FLIPS

_OF_ANSWERS = (FLIPS.name, DRIFT_KL.name)
_EXPLAINED = 3
"""An error up to so many times a file's own scatter may come of its quantisation alone."""
_AS_LARGE_AS_THE_VALUES = 0.9


def own_check(check: AccuracyCheck, own: Baseline) -> AccuracyCheck:
    """A variant's check, with the file's own baseline in place of the original's."""
    outputs = {name: own.manifest.outputs[name] for name in check.baseline.manifest.outputs}
    baseline = replace(own, manifest=replace(own.manifest, outputs=outputs))
    return replace(check, baseline=baseline, is_own=True)


def judge_quantised(
    check: AccuracyCheck, own: Baseline, against: Callable[[AccuracyCheck], Drift]
) -> Drift:
    """The drift of a run, which `against` judges by one check. `own` is the file's own baseline."""
    noise = own.manifest.outputs
    drift = _without_scatter(against(check), noise, check)
    if check.is_own:  # That a file agrees with itself says nothing of its answers.
        figures = {name: one for name, one in drift.figures.items() if name not in _OF_ANSWERS}
        return replace(drift, figures=figures, answers=None)
    if drift.is_malformed or not noise.keys() >= set(check.baseline.manifest.outputs):
        return drift
    itself = _without_scatter(against(stricter := own_check(check, own)), noise, stricter)
    unchecked = tuple(dict.fromkeys(drift.unchecked + itself.unchecked))
    return replace(
        drift.joined(Drift(used=itself.used)),
        mismatches=(*map(_labelled, itself.mismatches), *drift.mismatches),
        notes=tuple(dict.fromkeys(drift.notes + itself.notes)),
        unchecked=unchecked,
        conclusive=not unchecked,
        fails_own_check=bool(itself.mismatches),
    )


def _without_scatter(drift: Drift, noise: Mapping[str, OutputNoise], check: AccuracyCheck) -> Drift:
    """The drift without a verdict on errors that the file's own rounding could make."""
    explained = [
        mismatch
        for mismatch in drift.mismatches
        if _is_scatter(mismatch, noise.get(mismatch.output)) and not _is_stated(mismatch, check)
    ]
    if not explained:
        return drift
    drift = replace(drift, mismatches=tuple(m for m in drift.mismatches if m not in explained))
    what = f"'{explained[0].output}' {explained[0].words}"
    why = f"{what}, but this file's own rounding moves it about as far"
    if check.task_decides:
        return replace(drift, notes=(*drift.notes, f"{why}, so its task decides"))
    why += "; to judge so noisy a file, give it a `task`, or state a tolerance that you accept"
    return replace(drift, unchecked=(*drift.unchecked, why), conclusive=False)


def _is_stated(mismatch: Mismatch, check: AccuracyCheck) -> bool:
    """Whether the suite states the bound that was missed, which is then meant as it stands."""
    return any(
        mismatch.aspect in rule.model_fields_set
        for rule in check.rules
        if rule.is_for(mismatch.output, check.precision)
    )


def _is_scatter(mismatch: Mismatch, output: OutputNoise | None) -> bool:
    if output and output.size_varies:
        return mismatch.fault is Fault.VALUES  # Even at one length, its elements may be shifted.
    if not (output and mismatch.is_of_direction):
        return False
    share = math.sqrt(2 * mismatch.size) if mismatch.aspect == "cosine" else mismatch.size
    return share < min(_EXPLAINED * output.scatter, _AS_LARGE_AS_THE_VALUES)


def _labelled(mismatch: Mismatch) -> Mismatch:
    words = filter(None, [mismatch.detail, "against this file's own exact result"])
    return replace(mismatch, detail=", ".join(words))
