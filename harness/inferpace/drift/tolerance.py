"""How far an output may be from its baseline."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from inferpace.cells import Precision
from inferpace.drift import slices
from inferpace.drift.noise import Jumps, OutputNoise
from inferpace.drift.slices import Slices, Tile
from inferpace.drift.values import ulp
from inferpace.suite.checks import ToleranceRule
from inferpace.tensors import Array

MARGIN = 32
"""An FP32 tolerance, in times the noise."""

_STATED_BOUNDS = ("max_abs", "cosine", "length", "disagreement", "score", "box", "flips", "kl")
_BOUNDS = (*_STATED_BOUNDS, "relative_error")


@dataclass(frozen=True)
class ElementNoise:
    """The noise of each element of an output."""

    whole: float
    """That of the whole output, to which `max_abs` belongs."""
    least: float
    slices: Slices = field(default_factory=dict)

    def shares(self, expected: Array, tile: Tile) -> Array:
        """Each element's noise in a tile, as a share of the whole output's.

        It is that of the element's quietest slice, but at least one ULP of its own value.
        """
        quietest = slices.smallest(self.slices, tile, expected.shape, self.whole)
        own = np.abs(np.nan_to_num(expected[tile], posinf=0, neginf=0), dtype=np.float64) * 2**-23
        shares: Array = np.maximum(np.maximum(quietest, self.least), own) / self.whole
        return shares

    @property
    def quiet_share(self) -> float:
        """The noise of the quieter slices, as a share of the whole output's."""
        quiet = (np.quantile(one, 0.1, method="lower") for one in self.slices.values())
        return max(min([self.whole, *map(float, quiet)]), self.least) / self.whole


@dataclass(frozen=True)
class Tolerance:
    """Bounds on an output's or a task's errors of the same names. None: shown, not gated."""

    max_abs: float | None = None
    cosine: float | None = None
    length: float | None = None
    disagreement: float | None = None
    score: float | None = None
    box: float | None = None
    flips: float | None = None
    kl: float | None = None
    relative_error: float | None = None
    """For each group of slices of like size, the length of its error as a share of its own."""
    noise: ElementNoise | None = None
    """If given, each element's bound is `max_abs` times its share of the noise."""
    jumps: Jumps | None = None
    """The share of the elements that may go beyond their bounds, and how far."""
    nan: bool = False
    """NaN in the baseline is a right answer. Otherwise it leaves the output unchecked."""
    size_may_vary: bool = False
    """Another length is no fault, and leaves the output unchecked."""
    skipped: bool = False
    """Neither its values nor its sizes are judged."""

    def bounds(self) -> dict[str, float]:
        """The bounds that are set, by name."""
        return {name: bound for name in _BOUNDS if (bound := getattr(self, name)) is not None}

    def element_bounds(self, expected: Array, tile: Tile) -> Array:
        """How far each element in a tile of an output may be off."""
        if self.max_abs is None or not self.noise:
            bound = math.inf if self.max_abs is None else self.max_abs
            return np.broadcast_to(bound, expected[tile].shape)
        return self.max_abs * self.noise.shares(expected, tile)

    @property
    def quiet_max_abs(self) -> float:
        """The bound on the elements of the quieter slices."""
        if self.max_abs is None:
            return math.inf
        return self.max_abs * (self.noise.quiet_share if self.noise else 1)

    def times(self, factor: float) -> "Tolerance":
        """This tolerance with each bound, and the share of jumps, multiplied by `factor`."""
        wider: dict[str, Any] = {name: factor * bound for name, bound in self.bounds().items()}
        jumps = self.jumps and replace(self.jumps, share=factor * self.jumps.share)
        return replace(self, **wider, jumps=jumps)

    def with_max_abs(self, bound: float) -> "Tolerance":
        """This tolerance with one stated bound for every element."""
        stated = replace(self, max_abs=bound, noise=None, jumps=None)
        is_wider = self.max_abs is not None and bound > self.max_abs
        return replace(stated, relative_error=None) if is_wider else stated

    def for_any_item(self) -> "Tolerance":
        """This tolerance without regard to an item's place in the batch."""
        if not self.noise:
            return self
        others = {axis: noise for axis, noise in self.noise.slices.items() if axis}
        return replace(self, noise=replace(self.noise, slices=others))

    def is_within(self, other: "Tolerance", slack: float = 1) -> bool:
        """Whether this tolerance fails all that the other would at `slack` times its width."""
        other = other.times(slack)
        if other.skipped:
            return True
        if self.skipped or (self.nan and not other.nan):
            return False
        if self.size_may_vary and not other.size_may_vary:
            return False
        if self.quiet_max_abs > other.quiet_max_abs:
            return False
        if self.jumps:
            most = other.jumps
            if not most or self.jumps.share > most.share or self.jumps.size > slack * most.size:
                return False
        own = self.bounds()
        return all(own.get(name, math.inf) <= bound for name, bound in other.bounds().items())


