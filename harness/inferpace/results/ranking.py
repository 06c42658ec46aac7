"""Which of a model's cells is the fastest that is right."""

import math
from dataclasses import replace

from inferpace.metrics import LATENCY
from inferpace.results.outcome import Outcome

_CONVINCING_ROUNDS = 5
_PLAIN_LEAD = math.log(1.3)
"""With fewer rounds, only a lead beyond any scatter of turn-taking counts."""


def ranked(outcomes: list[Outcome]) -> list[Outcome]:
    """Mark the lowest latency among the right cells, and those that it did not beat every time."""
    rivals = [o for o in outcomes if o.is_right and LATENCY.name in o.figures]
    if not rivals:
        return outcomes
    leader = min(rivals, key=lambda outcome: outcome.figures[LATENCY.name].value)

    def marked(outcome: Outcome) -> Outcome:
        if outcome is leader:
            return replace(outcome, fastest=True)
        lags = outcome.trial.log_ratios(leader.trial, LATENCY.name)
        needed = 0 if len(lags) >= _CONVINCING_ROUNDS else _PLAIN_LEAD
        return replace(outcome, tied=min(lags) <= needed)

    return [marked(outcome) if outcome in rivals else outcome for outcome in outcomes]
