"""Judging, without labels, what a lower precision did to a model's answers."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from inferpace import metrics, units
from inferpace.drift.findings import TASK, Drift, ErrorFigure, Fault, Mismatch
from inferpace.drift.tolerance import Tolerance
from inferpace.estimates import mean_interval, share_of

_TOO_FEW = ", but so few cannot tell; give more samples, or labels"
_MOST_OF_ONE_ANSWER = 1.0
"""One flip of a sure answer has a divergence of 10, and must not fail a file by itself."""


@dataclass(frozen=True)
class Answers:
    """A run's top labels or detections, beside the baseline's."""

    noun: str
    count: int
    changed: int
    divergences: Counter[float] = field(default_factory=Counter)
    """The tally of each answer's KL divergence, if the answers come with scores over classes."""

    @property
    def kl(self) -> float:
        """The mean KL divergence."""
        return sum(value * count for value, count in self.divergences.items()) / (self.count or 1)

    def __str__(self) -> str:
        flips = share_of(self.changed, self.count)
        words = f"{self.changed} of {self.count} {self.noun} changed: "
        words += units.share_interval(flips.value, flips.low, flips.high)
        return f"{words}, with a mean KL divergence of {self.kl:.2g}" if self.divergences else words


def judge_answers(answers: Answers, tolerance: Tolerance) -> Drift:
    """The verdict on the answers. A few items can fail a file only if they are no accident."""
    if not answers.count:
        return Drift()
    flips, mismatches, unchecked = share_of(answers.changed, answers.count), [], []
    figures = {metrics.FLIPS.name: ErrorFigure(flips.value, tolerance.flips or 0, *flips.interval)}
    if tolerance.flips is not None and flips.value > tolerance.flips:
        words = f"{answers}; at most {100 * tolerance.flips:g}% may change"
        if flips.interval[0] > tolerance.flips / 2:
            mismatches.append(_mismatch("flips", flips.value, tolerance.flips, words))
        else:
            unchecked.append(words + _TOO_FEW)
    if answers.divergences:
        figures[metrics.DRIFT_KL.name] = ErrorFigure(answers.kl, tolerance.kl or 0)
    if answers.divergences and tolerance.kl is not None and not mismatches:
        typical, at_least = _capped_divergence(answers)
        words = f"{answers}; the divergence may be {tolerance.kl:g} at most"
        if at_least > tolerance.kl:
            mismatches.append(_mismatch("kl", answers.kl, tolerance.kl, words))
        elif typical > tolerance.kl and not unchecked:
            unchecked.append(words + _TOO_FEW)
    return Drift(
        mismatches=tuple(mismatches),
        figures=figures,
        unchecked=tuple(unchecked),
        answers=str(answers),
    )


def _capped_divergence(answers: Answers) -> tuple[float, float]:
    """The mean divergence with a cap on each answer's, and the lower end of its interval."""
    capped: Counter[float] = Counter()
    for divergence, count in answers.divergences.items():
        capped[min(divergence, _MOST_OF_ONE_ANSWER)] += count
    mean = fmean(capped.keys(), list(capped.values()))
    return mean, mean_interval(capped, 0, _MOST_OF_ONE_ANSWER)[0]


def _mismatch(aspect: str, size: float, bound: float, words: str) -> Mismatch:
    return Mismatch(TASK, Fault.ANSWERS, aspect, size, bound, words)
