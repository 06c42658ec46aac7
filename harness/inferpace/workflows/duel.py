"""Measuring one cell on two sides, pair of processes after pair, until the answer is known."""

import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import median
from time import monotonic

from inferpace.metrics import LATENCY, THROUGHPUT_ASYNC, Metric
from inferpace.results.outcome import Outcome
from inferpace.results.pairing import Pair, is_open
from inferpace.suite.thresholds import threshold_for
from inferpace.verdicts import FEWEST_PAIRS, Change, Verdict, judge_change
from inferpace.workers.rounds import Pace, play_round
from inferpace.workflows.matching import Match

_CAREFUL = Pace(warm_up=0.04, window=0.04, bursts=0.5, loaded_bursts=0.5)
_BRISK = Pace(warm_up=0.04, window=0.04, bursts=0.1, loaded_bursts=0.1)
_PLAIN_CHANGE = 1.3


def duel(
    match: Match, wanted: Collection[Metric], tests: int, on_round: Callable[[int], object]
) -> Pair:
    """`tests` is the number of verdicts in the whole report."""
    deadline = monotonic() + match.budget
    gated = [metric for metric in wanted if metric.gate]
    changes: dict[str, Change] = {}
    pairs = 0
    with tempfile.TemporaryDirectory() as cache:
        while wanted and (not pairs or monotonic() < deadline):
            play_round(match.trials, wanted, _pace(wanted, changes), Path(cache))
            on_round(pairs := pairs + 1)
            changes = _changes(match, gated, tests)
            wanted = _still_wanted(gated, changes, pairs)
    base, head = (Outcome.of(trial) if trial else None for trial in (match.base, match.head))
    return Pair(match.cell, base, head, changes, match.notes)


def _pace(wanted: Collection[Metric], changes: dict[str, Change]) -> Pace:
    """A plain change needs as many pairs as a slight one, but far fewer turns in each."""
    ratios = [
        changes[m.name].ratio for m in wanted if m.name in changes and m.gate and m.gate.decisive
    ]
    plain = ratios and all(max(ratio, 1 / ratio) > _PLAIN_CHANGE for ratio in ratios)
    return _BRISK if plain else _CAREFUL


def _changes(match: Match, gated: list[Metric], tests: int) -> dict[str, Change]:
    base, head = match.base, match.head
    if not base or not head or base.failure or head.failure:
        return {}
    return {
        metric.name: judge_change(
            ratios,
            threshold_for(metric, median(base.samples(metric.name)), match.thresholds),
            tests,
        )
        for metric in gated
        if (ratios := head.log_ratios(base, metric.name))
    }


def _still_wanted(gated: list[Metric], changes: dict[str, Change], pairs: int) -> list[Metric]:
    """What the next round must measure. A verdict, once reached, gets no more samples."""
    unsure = {m: c for m in gated if (c := changes.get(m.name)) and c.verdict is Verdict.UNSURE}
    if any(change.verdict is Verdict.WORSE for change in changes.values()):
        return []
    if (latency := unsure.get(LATENCY)) and latency.ratio > _PLAIN_CHANGE:
        # This will fail the cell, and a slow model needs the whole budget to show it.
        return [metric for metric in unsure if metric is not THROUGHPUT_ASYNC]
    worth_it = any(is_open(m.name, change) or change.looks_better for m, change in unsure.items())
    return list(unsure) if pairs < FEWEST_PAIRS or worth_it else []