@dataclass(frozen=True)
class NumberFormat:
    """How much a precision rounds, and how much error that excuses."""

    coarseness: int
    """Its ULP, in FP32 ULPs. For 8 bits, two of them are half a step of the largest level."""
    margin: float
    relative_error: float
    """No noise excuses an error of this share of the values themselves."""
    labels: float
    """The share of labels that may differ. In FP32, at most, and only at near ties."""

    @property
    def reach(self) -> float:
        """A bound at this precision, in times the FP32 noise."""
        return self.margin * self.coarseness


# A perturbation of two ULPs already overstates what one rounding does, and below 32 bits the order
# of additions no longer matters beside that rounding; hence the smaller margins.
FORMATS = {
    Precision.F32: NumberFormat(1, MARGIN, 0.01, 0.01),
    Precision.F16: NumberFormat(2**13, 2, 0.05, 0.01),
    Precision.BF16: NumberFormat(2**16, 2, 0.25, 0.05),
    Precision.INT8: NumberFormat(2**14, 4, 0.5, 0.1),
}
_QUANTISATION = {"cosine": 0.05, "length": 0.25}
"""A cosine cannot see a wrong scale, so the length of each item is bounded too."""
_MOST_FLIPS = 0.1
_LARGEST_KL = 0.1
# For each task: at f32, f16, bf16 and int8.
_TASKS = {
    "classification": [
        Tolerance(score=0.005, disagreement=0),
        Tolerance(score=0.05, disagreement=0),
        Tolerance(score=0.25, disagreement=0),
        Tolerance(disagreement=0.1),
    ],
    "detection": [
        Tolerance(score=1e-3, box=0.01, disagreement=0),
        Tolerance(score=0.02, box=0.05, disagreement=0.01),
        Tolerance(score=0.1, box=0.15, disagreement=0.05),
        Tolerance(score=0.25, box=0.35, disagreement=0.1),
    ],
    "embedding": [Tolerance(cosine=bound) for bound in (1e-6, 1e-3, 1e-2, 0.05)],
}


def task_tolerance(kind: str, precision: Precision) -> Tolerance:
    """The default tolerance for a kind of task at a precision."""
    return _TASKS[kind][list(Precision).index(precision)]


def for_answers(rounding: Tolerance, *, keeps_rounding: bool) -> Tolerance:
    """A task's tolerance on the user's own inputs, where what counts is how many answers change."""
    if not keeps_rounding:
        score = rounding.score if rounding.box else None  # No KL holds a detection's score.
        rounding = replace(rounding, disagreement=None, score=score)
    return replace(rounding, flips=_MOST_FLIPS, kl=_LARGEST_KL)


def tolerance_for(
    output: OutputNoise, precision: Precision, by_slice: Slices | None = None
) -> Tolerance:
    """The default tolerance of an output, for a run that should differ by rounding alone."""
    number_format = FORMATS[precision]
    if output.random:
        return Tolerance(skipped=True)
    size_may_vary = output.size_varies and precision is not Precision.F32
    if output.discrete and not (output.quantised and precision is Precision.INT8):
        near_ties = 2 * output.noise if precision is Precision.F32 else 1
        disagreement = min(near_ties, number_format.labels)
        return Tolerance(disagreement=disagreement, size_may_vary=size_may_vary)
    # Runtimes compute functions like the sigmoid to a ULP of 1, however small the result.
    noise = ElementNoise(output.floored, min(output.floored, ulp(1)), by_slice or {})
    jumps = output.jumps and Jumps(2 * output.jumps.share, 2 * output.jumps.size)
    if precision is not Precision.F32 and (seen := output.coarse_jumps or output.jumps):
        jumps = Jumps(max(seen.share, number_format.labels), 2 * seen.size)
    return Tolerance(
        max_abs=number_format.reach * noise.whole,
        relative_error=number_format.relative_error,
        noise=noise,
        jumps=jumps,
        size_may_vary=size_may_vary,
    )


def for_another_quantisation(rounding: Tolerance) -> Tolerance:
    """The tolerance between a quantised file and another file, which rounding does not explain."""
    if rounding.max_abs is None:
        return rounding
    bounds: dict[str, Any] = _QUANTISATION
    return replace(rounding, **bounds, max_abs=None, jumps=None)


def overridden(
    tolerance: Tolerance, output: str, precision: Precision, rules: Iterable[ToleranceRule]
) -> Tolerance:
    """The tolerance after the suite's rules for this output and precision. Later rules win."""
    for rule in rules:
        if rule.is_for(output, precision):
            given = rule.model_dump(include={*_STATED_BOUNDS, "nan"}, exclude_none=True)
            if _widens(tolerance, given, list(_QUANTISATION)):
                tolerance = replace(tolerance, relative_error=None)
            if rule.max_abs is not None:
                tolerance = tolerance.with_max_abs(rule.max_abs)
            tolerance = replace(tolerance, **given).times(rule.factor)
    return tolerance


def _widens(tolerance: Tolerance, given: dict[str, float], names: Sequence[str]) -> bool:
    bounds = tolerance.bounds()
    return any(given.get(name, 0) > bounds.get(name, math.inf) for name in names)
