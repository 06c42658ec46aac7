"""A cell's result in asv's terms. Both drivers hand asv exactly this."""

import math
from typing import TypedDict

import numpy as np

from inferpace.errors import InputError, Status
from inferpace.metrics import BROKEN, Metric
from inferpace.results.cell import CellResult
from inferpace.verdicts import Change, Verdict
from inferpace.worker.workloads import measurable

SKIPPED = math.nan
FAILED = None
_SAMPLES_IN_A_BAND = 9
"""Of fewer, asv widens the interval beyond the outermost."""


class Sampled(TypedDict):
    """A value that asv takes as a set of samples."""

    samples: list[float]
    number: int


AsvValue = Sampled | float | None


def asv_value(cell: CellResult, metric: Metric) -> AsvValue:
    """A cell's figure as asv takes it: samples, a flag, a skip or a failure."""
    known = cell.status is Status.KNOWN
    if metric is BROKEN:
        return 0.0 if cell.is_right or known else 1.0
    level = cell.history.levels.get(metric.name) if cell.history else None
    if level and level.value != cell.value(metric):
        return _band(level.low, level.value, level.high)
    if not (figure := cell.metrics.get(metric.name)):
        # asv lets a result pass that turns into a skip, but not one that turns into a failure.
        return SKIPPED if cell.ran or known else FAILED
    if figure.tolerance is not None:
        return within(figure.value, figure.tolerance)
    return Sampled(samples=list(figure.samples or [figure.value]), number=1)


def within(value: float, tolerance: float) -> Sampled:
    """An error with an error bar, which asv respects. Without, it would fail 1e-7 → 2e-7."""
    return Sampled(samples=[max(0.0, value - tolerance), value, value + tolerance], number=1)


def judged_value(result: CellResult, metric: Metric) -> AsvValue:
    """As `asv_value`. Raises InputError for drift that was not judged, lest asv pass it."""
    if metric.is_drift and result.status is Status.UNCHECKED:
        if not result.baseline:
            raise InputError(
                f"{result.model} has no baseline. Run `inferpace baseline pin` and commit."
            )
        raise InputError(f"{result.cell}: {result.reason}")
    if metric.is_decisive and result.generation and not measurable([metric], [result.workload]):
        raise InputError(
            f"{result.model} generates, and so has no {metric.name}. Run `inferpace baseline pin` "
            "and commit, and asv will time its tokens."
        )
    return asv_value(result, metric)


def compared_values(base: float, change: Change | None) -> tuple[Sampled, Sampled]:
    """Samples of two sides, in which asv finds a significant change just where we found one.

    The base is the yardstick, so all the doubt lies with the head.
    """
    if not change:
        return _band(base, base, base), _band(base, base, base)
    low, high = change.low or change.ratio, change.high or change.ratio
    if change.verdict not in (Verdict.WORSE, Verdict.BETTER):
        low, high = min(low, 1 / (1 + change.threshold)), max(high, 1 + change.threshold)
    return _band(base, base, base), _band(base * low, base * change.ratio, base * high)


def _band(low: float, value: float, high: float) -> Sampled:
    """Samples from which asv makes this value and this interval. It takes no interval as such."""
    steps = np.interp(np.linspace(-1, 1, _SAMPLES_IN_A_BAND), [-1, 0, 1], [low, value, high])
    return Sampled(samples=steps.tolist(), number=1)
