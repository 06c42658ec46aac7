"""Comparing outputs with a baseline: pure functions over arrays."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from inferpace import metrics
from inferpace.cells import Precision
from inferpace.drift.bounds import TaskErrors, judge_output, judge_task
from inferpace.drift.findings import TASK, Drift, ErrorFigure, Fault, Mismatch, larger
from inferpace.drift.gathering import Errors
from inferpace.drift.tolerance import Tolerance
from inferpace.tensors import Array, Tensors, blocks

Pairs = Iterable[tuple[Tensors, Tensors]]
"""The expected and the actual outputs of each sample."""


def judge(
    pairs: Pairs,
    tolerances: Mapping[str, Tolerance],
    precision: Precision,
    task: TaskErrors | None = None,
) -> Drift:
    """The drift of the outputs: names, shapes and finiteness first, then elements, then task."""
    errors: dict[str, Errors] = {}
    malformed: dict[str, Mismatch] = {}
    undefined: set[str] = set()
    resized: dict[str, Mismatch] = {}
    for expected, actual in pairs:
        unordered = set(task.unordered(expected) if task else ()) & actual.keys()
        for name in (tolerances.keys() & expected.keys()) - malformed.keys() - unordered:
            tolerance = tolerances[name]
            if mismatch := _malformed(name, expected[name], actual, tolerance):
                is_excused = tolerance.size_may_vary and mismatch.fault is Fault.SHAPE
                is_excused = is_excused and actual[name].ndim == expected[name].ndim
                (resized if is_excused else malformed)[name] = mismatch
            elif not tolerance.skipped:
                errors.setdefault(name, Errors(tolerance)).add(expected[name], actual[name])
        undefined |= nan_outputs(expected, tolerances)
        if task and not (malformed or undefined):
            try:
                task.add(expected, actual)
            except (ValueError, LookupError) as error:
                malformed[TASK] = Mismatch(TASK, Fault.SHAPE, f"cannot read the outputs: {error}")
    unchecked = [explain_nan(name) for name in sorted(undefined)]
    unchecked += [
        f"'{name}' {mismatch.words}, which rounding at {precision} may explain; give other "
        "inputs or, if it holds detections, give the model a `task`"
        for name, mismatch in sorted(resized.items())[:1]
    ]
    drift = Drift(precision, tuple(malformed.values()), unchecked=tuple(unchecked))
    for name in tolerances:
        if name in errors and name not in malformed:
            drift = drift.joined(judge_output(name, errors[name], precision))
    if task and TASK not in malformed:
        drift = drift.joined(judge_task(task, tolerances[TASK]))
    figures = larger(
        _figures(errors) if errors else {}, task.figures(tolerances[TASK]) if task else {}
    )
    figures |= drift.figures
    return replace(
        drift,
        mismatches=tuple(sorted(drift.mismatches, key=lambda one: one.severity, reverse=True)),
        figures={} if malformed else figures,
        conclusive=not drift.unchecked,
    )


def nan_outputs(baseline: Tensors, tolerances: Mapping[str, Tolerance]) -> set[str]:
    """The outputs whose baseline holds a NaN that their tolerance does not declare right."""
    return {
        name
        for name in tolerances.keys() & baseline.keys()
        if not (tolerances[name].nan or tolerances[name].skipped)
        and any(np.isnan(part).any() for part in blocks(baseline[name]))
    }


def explain_nan(output: str) -> str:
    """The message for an output whose baseline holds NaN, with the ways to fix that."""
    return (
        f"'{output}' holds NaN in the baseline, which passes nothing; give real inputs or a "
        "`range` in which the model is defined, or if NaN is right, tolerance = { nan = true }"
    )


def _malformed(
    name: str, expected: Array, outputs: Tensors, tolerance: Tolerance
) -> Mismatch | None:
    if name not in outputs:
        return Mismatch(name, Fault.MISSING, "is missing from the outputs")
    actual = outputs[name]
    if tolerance.skipped and actual.ndim == expected.ndim:
        return None
    if actual.shape != expected.shape:
        shapes = f"{list(actual.shape)} instead of {list(expected.shape)}"
        return Mismatch(name, Fault.SHAPE, f"has the shape {shapes}")
    for wanted, got in zip(blocks(expected), blocks(actual), strict=True):
        if np.isfinite(wanted).all() and np.isfinite(got).all():
            continue
        defined = ~np.isnan(wanted)
        if np.isnan(got[defined]).any():
            return Mismatch(name, Fault.NOT_FINITE, "holds NaN")
        if tolerance.nan and not np.isnan(got[~defined]).all():
            return Mismatch(name, Fault.NOT_FINITE, "holds numbers where its baseline holds NaN")
        if ((np.isinf(wanted) | np.isinf(got)) & (wanted != got) & defined).any():
            words = "and its baseline are infinite in different places"
            return Mismatch(name, Fault.NOT_FINITE, words)
    return None


def _figures(errors: Mapping[str, Errors]) -> dict[str, ErrorFigure]:
    figures = {}
    if labels := [found for found in errors.values() if found.discrete]:
        figures[metrics.DRIFT_DISAGREEMENT.name] = ErrorFigure(
            max(found.disagreement for found in labels),
            max(_or(found.tolerance.disagreement, 1.0) for found in labels),
        )
    numbers = [found for found in errors.values() if not found.discrete] or labels
    allowed = max(map(_largest_allowed, numbers))
    largest = max(found.max_abs for found in numbers)
    cosine = max(found.items.cosine for found in numbers)
    mean = sum(found.total_abs for found in numbers) / (sum(found.count for found in numbers) or 1)
    return figures | {
        metrics.DRIFT_MAX_ABS.name: ErrorFigure(largest, allowed),
        metrics.DRIFT_MEAN_ABS.name: ErrorFigure(min(mean, largest), allowed),
        metrics.DRIFT_COSINE.name: ErrorFigure(cosine, max(map(_cosine_allowed, numbers))),
    }


def _or(bound: float | None, otherwise: float) -> float:
    return otherwise if bound is None else bound


def _largest_allowed(errors: Errors) -> float:
    """The largest error that the tolerance allows in an element."""
    tolerance = errors.tolerance
    if tolerance.max_abs is None:
        return errors.items.longest
    jump = tolerance.jumps.size if tolerance.jumps else 0
    return min(max(tolerance.max_abs, errors.bound_at_max_abs, jump), sys.float_info.max)


def _cosine_allowed(errors: Errors) -> float:
    """Where the cosine has no bound of its own, that on the elements limits it all the same."""
    implied = min(math.sqrt(2), _largest_allowed(errors) / errors.items.smallest_rms) ** 2
    return _or(errors.tolerance.cosine, implied)
