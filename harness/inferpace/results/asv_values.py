"""A cell's result in asv's terms. Both drivers hand asv exactly this."""

import math
from typing import TypedDict

from inferpace.errors import Status
from inferpace.metrics import BROKEN, Metric
from inferpace.results.cell import CellResult

SKIPPED = math.nan
FAILED = None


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
    if not (figure := cell.metrics.get(metric.name)):
        # asv lets a result pass that turns into a skip, but not one that turns into a failure.
        return SKIPPED if cell.ran or known else FAILED
    if figure.tolerance is not None:
        # asv has no absolute floor and would fail 1e-7 → 2e-7. It respects an error bar.
        low, high = max(0.0, figure.value - figure.tolerance), figure.value + figure.tolerance
        return Sampled(samples=[low, figure.value, high], number=1)
    return Sampled(samples=list(figure.samples or [figure.value]), number=1)
