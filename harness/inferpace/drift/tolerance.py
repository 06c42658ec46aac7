"""How far an output may be from its baseline."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from inferpace.cells import Precision
from inferpace.drift.noise import MARGIN, Jumps, OutputNoise
from inferpace.suite.checks import ToleranceRule

_BOUNDS = ("max_abs", "cosine", "length", "disagreement", "score", "box")


@dataclass(frozen=True)
class Tolerance:
    """Bounds on an output's or a task's errors of the same names. None: shown, not gated."""

    max_abs: float | None = None
    cosine: float | None = None
    length: float | None = None
    disagreement: float | None = None
    score: float | None = None
    box: float | None = None
    jumps: Jumps | None = None
    """The share of the elements that may go beyond `max_abs`, and how far."""
    nan: bool = False
    """NaN in the baseline is a right answer. Otherwise it leaves the output unchecked."""
    random: bool = False
    """Neither its values nor its sizes are judged."""

    def bounds(self) -> dict[str, float]:
        """The bounds that are set, by name."""
        return {name: bound for name in _BOUNDS if (bound := getattr(self, name)) is not None}

    def times(self, factor: float) -> "Tolerance":
        """This tolerance with each bound, and the share of jumps, multiplied by `factor`."""
        wider: dict[str, Any] = {name: factor * bound for name, bound in self.bounds().items()}
        jumps = self.jumps and replace(self.jumps, share=factor * self.jumps.share)
        return replace(self, **wider, jumps=jumps)

    def is_within(self, other: "Tolerance", slack: float = 1) -> bool:
        """Whether this tolerance fails all that the other would at `slack` times its width."""
        other = other.times(slack)
        if other.random:
            return True
        if self.random or (self.nan and not other.nan):
            return False
        if self.jumps:
            most = other.jumps
            if not most or self.jumps.share > most.share or self.jumps.size > slack * most.size:
                return False
        own = self.bounds()
        return all(own.get(name, math.inf) <= bound for name, bound in other.bounds().items())


@dataclass(frozen=True)
class _Format:
    coarseness: int
    """Its ULP, in FP32 ULPs."""
    margin: int
    largest_share: float
    """The cap on the tolerance, as a share of the output's range."""


# A perturbation of two ULPs already overstates what one rounding does, and at 16 bits the order of
# additions no longer matters beside that rounding; hence the smaller margin.
_FORMATS = {
    Precision.F32: _Format(1, MARGIN, 0.01),
    Precision.F16: _Format(2**13, 4, 0.05),
    Precision.BF16: _Format(2**16, 4, 0.25),
}
_INT8 = Tolerance(cosine=0.05, length=0.25)
"""A cosine cannot see a wrong scale, so the length of each item is bounded too."""
_LABELS_THAT_MAY_DIFFER = {Precision.F16: 0.01, Precision.BF16: 0.05, Precision.INT8: 0.1}
_NEGLIGIBLE = 1e-4
MOST_AT_TIES = 0.01
"""The share of an output's elements that rounding may tip over at FP32."""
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


def overridden(
    tolerance: Tolerance, output: str, precision: Precision, rules: Iterable[ToleranceRule]
) -> Tolerance:
    """The tolerance after the suite's rules for this output and precision. Later rules win."""
    for rule in rules:
        if rule.precision in (None, precision) and rule.output in (None, output):
            given = rule.model_dump(include={*_BOUNDS, "nan"}, exclude_none=True)
            jumps = tolerance.jumps if rule.max_abs is None else None
            tolerance = replace(tolerance, **given, jumps=jumps)
    return tolerance


def weakness(output: OutputNoise) -> str | None:
    """The reason why agreeing with this output proves little, if there is one."""
    full = _FORMATS[Precision.F32]
    if output.span == 0:
        return "is constant"
    if output.saturated:
        return "is saturated"
    if not output.discrete and _uncapped(output, full) > _cap(output, full):
        return "is so sensitive to rounding that its tolerance was capped"
    return None


def tolerance_for(output: OutputNoise, precision: Precision) -> Tolerance:
    """The default tolerance of an output at a precision, derived from its noise."""
    if output.random:
        return Tolerance(random=True)
    if precision is Precision.INT8 and (output.quantised or not output.discrete):
        return _INT8
    if output.discrete:
        return Tolerance(disagreement=_may_differ(output.noise, precision))
    number_format, seen = _FORMATS[precision], output.jumps
    return Tolerance(
        max_abs=min(_uncapped(output, number_format), _cap(output, number_format)),
        jumps=seen and Jumps(_may_differ(seen.share, precision), 2 * seen.size),
    )


def smooth_limit(output: OutputNoise) -> float:
    """A move that a smooth output never makes, even under the large perturbation."""
    # That perturbation moves it by about its tolerance.
    full = _FORMATS[Precision.F32]
    return min(MARGIN * _uncapped(output, full), _cap(output, full))


def _may_differ(near_ties: float, precision: Precision) -> float:
    return _LABELS_THAT_MAY_DIFFER.get(precision, min(2 * near_ties, MOST_AT_TIES))


def _uncapped(output: OutputNoise, number_format: _Format) -> float:
    # At 16 bits most elements lie near a step, so there a jump counts as noise.
    steady = output.steady_noise if number_format.coarseness == 1 else None
    noise = output.noise if steady is None else steady
    return number_format.margin * number_format.coarseness * max(noise, output.ulp)


def _cap(output: OutputNoise, number_format: _Format) -> float:
    # Never below a few ULPs, or no runtime could match a large constant.
    few_ulps = 4 * number_format.coarseness * output.ulp
    return max(_NEGLIGIBLE, number_format.largest_share * output.span, few_ulps)
