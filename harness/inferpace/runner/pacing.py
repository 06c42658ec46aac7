"""How a comparison spends its time: for how long, at what pace, and on which metrics."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from inferpace.metrics import LATENCY, THROUGHPUT_ASYNC, THROUGHPUT_SYNC, Metric
from inferpace.results.comparison import is_open
from inferpace.runner.rounds import Pace
from inferpace.verdicts import FEWEST_PAIRS, Change, Verdict

DEFAULT_BUDGET = 120
_LONGEST_BUDGET = 900
_CALLS_IN_A_BUDGET = 1500
_PAIRS_IN_A_BUDGET = 20
_DWARFS_READING_LIBRARIES = 200

BRISK = Pace(warm_up=0.04, window=0.04, turns=0.1, loaded_turns=0.1, waves=2)
_STEADY = replace(BRISK, turns=0.25, loaded_turns=0.25, calls=10, waves=6)
_CAREFUL = replace(BRISK, turns=0.5, loaded_turns=0.5, calls=20, waves=12)
_PATIENT = replace(_CAREFUL, turns=2, calls=32)
"""So that stalls which are rare fall into most pairs."""
_PLAIN_CHANGE = 1.15
_FEWEST_IF_PLAIN = 3


def default_budget(call: float) -> float:
    """The seconds for comparing a cell whose calls take so long."""
    return _within_limits(_CALLS_IN_A_BUDGET * call)


def needs_cold_start(
    change: Change, log_ratios: Sequence[float], pair: float, budget: float | None
) -> bool:
    """Whether a slow compile is worth repeating for a metric that only a cold start gives.

    One pair of cold starts takes `pair` seconds. They have a budget of their own.
    """
    if change.pairs == 1 and pair < _DWARFS_READING_LIBRARIES:
        return True  # The side that started first may have read the runtime from disk for both.
    if max(log_ratios) > math.log1p(change.threshold) and change.pairs < _FEWEST_IF_PLAIN:
        return True  # Or one unlucky start would decide.
    if change.pairs * pair >= (budget or _within_limits(_PAIRS_IN_A_BUDGET * pair)):
        return False
    has_moved = max(map(abs, log_ratios)) >= math.log1p(change.threshold / 2)
    return (has_moved and change.pairs < FEWEST_PAIRS) or change.looks_worse or change.looks_better


def pace_for(wanted: Collection[Metric], changes: Mapping[Metric, Change], pairs: int) -> Pace:
    """The pace of the next round.

    A plain change needs as many pairs as a slight one, but far fewer turns in each.
    """
    if pairs >= 2 * FEWEST_PAIRS and THROUGHPUT_SYNC in wanted and LATENCY not in wanted:
        return _PATIENT
    ratios = [change.ratio for metric, change in changes.items() if metric.is_decisive]
    if ratios and all(max(ratio, 1 / ratio) > _PLAIN_CHANGE for ratio in ratios):
        return BRISK
    # One long pair comes before any verdict, since a stall may only come late in a process.
    return _STEADY if pairs < FEWEST_PAIRS - 1 else _CAREFUL


def still_wanted(changes: Mapping[Metric, Change], pairs: int, *, is_gate: bool) -> list[Metric]:
    """What the next round must measure. A verdict, once reached, gets no more samples."""
    unsure = {
        metric: change
        for metric, change in changes.items()
        if change.verdict is Verdict.UNSURE
        if is_gate or change.pairs < FEWEST_PAIRS or not change.is_near_one
    }
    if any(change.verdict is Verdict.WORSE for change in changes.values()):
        # A gate has its answer, whereas a history needs the step confirmed in each series.
        return [] if is_gate else [m for m, change in unsure.items() if change.looks_worse]
    if is_gate and LATENCY in unsure and _is_about_to_fail(unsure[LATENCY]):
        return [metric for metric in unsure if metric is not THROUGHPUT_ASYNC]
    worth_it = any(is_open(m.name, change) or change.looks_better for m, change in unsure.items())
    return list(unsure) if pairs < FEWEST_PAIRS or worth_it else []


def _is_about_to_fail(latency: Change) -> bool:
    """Whether latency is close to `worse`. Showing that then comes before the dearest metric."""
    fewest = _FEWEST_IF_PLAIN if latency.ratio > _PLAIN_CHANGE else FEWEST_PAIRS
    return latency.looks_worse and latency.pairs >= fewest


def _within_limits(seconds: float) -> float:
    return min(max(DEFAULT_BUDGET, seconds), _LONGEST_BUDGET)
