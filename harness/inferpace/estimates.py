"""From raw samples to figures: pure functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from inferpace import metrics

# With fewer calls than these, a percentile would rest on the slowest one or two.
_TAILS = {
    metrics.LATENCY_P90: (90, 64),
    metrics.LATENCY_P95: (95, 130),
    metrics.LATENCY_P99: (99, 662),
}
_COVERAGE = 0.9


@dataclass(frozen=True)
class Estimate:
    """A figure, with its 90% interval if there are samples enough for one."""

    value: float
    low: float | None = None
    high: float | None = None
    samples: tuple[float, ...] = ()
    """One value for each process."""


class Turn(NamedTuple):
    """A metric's value in one turn, and the number of calls behind it."""

    value: float
    calls: float


def estimate(samples: Sequence[float]) -> Estimate:
    """The median, with a 90% interval that assumes no distribution. That takes 5 samples."""
    ordered, count = sorted(samples), len(samples)
    outside, rank = 0.0, 0
    while (outside := outside + 2 * math.comb(count, rank) / 2**count) <= 1 - _COVERAGE:
        rank += 1
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (None, None)
    return Estimate(median(ordered), low, high, tuple(samples))


def tails(calls: Sequence[float]) -> dict[str, Estimate]:
    """The latency percentiles for which there are calls enough, by metric name."""
    return {
        metric.name: Estimate(float(np.percentile(calls, percent)))
        for metric, (percent, fewest) in _TAILS.items()
        if len(calls) >= fewest
    }


def log_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """The typical log ratio of values taken in turns."""
    return median(math.log(a / b) for a, b in zip(numerators, denominators, strict=True))


def of_typical_turn(ours: Sequence[Turn], theirs: Sequence[Turn]) -> float:
    """The typical log ratio of two processes' turns."""
    return log_ratio([turn.value for turn in ours], [turn.value for turn in theirs])


def of_all_calls(ours: Sequence[Turn], theirs: Sequence[Turn]) -> float:
    """The log ratio of two processes' mean times, over all the calls of all their turns."""
    first, second = (fmean(*zip(*turns, strict=True)) for turns in (ours, theirs))
    return math.log(first / second)
