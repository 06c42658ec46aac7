"""Holding outputs against a baseline: pure functions over arrays."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from inferpace import metrics
from inferpace.cells import Precision
from inferpace.drift.noise import is_discrete
from inferpace.drift.tolerance import Tolerance
from inferpace.tensors import Array, Tensors

_SMALLEST_ITEM = 8
"""Below so many elements, an item's direction says too little; the output counts as one item."""


class Fault(StrEnum):
    MISSING = "missing output"
    SHAPE = "wrong shape"
    NOT_FINITE = "not finite"
    VALUES = "wrong values"


@dataclass(frozen=True)
class Figure:
    value: float
    harmless: float
    """How far the value may move without any output leaving its tolerance."""


@dataclass(frozen=True)
class Drift:
    fault: Fault | None = None
    reason: str | None = None
    figures: dict[str, Figure] = field(default_factory=dict)
    """By metric name. Empty if the outputs cannot be compared number by number."""
    used: float | None = None
    """The largest ratio of an error to its bound, where that bound is not zero."""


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


def judge(
    pairs: Iterable[tuple[Tensors, Tensors]],
    tolerances: Mapping[str, Tolerance],
    precision: Precision,
) -> Drift:
    """Judge (expected, actual) pairs: names, shapes and finiteness first, then every element."""
    errors = {name: Errors() for name in tolerances}
    for expected, actual in pairs:
        for name, wanted in expected.items():
            if malformed := _malformed(name, wanted, actual):
                return malformed
            errors[name].add(wanted, actual[name])
    checks = [
        (getattr(errors[name], figure), bound, name, figure)
        for name, tolerance in tolerances.items()
        for figure, bound in tolerance.bounds().items()
    ]
    used = max((value / bound for value, bound, *_ in checks if bound), default=None)
    figures = _figures(errors, tolerances)
    failed = [check for check in checks if check[0] > check[1]]
    if not failed:
        return Drift(figures=figures, used=used)
    value, bound, name, figure = max(failed, key=lambda c: c[0] / c[1] if c[1] else math.inf)
    passing = ", ".join(f"{f} = {_rounded_up(v)}" for v, _, n, f in failed if n == name)
    others = len({check[2] for check in failed}) - 1
    reason = (
        f"'{name}' has {figure} {value:.2g}, beyond {bound:.2g}"
        + (f" (and {others} more outputs)" if others else "")
        + f'; it would pass with tolerance = {{ precision = "{precision}", '
        + f"output = {json.dumps(name, ensure_ascii=False)}, {passing} }}"
    )
    return Drift(Fault.VALUES, reason, figures, used)


def _malformed(name: str, expected: Array, outputs: Tensors) -> Drift | None:
    if name not in outputs:
        return Drift(Fault.MISSING, f"the output '{name}' is missing")
    actual = outputs[name]
    if actual.shape != expected.shape:
        shapes = f"{list(actual.shape)} instead of {list(expected.shape)}"
        return Drift(Fault.SHAPE, f"'{name}' has the shape {shapes}")
    if np.isnan(expected).any():
        reason = f"'{name}' holds NaN even in the baseline; give inputs that suit the model"
        return Drift(Fault.NOT_FINITE, reason)
    if np.isnan(actual).any():
        return Drift(Fault.NOT_FINITE, f"'{name}' holds NaN")
    if ((np.isinf(expected) | np.isinf(actual)) & (expected != actual)).any():
        return Drift(
            Fault.NOT_FINITE, f"'{name}' and its baseline are infinite in different places"
        )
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


def _rounded_up(value: float) -> str:
    return f"{value * 1.06:.2g}"
