"""The search behind `inferpace bisect`, apart from what is searched."""

from collections.abc import Callable
from enum import StrEnum


class Mark(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


def narrow(count: int, test: Callable[[int], Mark]) -> tuple[int, int]:
    """The last good and first bad of `count` candidates, whose first is good and last bad.

    Any that lie between the two were skipped.
    """
    good, bad, skipped = 0, count - 1, set()
    while untried := [index for index in range(good + 1, bad) if index not in skipped]:
        index = untried[len(untried) // 2]
        mark = test(index)
        if mark is Mark.GOOD:
            good = index
        elif mark is Mark.BAD:
            bad = index
        else:
            skipped.add(index)
    return good, bad
