"""Holding outputs against a baseline: pure functions over arrays."""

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
"""What was expected and what came, for each sample."""

_ALL_RANDOM = (
    "every output is random, so drift cannot be judged; feed the random values as an input, "
    "or leave drift out of --only"
)


class TaskErrors(Protocol):
    """A task's errors, gathered over the samples, under the names of a `Tolerance`'s bounds."""

    @property
    def detail(self) -> str: ...

    def unordered(self, expected: Tensors) -> Iterable[str]:
        """The outputs that the task judges instead of their elements being compared."""

    def add(self, expected: Tensors, actual: Tensors) -> None:
        """Raises ValueError or LookupError if `actual` makes no sense."""

    def figures(self, tolerance: Tolerance) -> dict[str, ErrorFigure]: ...

    def weakness(self, baseline: Iterable[Tensors]) -> str | None: ...


def judge(
    pairs: Pairs,
    tolerances: Mapping[str, Tolerance],
    precision: Precision,
    task: TaskErrors | None = None,
) -> Drift:
    """Names, shapes and finiteness first, then every element, then the task."""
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
                Mismatch(name, Fault.VALUES, k, size, b, detail)
                for k, size, b in checks
                if size > b
            ]
            ratios = (size / bound for _, size, bound in checks if bound)
            used[name] = min(max(ratios, default=0.0), sys.float_info.max)
    mismatches.sort(key=lambda mismatch: mismatch.gravity, reverse=True)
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
    """Those that hold a NaN of which nobody has said that it is right."""
    return {
        name
        for name in tolerances.keys() & baseline.keys()
        if not (tolerances[name].nan or tolerances[name].random)
        and any(np.isnan(part).any() for part in blocks(baseline[name]))
    }


def explain_nan(output: str) -> str:
    return (
        f"'{output}' holds NaN in the baseline, which passes nothing; give real inputs or a "
        "`range` in which the model is defined, or if NaN is right, tolerance = { nan = true }"
    )


def _checks(found: Errors | TaskErrors, tolerance: Tolerance) -> list[tuple[str, float, float]]:
    """The name, size and bound of each error that is gated."""
    sizes = {key: getattr(found, key) for key in tolerance.bounds() if hasattr(found, key)}
    if (
        isinstance(found, Errors)
        and (allowed := tolerance.jumps)
        and found.jumps <= allowed.share * found.count
        and found.max_abs <= allowed.size
    ):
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
            return Mismatch(
                name, Fault.NOT_FINITE, "and its baseline are infinite in different places"
            )
    return None


def _figures(
    errors: Mapping[str, Errors], tolerances: Mapping[str, Tolerance]
) -> dict[str, ErrorFigure]:
    figures = {}
    if labels := {name: e for name, e in errors.items() if e.discrete}:
        figures[metrics.DRIFT_DISAGREEMENT.name] = ErrorFigure(
            max(e.disagreement for e in labels.values()),
            max(_or(tolerances[name].disagreement, 1.0) for name in labels),
        )
    numbers = {name: e for name, e in errors.items() if not e.discrete} or errors
    # Where a figure has no bound of its own, the bound on another limits it all the same.
    reach = {name: _reach(tolerances[name], e) for name, e in numbers.items()}
    turn = [
        _or(tolerances[name].cosine, min(math.sqrt(2), reach[name] / e.faintest) ** 2)
        for name, e in numbers.items()
    ]
    largest = max(e.max_abs for e in numbers.values())
    mean = sum(e.total_abs for e in numbers.values()) / (
        sum(e.count for e in numbers.values()) or 1
    )
    return figures | {
        metrics.DRIFT_MAX_ABS.name: ErrorFigure(largest, max(reach.values())),
        metrics.DRIFT_MEAN_ABS.name: ErrorFigure(min(mean, largest), max(reach.values())),
        metrics.DRIFT_COSINE.name: ErrorFigure(max(e.cosine for e in numbers.values()), max(turn)),
    }


def _or(bound: float | None, otherwise: float) -> float:
    return otherwise if bound is None else bound


def _reach(tolerance: Tolerance, errors: Errors) -> float:
    """How large an error may be."""
    return max(
        _or(tolerance.max_abs, errors.longest), tolerance.jumps.size if tolerance.jumps else 0
    )
