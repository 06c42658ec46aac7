"""How far an output may be from its baseline."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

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
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class _Reduced:
    share_of_peak: float | None
    cosine: float
    disagreement: float


_REDUCED = {
    Precision.F16: _Reduced(share_of_peak=0.02, cosine=1e-3, disagreement=0.01),
    Precision.BF16: _Reduced(share_of_peak=0.16, cosine=1e-2, disagreement=0.05),
    Precision.INT8: _Reduced(share_of_peak=None, cosine=5e-2, disagreement=0.1),
}
_INT8_LENGTH = 0.25
"""A cosine cannot see a wrong scale, the commonest fault of a quantised model."""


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
    if output.span == 0:
        return "is constant"
    if not output.discrete and _uncapped(output) > _cap(output):
        return "is so sensitive to rounding that its tolerance was capped"
    return None


def _default(output: OutputNoise, precision: Precision) -> Tolerance:
    reduced = _REDUCED.get(precision)
    if output.discrete:
        if not reduced:
            return Tolerance(disagreement=min(2 * output.noise, 0.01))
        if precision is not Precision.INT8 or not output.quantised:
            return Tolerance(disagreement=reduced.disagreement)
    full = min(_uncapped(output), _cap(output))
    if not reduced:
        return Tolerance(max_abs=full)
    if reduced.share_of_peak is None:
        return Tolerance(cosine=reduced.cosine, length=_INT8_LENGTH)
    return Tolerance(max(full, reduced.share_of_peak * output.peak), reduced.cosine)


def _uncapped(output: OutputNoise) -> float:
    return MARGIN * max(output.noise, output.unit)


def _cap(output: OutputNoise) -> float:
    # Never below a few units, or no runtime could match a large constant.
    return max(1e-4, 0.01 * output.span, 4 * output.unit)
