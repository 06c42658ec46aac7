"""An outcome in asv's terms. Both drivers hand asv exactly this."""

import math
from typing import TypedDict

from inferpace.errors import Status
from inferpace.metrics import BROKEN, Metric
from inferpace.results.outcome import Outcome

SKIPPED = math.nan
FAILED = None


class Sampled(TypedDict):
    samples: list[float]
    number: int


AsvValue = Sampled | float | None


def asv_value(outcome: Outcome, metric: Metric) -> AsvValue:
    known = outcome.status is Status.KNOWN
    if metric is BROKEN:
        return 0.0 if outcome.is_right or known else 1.0
    if metric.name not in outcome.figures:
        # asv lets a result pass that turns into a skip, but not one that turns into a failure.
        return SKIPPED if outcome.ran or known else FAILED
    drift = outcome.trial.drift
    if drift and (figure := drift.figures.get(metric.name)):
        # asv has no absolute floor and would fail 1e-7 → 2e-7. It respects an error bar.
        samples = [max(0.0, figure.value - figure.harmless), figure.value + figure.harmless]
        return Sampled(samples=[samples[0], figure.value, samples[1]], number=1)
    return Sampled(samples=list(outcome.figures[metric.name].samples), number=1)
