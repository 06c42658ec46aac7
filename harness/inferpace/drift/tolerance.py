"""How far an output may be from its baseline."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace

from inferpace.cells import Precision
from inferpace.drift.noise import MARGIN, OutputNoise
from inferpace.suite.schema import ToleranceRule


@dataclass(frozen=True)
class Tolerance:
    """Bounds on the figures of the same names in `judging.Errors`. None: shown, not gated."""

    max_abs: float | None = None
    cosine: float | None = None
    length: float | None = None
    disagreement: float | None = None

    def bounds(self) -> dict[str, float]:
        return {name: bound for name, bound in asdict(self).items() if bound is not None}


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


def tolerance_for(
    name: str, output: OutputNoise, precision: Precision, rules: Iterable[ToleranceRule]
) -> Tolerance:
    tolerance = _default(output, precision)
    for rule in rules:
        if rule.precision in (None, precision) and rule.output in (None, name):
            given = rule.model_dump(exclude={"precision", "output"}, exclude_none=True)
            tolerance = replace(tolerance, **given)
    return tolerance


def weakness(output: OutputNoise) -> str | None:
    """Why agreeing with this output proves little, if so."""
    full = _FORMATS[Precision.F32]
    if output.span == 0:
        return "is constant"
    if not output.discrete and _uncapped(output, full) > _cap(output, full):
        return "is so sensitive to rounding that its tolerance was capped"
    return None


def _default(output: OutputNoise, precision: Precision) -> Tolerance:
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
