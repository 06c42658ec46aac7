"""Which of a model's cells is the fastest that is right."""

import math
from statistics import median

from inferpace.metrics import LATENCY, Metric
from inferpace.runner.summarising import Measurement

_CONVINCING_ROUNDS = 5
_PLAIN_LEAD = math.log(1.3)
"""With fewer rounds, only a lead beyond any scatter of turn-taking counts."""


def ranked(measurements: list[Measurement], metric: Metric = LATENCY) -> list[Measurement]:
    """Mark the right cell that was fastest in the turns, and those that it did not always beat."""
    rivals = [m for m in measurements if m.result.is_right and metric.name in m.result.metrics]
    if not rivals:
        return measurements
    # A cell on an accelerator takes no turns: held to it, the others' turns would go unused.
    yardstick = max(rivals, key=lambda one: any(readings.turns for readings in one.run.rounds))
    leader = min(rivals, key=lambda one: median(one.run.log_ratios(yardstick.run, metric.name)))

    def marked(one: Measurement) -> Measurement:
        if one is leader:
            return one.changed(fastest=True)
        lags = one.run.log_ratios(leader.run, metric.name)
        needed = 0 if len(lags) >= _CONVINCING_ROUNDS else _PLAIN_LEAD
        looks_faster = one.result.per_item(metric) < leader.result.per_item(metric)
        return one.changed(tied=looks_faster or min(lags) <= needed)

    return [marked(one) if one in rivals else one for one in measurements]
