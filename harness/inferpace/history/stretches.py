"""Telling the part of a series that was measured in turns from the part that rests on raw times."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import Self

import numpy as np

from inferpace.history.change_points import Step, Steps, find_steps, may_have_risen
from inferpace.history.series import Points
from inferpace.results.records import Record

_DOUBT_OF_RAW_STEPS = 0.25
"""So much of a raw step may be left when the ratios since have undone all that was real."""


@dataclass(frozen=True)
class Version:
    """Which version of a cell a commit has, and where each of its levels comes from."""

    fingerprint: str | None
    """None if its runtime may have changed unseen."""
    since: tuple[tuple[str, str], ...]
    """For each metric, the commit at which its stretch began."""

    @classmethod
    def of(cls, record: Record) -> Self:
        """The version of a record that stands in a commit's history."""
        if not (entry := record.history):
            return cls(None, tuple(zip(record.metrics, repeat(str(record.commit)))))
        since = tuple((name, level.since) for name, level in entry.levels.items())
        return cls(record.fingerprint if entry.locked else None, since)

    def is_same(self, other: "Version") -> bool:
        """Whether the cell has not changed from one to the other."""
        return self.fingerprint is not None and self.fingerprint == other.fingerprint

    def is_joined(self, other: "Version", metric: str) -> bool:
        """Whether the machine had no part in what the metric did from one to the other."""
        start = self._starts.get(metric)
        return self.is_same(other) or (start is not None and start == other._starts.get(metric))

    @cached_property
    def _starts(self) -> dict[str, str]:
        return dict(self.since)


def raw_steps(
    points: Points, versions: Mapping[int, Version], metric: str, threshold: float, *, falls: bool
) -> Steps:
    """The steps between stretches. Those within one have comparisons to speak for them.

    Without `falls`, a series that cannot have risen is spared the search.
    """
    joined = np.array([False, *_joined(points, versions, metric)])
    moves = np.divide(points.values[1:], points.values[:-1], dtype=float)
    # Each stretch is one raw figure, which is brought to the scale that the series ends in.
    since = np.cumprod(np.where(joined, [1, *moves], 1))
    scaled = (column * since[-1] / since for column in (points.values, points.low, points.high))
    starts = Points(points.places[~joined], *(column[~joined] for column in scaled))
    if not (falls or may_have_risen(starts, threshold)):
        return Steps([], [])
    ends = dict(zip(starts.places, points.places[np.roll(~joined, -1)], strict=True))
    moved = dict(zip(points.places, since[-1] / since, strict=True))

    def as_it_was(step: Step) -> Step:
        old, new = (float(level / moved[step.after]) for level in (step.old, step.new))
        return replace(step, before=int(ends[step.before]), old=old, new=new)

    def is_made_good(step: Step) -> bool:
        left = step.ratio * moved[step.after]
        return bool(
            left < step.ratio and left < max(1 + threshold, step.ratio**_DOUBT_OF_RAW_STEPS)
        )

    steps = find_steps(starts, threshold)
    rises = [step for step in steps.rises if not is_made_good(step)]
    return Steps(list(map(as_it_was, rises)), list(map(as_it_was, steps.falls)))


def _joined(points: Points, versions: Mapping[int, Version], metric: str) -> list[bool]:
    known = map(versions.get, points.places.tolist())
    return [bool(old and new and old.is_joined(new, metric)) for old, new in pairwise(known)]
