"""From raw samples to figures: pure functions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist, fmean, median, stdev
from typing import NamedTuple

import numpy as np

from inferpace import metrics
from inferpace.tensors import Array

# With fewer calls than these, a percentile would rest on the slowest one or two.
_TAILS = {
    metrics.LATENCY_P90: (90, 64),
    metrics.LATENCY_P95: (95, 130),
    metrics.LATENCY_P99: (99, 662),
}
COVERAGE = 0.9
_DRAWS = 400_000
_FEWEST_DRAWS = 4000


@dataclass(frozen=True)
class Estimate:
    """A figure, with its 90% interval if there are samples enough for one."""

    value: float
    low: float | None = None
    high: float | None = None
    samples: tuple[float, ...] = ()
    """One value for each process."""

    @property
    def interval(self) -> tuple[float, float]:
        """The two ends of its interval or, without one, its value twice."""
        low, high = (self.value if end is None else end for end in (self.low, self.high))
        return low, high


class Turn(NamedTuple):
    """A metric's value in one turn, and the number of calls behind it."""

    value: float
    calls: float


def estimate(samples: Sequence[float]) -> Estimate:
    """The median, with a 90% interval that assumes no distribution. That takes 5 samples."""
    ordered, count = sorted(samples), len(samples)
    outside, rank = 0.0, 0
    while (outside := outside + 2 * math.comb(count, rank) / 2**count) <= 1 - COVERAGE:
        rank += 1
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (None, None)
    return Estimate(median(ordered), low, high, tuple(samples))


def two_digits(value: float) -> float:
    """The value to two significant digits."""
    return float(f"{value:.2g}")


def tally(values: Iterable[float]) -> dict[float, int]:
    """The mean and the size of each group of values that agree to two significant digits."""
    sums: defaultdict[float, float] = defaultdict(float)
    counts: Counter[float] = Counter()
    for value in values:
        sums[group := two_digits(value)] += value
        counts[group] += 1
    return {sums[group] / count: count for group, count in counts.items()}


def mean_interval(
    counts: Mapping[float, float], least: float, most: float, coverage: float = COVERAGE
) -> tuple[float, float]:
    """The interval of the mean of items that lie from `least` to `most`, from their tally.

    It is a Bayesian bootstrap with one more item at the worst end (Gaffke's bound), so it allows
    for what a few items have not shown. For a share it is the exact interval of Clopper-Pearson.
    """
    seen = sorted((value, count) for value, count in counts.items() if count)
    random, draws = np.random.default_rng(0), max(_FEWEST_DRAWS, _DRAWS // (len(seen) + 1))
    unseen = random.standard_exponential(draws)
    weights, sums = unseen.copy(), np.zeros(draws)
    for value, count in seen:
        weight = random.standard_gamma(count, draws)
        weights += weight
        sums += value * weight
    low = np.quantile((sums + least * unseen) / weights, (1 - coverage) / 2)
    high = np.quantile((sums + most * unseen) / weights, (1 + coverage) / 2)
    return max(least, float(low)), min(most, float(high))


@cache
def share_of(count: int, total: int) -> Estimate:
    """The share that so many items are of all, with its 90% interval."""
    return Estimate(count / (total or 1), *mean_interval({1: count, 0: total - count}, 0, 1))


def mean_of_groups(groups: Sequence[Array]) -> Estimate:
    """The mean of values that are not negative, and not independent within a group.

    Its interval rests on how the groups differ, and is a ratio, since such means are skewed.
    """
    mean, error = _mean_and_error(groups)
    if error is None:
        return Estimate(mean)
    factor = math.exp(_student(len(groups) - 1) * error / mean) if mean else 1
    return Estimate(mean, mean / factor, mean * factor)


def share_of_groups(groups: Sequence[Array]) -> Estimate:
    """The share of true values, which are not independent within a group.

    Its interval is that of as many independent items as the groups are worth (Korn and Graubard).
    """
    share, error = _mean_and_error(groups)
    if error is None:
        return Estimate(share)
    worth = float(sum(map(len, groups)))
    if error:
        allowance = (NormalDist().inv_cdf((1 + COVERAGE) / 2) / _student(len(groups) - 1)) ** 2
        worth = min(worth, allowance * share * (1 - share) / error**2)
    return Estimate(share, *mean_interval({1: share * worth, 0: (1 - share) * worth}, 0, 1))


def _mean_and_error(groups: Sequence[Array]) -> tuple[float, float | None]:
    """The mean of groups of one size, and its standard error if there are several."""
    means = [float(group.mean()) for group in groups]
    return fmean(means), stdev(means) / math.sqrt(len(means)) if len(means) > 1 else None


@cache
def _student(freedom: int) -> float:
    """How many standard errors an interval reaches to either side."""
    draws = np.random.default_rng(0).standard_t(freedom, _DRAWS)
    return float(np.quantile(np.abs(draws), COVERAGE))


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
