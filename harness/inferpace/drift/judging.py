"""Comparing outputs with a baseline: pure functions over arrays."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np

from inferpace import metrics
from inferpace.cells import Precision
from inferpace.drift.findings import TASK, Drift, ErrorFigure, Fault, Mismatch, larger
from inferpace.drift.gathering import Errors
from inferpace.drift.tolerance import Tolerance
from inferpace.tensors import Array, Tensors, blocks

Pairs = Iterable[tuple[Tensors, Tensors]]
"""The expected and the actual outputs of each sample."""

_ALL_RANDOM = (
    "every output is random, so drift cannot be judged; feed the random values as an input, "
    "or leave drift out of --only"
)


class TaskErrors(Protocol):
    """A task's errors, gathered over the samples, under the names of a `Tolerance`'s bounds."""

    @property
    def detail(self) -> str:
        """The counts behind the errors, in words."""

    def unordered(self, expected: Tensors) -> Iterable[str]:
        """The outputs that the task judges instead of their elements being compared."""

    def add(self, expected: Tensors, actual: Tensors) -> None:
        """Add a sample's errors. Raises ValueError or LookupError if `actual` makes no sense."""

    def figures(self, tolerance: Tolerance) -> dict[str, ErrorFigure]:
        """The errors by metric name."""

    def weakness(self, baseline: Iterable[Tensors]) -> str | None:
        """The reason why agreeing with this baseline proves little, if there is one."""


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
    for expected, actual in pairs:
        unordered = set(task.unordered(expected) if task else ()) & actual.keys()
        for name in (tolerances.keys() & expected.keys()) - malformed.keys() - unordered:
            tolerance = tolerances[name]
            if mismatch := _malformed(name, expected[name], actual, tolerance):
                malformed[name] = mismatch
            elif not tolerance.random:
                step = _or(tolerance.max_abs, math.inf)
                errors.setdefault(name, Errors(step)).add(expected[name], actual[name])
        undefined |= nan_outputs(expected, tolerances)
        if task and not (malformed or undefined):
            try:
                task.add(expected, actual)
            except (ValueError, LookupError) as error:
                malformed[TASK] = Mismatch(TASK, Fault.SHAPE, f"cannot read the outputs: {error}")
    mismatches, used = [], {}
    for name, tolerance in tolerances.items():
        if name in malformed:
            mismatches.append(malformed[name])
        elif found := task if name == TASK else errors.get(name):
            checks = _checks(found, tolerance)
            detail = getattr(found, "detail", "")
            mismatches += [
                Mismatch(name, Fault.VALUES, aspect, size, bound, detail)
                for aspect, size, bound in checks
                if size > bound
            ]
            ratios = (size / bound for _, size, bound in checks if bound)
            used[name] = min(max(ratios, default=0.0), sys.float_info.max)
    mismatches.sort(key=lambda mismatch: mismatch.severity, reverse=True)
    figures = larger(
        _figures(errors, tolerances) if errors else {},
        task.figures(tolerances[TASK]) if task else {},
    )
    unchecked = [explain_nan(name) for name in sorted(undefined)]
    if tolerances and all(tolerance.random for tolerance in tolerances.values()):
        unchecked.append(_ALL_RANDOM)
    figures = {} if malformed else figures
    return Drift(
        precision, tuple(mismatches), figures, used, tuple(unchecked), conclusive=not unchecked
    )


def nan_outputs(baseline: Tensors, tolerances: Mapping[str, Tolerance]) -> set[str]:
    """The outputs whose baseline holds a NaN that their tolerance does not declare right."""
    return {
        name
        for name in tolerances.keys() & baseline.keys()
        if not (tolerances[name].nan or tolerances[name].random)
        and any(np.isnan(part).any() for part in blocks(baseline[name]))
    }


def explain_nan(output: str) -> str:
    """The message for an output whose baseline holds NaN, with the ways to fix that."""
    return (
        f"'{output}' holds NaN in the baseline, which passes nothing; give real inputs or a "
        "`range` in which the model is defined, or if NaN is right, tolerance = { nan = true }"
    )


def _checks(found: Errors | TaskErrors, tolerance: Tolerance) -> list[tuple[str, float, float]]:
    """The name, size and bound of each error that is gated."""
    sizes = {key: getattr(found, key) for key in tolerance.bounds() if hasattr(found, key)}
    if isinstance(found, Errors) and (allowed := tolerance.jumps):
        are_few = found.jumps <= allowed.share * found.count
        if are_few and found.max_abs <= allowed.size:
            sizes["max_abs"] = found.max_abs_without_jumps
    return [(key, size, getattr(tolerance, key)) for key, size in sizes.items()]


def _malformed(
    name: str, expected: Array, outputs: Tensors, tolerance: Tolerance
) -> Mismatch | None:
    if name not in outputs:
        return Mismatch(name, Fault.MISSING, "is missing from the outputs")
    actual = outputs[name]
    if tolerance.random and actual.ndim == expected.ndim:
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


def _figures(
    errors: Mapping[str, Errors], tolerances: Mapping[str, Tolerance]
) -> dict[str, ErrorFigure]:
    figures = {}
    if labels := {name: found for name, found in errors.items() if found.discrete}:
        figures[metrics.DRIFT_DISAGREEMENT.name] = ErrorFigure(
            max(found.disagreement for found in labels.values()),
            max(_or(tolerances[name].disagreement, 1.0) for name in labels),
        )
    numbers = {name: found for name, found in errors.items() if not found.discrete} or errors
    # Where a figure has no bound of its own, the bound on another limits it all the same.
    allowed = {name: _largest_allowed(tolerances[name], found) for name, found in numbers.items()}
    allowed_cosine = max(
        _or(tolerances[name].cosine, min(math.sqrt(2), allowed[name] / found.smallest_rms) ** 2)
        for name, found in numbers.items()
    )
    largest = max(found.max_abs for found in numbers.values())
    cosine = max(found.cosine for found in numbers.values())
    count = sum(found.count for found in numbers.values())
    mean = sum(found.total_abs for found in numbers.values()) / (count or 1)
    return figures | {
        metrics.DRIFT_MAX_ABS.name: ErrorFigure(largest, max(allowed.values())),
        metrics.DRIFT_MEAN_ABS.name: ErrorFigure(min(mean, largest), max(allowed.values())),
        metrics.DRIFT_COSINE.name: ErrorFigure(cosine, allowed_cosine),
    }


def _or(bound: float | None, otherwise: float) -> float:
    return otherwise if bound is None else bound


def _largest_allowed(tolerance: Tolerance, errors: Errors) -> float:
    """The largest error that the tolerance allows in an element."""
    jump = tolerance.jumps.size if tolerance.jumps else 0
    return max(_or(tolerance.max_abs, errors.longest), jump)
