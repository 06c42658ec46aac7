"""Whether a figure changed, from one log ratio for each pair of processes: pure functions.

Only the side on which a ratio falls is used, never its size, so no outlier can decide a verdict
and nothing is assumed about the shape of the noise.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import fmean

from inferpace import units
from inferpace.estimates import estimate
from inferpace.metrics import Metric

FALSE_ALARMS = 0.01
"""The chance that a report on equal sides says `worse` or `better` anywhere, at most."""
FEWEST_PAIRS = 6
_LARGEST_PULL = math.log(1.5)
"""So that one pause of the whole machine is outweighed within some pairs."""

# A gambler bets a share of their wealth that each ratio will fall above a line. If that is a fair
# coin, the wealth reaches W at any time with a chance of at most 1/W (Ville's inequality), so
# looking after every pair costs nothing. Bold stakes find a plain change soon, timid ones survive
# outliers; the wealth is split among them with these weights.
_STAKES = {0.98: 0.4, 0.8: 0.25, 0.6: 0.2, 0.35: 0.15}


class Verdict(StrEnum):
    """The answer of a comparison: how the head stands to the base in one metric."""

    WORSE = "worse"
    BETTER = "better"
    SAME = "same"
    UNSURE = "unsure"


@dataclass(frozen=True)
class Change:
    """Head ÷ base, with its 90% interval once there are pairs enough for one.

    For accuracy, the interval and the threshold are of the `difference`, and the pairs are items.
    """

    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict
    threshold: float
    pairs: int
    difference: float | None = None
    """Head - base, for accuracy alone."""

    def __str__(self) -> str:
        """Its size and interval, as in `+5.0% [+4.1%, +5.8%]` or `-1.5 points [-2.6, -0.40]`."""
        if self.difference is None:
            return units.percent(self.ratio) + units.interval(self.low, self.high)
        ends = ", ".join(units.points(end or 0) for end in (self.low, self.high))
        return f"{units.points(self.difference)} points [{ends}]"

    def in_words(self, metric: Metric) -> str:
        """Its size and interval for a reader, as in `12% slower [10%, 14%]`."""
        if metric.unit not in ("seconds", "bytes"):
            return str(self)
        return units.change(metric.unit, self.ratio, self.low, self.high)

    def require_ratios(self) -> None:
        """Raise ValueError if a stored change is damaged."""
        ends = (self.ratio, self.low, self.high) if self.difference is None else ()
        if any(end is not None and end <= 0 for end in ends):
            raise ValueError("a change is no ratio")

    @property
    def is_near_one(self) -> bool:
        """Whether the ratio moved by less than half the threshold, whatever the verdict."""
        return max(self.ratio, 1 / self.ratio) < 1 + self.threshold / 2

    @property
    def looks_better(self) -> bool:
        """Whether the ratio fell by more than the threshold, whatever the verdict."""
        return self.ratio < 1 / (1 + self.threshold)

    @property
    def looks_worse(self) -> bool:
        """Whether it got worse by more than the threshold, whatever the verdict."""
        if self.difference is not None:
            return self.difference < -self.threshold
        return self.ratio > 1 + self.threshold


def count_tests(metrics: Iterable[Metric]) -> int:
    """How many tests these metrics' verdicts take. That of a mean takes two."""
    return sum(2 if metric.is_mean else 1 for metric in metrics if metric.gate)


def judge_change(log_ratios: Sequence[float], threshold: float, tests: int) -> Change:
    """The change that log ratios show, with its verdict.

    `tests` is the number of tests in the whole report, which share FALSE_ALARMS.
    """
    typical = estimate(log_ratios)
    low, high = typical.low, typical.high
    limit, line = math.log1p(threshold), math.log1p(threshold / 2)
    needed = 2 * tests / FALSE_ALARMS  # Each test can err in two directions.
    count = len(log_ratios)
    if count < FEWEST_PAIRS or low is None or high is None:
        verdict = Verdict.UNSURE
    elif -limit <= low and high <= limit:
        verdict = Verdict.SAME
    elif _wealth(sum(ratio > line for ratio in log_ratios), count) >= math.log(needed):
        verdict = Verdict.WORSE
    elif _wealth(sum(ratio < -line for ratio in log_ratios), count) >= math.log(needed):
        verdict = Verdict.BETTER
    else:
        verdict = Verdict.UNSURE
    return Change(
        math.exp(typical.value),
        None if low is None else math.exp(low),
        None if high is None else math.exp(high),
        verdict,
        threshold,
        count,
    )


def judge_mean_change(
    typical: Sequence[float], whole: Sequence[float], threshold: float, tests: int
) -> Change:
    """The change of a mean time, from the log ratios of the typical turn and of all the calls.

    The typical turn drops the machine's stalls, and so gives a verdict soon. It drops a model's
    stalls too, so its verdict stands only if all the calls together do not speak against it.
    """
    steady, counted = (judge_change(ratios, threshold, tests) for ratios in (typical, whole))
    if counted.verdict in (Verdict.WORSE, Verdict.BETTER):
        return counted
    limit, line = math.log1p(threshold), math.log1p(threshold / 2)
    # Stalls that are too rare to fall into most pairs show in a mean, and in no median.
    mean = fmean(min(max(ratio, -_LARGEST_PULL), _LARGEST_PULL) for ratio in whole)
    has_fallen = counted.looks_better and (counted.high or 0) < 1
    stands = {
        Verdict.SAME: mean <= limit and not (counted.looks_worse or has_fallen),
        Verdict.WORSE: mean > line,
        Verdict.BETTER: mean < -line,
        Verdict.UNSURE: mean <= limit and not counted.looks_worse,
    }
    if stands[steady.verdict]:
        return steady
    if mean > limit and not counted.looks_worse:
        ratio = math.exp(mean)
        counted = replace(counted, ratio=ratio, high=counted.high and max(counted.high, ratio))
    return replace(counted, verdict=Verdict.UNSURE)


def _wealth(wins: int, bets: int) -> float:
    """The logarithm of the gambler's wealth after these bets, starting from a wealth of 1."""
    parts = [
        math.log(weight) + wins * math.log1p(stake) + (bets - wins) * math.log1p(-stake)
        for stake, weight in _STAKES.items()
    ]
    return max(parts) + math.log(sum(math.exp(part - max(parts)) for part in parts))
