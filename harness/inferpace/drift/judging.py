"""Holding outputs against a baseline: pure functions over arrays."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from inferpace import metrics
from inferpace.cells import Precision
from inferpace.drift.findings import TASK, Drift, Fault, Figure, Flaw, larger
from inferpace.drift.noise import is_discrete
from inferpace.drift.tolerance import Tolerance
from inferpace.tensors import Array, Tensors

Pairs = Iterable[tuple[Tensors, Tensors]]
"""What was expected and what came, for each sample."""

_SMALLEST_ITEM = 8
"""Below so many elements, an item's direction says too little; the output counts as one item."""


@dataclass
class Errors:
    """One output's errors, gathered over the samples."""

    discrete: bool = False
    max_abs: float = 0.0
    cosine: float = 0.0
    total_abs: float = 0.0
    differing: int = 0
    count: int = 0
    length_gap: float = 0.0
    longest: float = 0.0
    faintest: float = math.inf
    """The smallest root mean square of a baseline item that is not all zeros."""

    @property
    def disagreement(self) -> float:
        return self.differing / self.count if self.count else 0.0

    @property
    def length(self) -> float:
        """The largest change of an item's length, as a share of the longest item."""
        return self.length_gap / (self.longest or 1)

    def add(self, expected: Array, actual: Array) -> None:
        if not expected.size:
            return
        self.discrete = is_discrete(expected)
        self.differing += int(np.count_nonzero(expected != actual))
        self.count += expected.size
        wanted, got = _items(expected), _items(actual)
        gaps = np.abs(wanted - got)
        self.max_abs = max(self.max_abs, float(gaps.max()))
        self.total_abs += float(gaps.sum())
        wanted_lengths, got_lengths = _lengths(wanted), _lengths(got)
        self.length_gap = max(self.length_gap, float(np.abs(wanted_lengths - got_lengths).max()))
        self.longest = max(self.longest, float(wanted_lengths.max()))
        for a, b, length_a, length_b in zip(wanted, got, wanted_lengths, got_lengths, strict=True):
            if length_a:
                # Half the squared distance of the unit vectors keeps digits that 1 - a·b loses.
                distance = np.square(a / length_a - b / length_b).sum() / 2 if length_b else 1
                self.cosine = max(self.cosine, float(distance))
                self.faintest = min(self.faintest, float(length_a) / math.sqrt(a.size))


class TaskErrors(Protocol):
    """A task's errors, gathered over the samples, under the names of a `Tolerance`'s bounds."""

    @property
    def detail(self) -> str: ...

    def unordered(self, expected: Tensors) -> Iterable[str]:
        """The outputs that the task judges instead of their elements being compared."""

    def add(self, expected: Tensors, actual: Tensors) -> None:
        """Raises ValueError or LookupError if `actual` makes no sense."""

    def figures(self, tolerance: Tolerance) -> dict[str, Figure]: ...

    def weakness(self, baseline: Iterable[Tensors]) -> str | None: ...


def judge(
    pairs: Pairs,
    tolerances: Mapping[str, Tolerance],
    precision: Precision,
    task: TaskErrors | None = None,
) -> Drift:
    """Names, shapes and finiteness first, then every element, then the task."""
    errors: dict[str, Errors] = {}
    malformed: dict[str, Flaw] = {}
    for expected, actual in pairs:
        unordered = set(task.unordered(expected) if task else ()) & actual.keys()
        for name in (tolerances.keys() & expected.keys()) - malformed.keys() - unordered:
            if flaw := _malformed(name, expected[name], actual):
                malformed[name] = flaw
            else:
                errors.setdefault(name, Errors()).add(expected[name], actual[name])
        if task and not malformed:
            try:
                task.add(expected, actual)
            except (ValueError, LookupError) as error:
                malformed[TASK] = Flaw(TASK, Fault.SHAPE, f"cannot read the outputs: {error}")
    flaws, used = [], {}
    for name, tolerance in tolerances.items():
        if name in malformed:
            flaws.append(malformed[name])
        elif found := task if name == TASK else errors.get(name):
            bounds = tolerance.bounds().items()
            checks = [(key, getattr(found, key), b) for key, b in bounds if hasattr(found, key)]
            detail = getattr(found, "detail", "")
            flaws += [
                Flaw(name, Fault.VALUES, k, size, b, detail) for k, size, b in checks if size > b
            ]
            used[name] = max((size / bound for _, size, bound in checks if bound), default=0.0)
    flaws.sort(key=lambda flaw: flaw.gravity, reverse=True)
    figures = larger(
        _figures(errors, tolerances) if errors else {},
        task.figures(tolerances[TASK]) if task else {},
    )
    return Drift(precision, tuple(flaws), {} if malformed else figures, used)


def _malformed(name: str, expected: Array, outputs: Tensors) -> Flaw | None:
    if name not in outputs:
        return Flaw(name, Fault.MISSING, "is missing from the outputs")
    actual = outputs[name]
    if actual.shape != expected.shape:
        shapes = f"{list(actual.shape)} instead of {list(expected.shape)}"
        return Flaw(name, Fault.SHAPE, f"has the shape {shapes}")
    if np.isnan(expected).any():
        words = "holds NaN even in the baseline; give inputs that suit the model"
        return Flaw(name, Fault.NAN_BASELINE, words)
    if np.isnan(actual).any():
        return Flaw(name, Fault.NOT_FINITE, "holds NaN")
    if ((np.isinf(expected) | np.isinf(actual)) & (expected != actual)).any():
        return Flaw(name, Fault.NOT_FINITE, "and its baseline are infinite in different places")
    return None


def _figures(
    errors: Mapping[str, Errors], tolerances: Mapping[str, Tolerance]
) -> dict[str, Figure]:
    figures = {}
    if labels := {name: e for name, e in errors.items() if e.discrete}:
        figures[metrics.DRIFT_DISAGREEMENT.name] = Figure(
            max(e.disagreement for e in labels.values()),
            max(_or(tolerances[name].disagreement, 1.0) for name in labels),
        )
    numbers = {name: e for name, e in errors.items() if not e.discrete} or errors
    # Where a figure has no bound of its own, the bound on another limits it all the same.
    reach = {name: _or(tolerances[name].max_abs, e.longest) for name, e in numbers.items()}
    turn = [
        _or(tolerances[name].cosine, min(2.0, (reach[name] / e.faintest) ** 2))
        for name, e in numbers.items()
    ]
    mean = sum(e.total_abs for e in numbers.values()) / (
        sum(e.count for e in numbers.values()) or 1
    )
    return figures | {
        metrics.DRIFT_MAX_ABS.name: Figure(
            max(e.max_abs for e in numbers.values()), max(reach.values())
        ),
        metrics.DRIFT_MEAN_ABS.name: Figure(mean, max(reach.values())),
        metrics.DRIFT_COSINE.name: Figure(max(e.cosine for e in numbers.values()), max(turn)),
    }


def _or(bound: float | None, otherwise: float) -> float:
    return otherwise if bound is None else bound


def _items(array: Array) -> Array:
    """One row for each item of the batch. Infinities, already seen to match, count as zero."""
    rows = len(array) if array.ndim > 1 and array[0].size >= _SMALLEST_ITEM else 1
    return np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0).reshape(rows, -1)


def _lengths(items: Array) -> Array:
    # Not a matrix product: that would wake BLAS threads, which spin beside the next measurement.
    lengths: Array = np.sqrt(np.square(items).sum(axis=1))
    return lengths
