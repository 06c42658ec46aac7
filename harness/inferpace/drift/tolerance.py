"""How far an output may be from its baseline."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from inferpace.cells import Precision
from inferpace.drift.noise import MARGIN, OutputNoise
from inferpace.suite.checks import ToleranceRule


@dataclass(frozen=True)
class Tolerance:
    """Bounds on an output's or a task's errors of the same names. None: shown, not gated."""

    max_abs: float | None = None
    cosine: float | None = None
    length: float | None = None
    disagreement: float | None = None
    score: float | None = None
    box: float | None = None

    def bounds(self) -> dict[str, float]:
        return {name: bound for name, bound in asdict(self).items() if bound is not None}

    def times(self, factor: float) -> "Tolerance":
        return Tolerance(**{name: factor * bound for name, bound in self.bounds().items()})


@dataclass(frozen=True)
class _Format:
    coarseness: int
    """Its unit in the last place, in FP32's."""
    margin: int
    largest_share: float
    """The cap on the tolerance, as a share of the output's range."""


# The nudge of two units already overstates what one rounding does, and at 16 bits the order of
# additions no longer matters beside that rounding; hence the smaller margin.
_FORMATS = {
    Precision.F32: _Format(1, MARGIN, 0.01),
    Precision.F16: _Format(2**13, 4, 0.05),
    Precision.BF16: _Format(2**16, 4, 0.25),
}
_INT8 = Tolerance(cosine=0.05, length=0.25)
"""A cosine cannot see a wrong scale, so the length of each item is held too."""
_LABELS_THAT_MAY_DIFFER = {Precision.F16: 0.01, Precision.BF16: 0.05, Precision.INT8: 0.1}
_NEGLIGIBLE = 1e-4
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
    return _TASKS[kind][list(Precision).index(precision)]


def overridden(
    tolerance: Tolerance, output: str, precision: Precision, rules: Iterable[ToleranceRule]
) -> Tolerance:
    for rule in rules:
        if rule.precision in (None, precision) and rule.output in (None, output):
            given = rule.model_dump(include=set(asdict(tolerance)), exclude_none=True)
            tolerance = replace(tolerance, **given)
    return tolerance


def weakness(output: OutputNoise) -> str | None:
    """Why agreeing with this output proves little, if so."""
    full = _FORMATS[Precision.F32]
    if output.span == 0:
        return "is constant"
    if output.saturated:
        return "is saturated"
    if not output.discrete and _uncapped(output, full) > _cap(output, full):
        return "is so sensitive to rounding that its tolerance was capped"
    return None


def tolerance_for(output: OutputNoise, precision: Precision) -> Tolerance:
    if precision is Precision.INT8 and (output.quantised or not output.discrete):
        return _INT8
    if output.discrete:
        near_ties = min(2 * output.noise, 0.01)
        return Tolerance(disagreement=_LABELS_THAT_MAY_DIFFER.get(precision, near_ties))
    number_format = _FORMATS[precision]
    return Tolerance(max_abs=min(_uncapped(output, number_format), _cap(output, number_format)))


def _uncapped(output: OutputNoise, number_format: _Format) -> float:
    return number_format.margin * number_format.coarseness * max(output.noise, output.unit)


def _cap(output: OutputNoise, number_format: _Format) -> float:
    # Never below a few units, or no runtime could match a large constant.
    few_units = 4 * number_format.coarseness * output.unit
    return max(_NEGLIGIBLE, number_format.largest_share * output.span, few_units)
