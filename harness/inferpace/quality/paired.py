"""Whether one run is worse than another on the same labelled items: pure functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist

import numpy as np

from inferpace import units
from inferpace.estimates import COVERAGE, mean_interval, tally
from inferpace.quality.scores import Scores
from inferpace.tensors import Array
from inferpace.verdicts import FALSE_ALARMS, Change, Verdict

_MOST_NAMED = 1000
_ROUNDING = 1e-3
"""An item's score may move so far, and this share of the items may lie at a near tie."""
_LARGEST_FACTOR = 10**4
_CLOSE_ENOUGH = 1.05

_Interval = Callable[[float, float], tuple[float, float]]
"""The interval of the difference at a coverage, if there were so many times these items."""


@dataclass(frozen=True)
class PairedScores:
    """Two runs on the same items. Scores and differences are shares from 0 to 1."""

    base: float
    head: float
    low: float
    high: float
    """The 90% interval of head - base."""
    verdict: Verdict
    max_drop: float
    items: int
    changed: int
    """How many items have another answer, whether or not that changes their score."""
    lost: int
    gained: int
    lost_items: tuple[str, ...]
    gained_items: tuple[str, ...]
    """The names of the first thousand."""
    items_needed: int | None = None
    """If it is unsure, about how many such items would settle it."""
    is_blind: bool = False
    """The base scores so low that no head could be shown to be worse."""
    is_rounding: bool = False
    """It is `same` because the two runs' outputs differ by rounding alone, not by its interval."""

    @property
    def difference(self) -> float:
        """The head's score less the base's."""
        return self.head - self.base

    @property
    def change(self) -> Change:
        """The difference and its verdict, as one of a comparison's changes."""
        ratio = self.head / self.base if self.base else 1
        bounds = self.low, self.high
        return Change(ratio, *bounds, self.verdict, self.max_drop, self.items, self.difference)

    @property
    def advice(self) -> str:
        """What would turn `unsure` into a verdict."""
        if self.is_blind:
            return explain_guessing(self.base)
        if self.items_needed:
            return f"about {self.items_needed:,} items would settle it"
        return "the drop is so near `max_drop` that more items would hardly settle it"

    def given_rounding(self) -> "PairedScores":
        """The verdict if the outputs differ by rounding alone, as unseen items would too."""
        are_near_ties = self.changed <= max(1, _ROUNDING * self.items)
        if self.verdict is Verdict.UNSURE and are_near_ties and self.difference >= -self.max_drop:
            return replace(self, verdict=Verdict.SAME, items_needed=None, is_rounding=True)
        return self

    def against_original(self, measure: str) -> str:
        """The verdict on a lower precision in words, with advice if it is unsure."""
        states = {Verdict.SAME: "holds", Verdict.WORSE: "is worse", Verdict.UNSURE: "is unsure"}
        words = f"its {measure} {states[self.verdict]} against its original: {self}"
        return f"{words}; {self.advice}" if self.verdict is Verdict.UNSURE else words

    def __str__(self) -> str:
        words = (
            f"{units.share(self.base)} → {units.share(self.head)} on {self.items:,} items, "
            f"{self.change} where {100 * self.max_drop:.3g} may be lost; "
            f"{self.lost} got worse and {self.gained} better"
        )
        return f"{words}, and the outputs differ by rounding alone" if self.is_rounding else words


def pair_scores(
    base: Scores, head: Scores, max_drop: float, chance: float, name: Callable[[int], str]
) -> PairedScores:
    """The paired difference and its verdict. `name` gives an item's name from its number."""
    moves = head.by_item.astype(np.float64) - base.by_item
    if base.without_each_group is None or head.without_each_group is None:
        interval: _Interval = partial(interval_of_mean, tally(moves.tolist()))
    else:
        left_out = head.without_each_group - base.without_each_group
        interval = partial(
            _by_jackknife, head.value - base.value, left_out, base.value / len(moves)
        )
    is_blind = is_guessing(base.value, chance, max_drop)
    verdict = Verdict.UNSURE if is_blind else verdict_on(interval, max_drop)
    factor = None if is_blind or verdict is not Verdict.UNSURE else _factor(interval, max_drop)
    lost, gained = np.flatnonzero(moves < -_ROUNDING), np.flatnonzero(moves > _ROUNDING)
    return PairedScores(
        base.value,
        head.value,
        *interval(COVERAGE, 1),
        verdict,
        max_drop,
        items=len(moves),
        changed=int(np.count_nonzero(np.abs(head.answers - base.answers) > _ROUNDING)),
        lost=len(lost),
        gained=len(gained),
        lost_items=tuple(map(name, lost[:_MOST_NAMED].tolist())),
        gained_items=tuple(map(name, gained[:_MOST_NAMED].tolist())),
        items_needed=_rounded_up(factor * len(moves)) if factor else None,
        is_blind=is_blind,
    )


def is_guessing(score: float, chance: float, max_drop: float) -> bool:
    """Whether a score is so near that of guessing that it could not fall by `max_drop`."""
    return score <= min(1.1 * chance + max_drop, (1 + chance) / 2)


def explain_guessing(score: float) -> str:
    """The message for such a score, with its likely causes."""
    return (
        f"a score of {units.share(score)} is no better than guessing, so it cannot fall; unless "
        "the model is broken, the labels, their order, the classes or the preprocessing are wrong"
    )


def verdict_on(interval: _Interval, max_drop: float, times: float = 1) -> Verdict:
    """The verdict on a difference, if there were so many times its items."""
    low, high = interval(COVERAGE, times)
    if low > -max_drop:
        return Verdict.SAME
    # With many flips among few items, the first condition alone would be met too often by chance.
    is_worse = high < -max_drop and interval(1 - 2 * FALSE_ALARMS, times)[1] < 0
    return Verdict.WORSE if is_worse else Verdict.UNSURE


def interval_of_mean(moves: dict[float, int], coverage: float, times: float) -> tuple[float, float]:
    """The interval of the mean move of an item's score, from the tally of those moves."""
    return mean_interval({move: times * count for move, count in moves.items()}, -1, 1, coverage)


def _by_jackknife(
    difference: float, left_out: Array, of_one_item: float, coverage: float, times: float
) -> tuple[float, float]:
    groups, tail = len(left_out), (1 - coverage) / 2
    deviation = math.sqrt((groups - 1) * float(np.var(left_out)) / times)
    z = NormalDist().inv_cdf(1 - tail)
    students_t = z + (z**3 + z) / (4 * max(1, groups - 1))
    # If no item differs, so many of a kind that has not been seen may still be lost.
    unseen = -math.log(tail) * of_one_item / times
    reach = math.hypot(students_t * deviation, unseen)
    return max(-1, difference - reach), min(1, difference + reach)


def _factor(interval: _Interval, max_drop: float) -> float | None:
    """How many times as many items would give a verdict, if they were like these."""
    too_few, enough = 1.0, float(_LARGEST_FACTOR)
    if verdict_on(interval, max_drop, enough) is Verdict.UNSURE:
        return None
    while enough / too_few > _CLOSE_ENOUGH:
        middle = math.sqrt(too_few * enough)
        if verdict_on(interval, max_drop, middle) is Verdict.UNSURE:
            too_few = middle
        else:
            enough = middle
    return enough


def _rounded_up(count: float) -> int:
    """The count, rounded up to two significant digits."""
    step = int(10 ** max(0, int(math.log10(count)) - 1))
    return math.ceil(count / step) * step
