"""Which of a model's cells is the fastest that is right, and how far behind the others are."""

import math
from statistics import median

from inferpace.estimates import estimate
from inferpace.metrics import Metric
from inferpace.results.cell import Figure
from inferpace.runner.summarising import Measurement

_CONVINCING_ROUNDS = 5
_PLAIN_LEAD = math.log(1.3)
"""With fewer rounds, only a lead beyond any scatter of turn-taking counts."""


def ranked(measurements: list[Measurement], aim: Metric | None = None) -> list[Measurement]:
    """Mark the right cell that was fastest in the turns, and those that it did not always beat."""
    if not measurements:
        return []
    speed = measurements[0].result.speed
    metric = aim or speed
    rivals = [m for m in measurements if m.result.is_right and metric.name in m.result.metrics]
    if not rivals:
        return measurements
    # A cell on an accelerator takes no turns: held to it, the others' turns would go unused.
    yardstick = max(rivals, key=lambda one: any(readings.turns for readings in one.run.rounds))
    leader = min(rivals, key=lambda one: median(one.run.log_ratios(yardstick.run, metric.name)))

    def marked(one: Measurement) -> Measurement:
        if one is leader:
            return one.changed(fastest=True)
        if not (lags := one.run.log_ratios(leader.run, metric.name)) or not one.result.ran:
            return one
        ratio = Figure(unit="ratio", **vars(estimate([math.exp(lag) for lag in lags])))
        needed = 0 if len(lags) >= _CONVINCING_ROUNDS else _PLAIN_LEAD
        looks_faster = one.result.per_item(metric) < leader.result.per_item(metric)
        is_tied = one in rivals and (looks_faster or min(lags) <= needed)
        return one.changed(tied=is_tied, to_fastest=ratio if metric is speed else None)

    return list(map(marked, measurements))
