"""Which of a model's cells is the fastest that is right."""

import math
from dataclasses import replace
from statistics import median

from inferpace.metrics import LATENCY, Metric
from inferpace.results.cell import Outcome

_CONVINCING_ROUNDS = 5
_PLAIN_LEAD = math.log(1.3)
"""With fewer rounds, only a lead beyond any scatter of turn-taking counts."""


def ranked(outcomes: list[Outcome], metric: Metric = LATENCY) -> list[Outcome]:
    """Mark the right cell that was fastest in the turns, and those that it did not always beat."""
    rivals = [o for o in outcomes if o.is_right and metric.name in o.figures]
    if not rivals:
        return outcomes
    # A cell on an accelerator takes no turns: held to it, the others' turns would go unused.
    yardstick = max(rivals, key=lambda o: any(readings.turns for readings in o.trial.rounds)).trial
    leader = min(rivals, key=lambda o: median(o.trial.log_ratios(yardstick, metric.name)))

    def marked(outcome: Outcome) -> Outcome:
        if outcome is leader:
            return replace(outcome, fastest=True)
        lags = outcome.trial.log_ratios(leader.trial, metric.name)
        needed = 0 if len(lags) >= _CONVINCING_ROUNDS else _PLAIN_LEAD
        looks_faster = outcome.an_item(metric) < leader.an_item(metric)
        return replace(outcome, tied=looks_faster or min(lags) <= needed)

    return [marked(outcome) if outcome in rivals else outcome for outcome in outcomes]
