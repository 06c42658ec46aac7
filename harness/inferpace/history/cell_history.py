"""All that is known of one cell on one machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inferpace.history.alerts import Alert, AlertKind
from inferpace.history.record_index import RecordIndex, SeriesKey, StoredComparison
from inferpace.history.series import Series
from inferpace.history.stretches import Version
from inferpace.history.timeline import Timeline
from inferpace.results.records import Record
from inferpace.suite.schema import Suite


@dataclass(frozen=True)
class CommitComparison:
    """A comparison of two commits of this branch, by their places in the timeline."""

    stored: StoredComparison
    base: int
    head: int | None
    """None: the working tree."""

    @property
    def record(self) -> Record:
        """The record that holds it."""
        return self.stored.record

    @property
    def is_with_anchor(self) -> bool:
        """Whether it was made to show what many small changes add up to."""
        return bool(self.stored.link and self.stored.link.with_anchor)

    def holds(self, other: "CommitComparison") -> bool:
        """Whether the other's commits lie between its own, and are not the same two."""
        is_other = (self.base, self.head) != (other.base, other.head)
        return is_other and other.head is not None and self.spans(other.base, other.head)

    def spans(self, before: int, after: int) -> bool:
        """Whether the commits from `before` to `after` all lie between its two."""
        return self.head is not None and self.base <= before and after <= self.head


@dataclass(frozen=True)
class CellHistory:
    """The series and records of one cell on one machine."""

    suite: Suite
    timeline: Timeline
    index: RecordIndex
    key: SeriesKey
    series: list[Series]

    @property
    def versions(self) -> dict[int, Version]:
        """The cell's version at each place that has a record."""
        return self.index.versions.get(self.key, {})

    def comparisons(self, decides: Callable[[StoredComparison], object]) -> list[CommitComparison]:
        """The last comparison that `decides` accepts, for each pair of commits and options.

        A comparison with the working tree counts only until the next one.
        """
        places = self.timeline.places
        accepted = list(filter(decides, self.index.commit_comparisons.get(self.key, ())))
        found = {}
        for one in accepted:
            base, head = places.get(one.base or ""), places.get(one.head or "")
            if base is None or not ((base < (head or 0)) if one.head else (one is accepted[-1])):
                continue
            if head is not None and not one.record.run.arguments:
                base, head = self._narrowed(base, head)
            found[base, head, one.record.run.arguments] = CommitComparison(one, base, head)
        return list(found.values())

    def _narrowed(self, base: int, head: int) -> tuple[int, int]:
        """The same two versions, at the commits where they are nearest to each other."""
        versions = self.versions
        between = [place for place in range(base, head + 1) if place in versions]
        if base not in versions or head not in versions:
            return base, head
        last = max(p for p in between[:-1] if p == base or versions[p].is_same(versions[base]))
        later = (p for p in between if p > last)
        return last, next(p for p in later if p == head or versions[p].is_same(versions[head]))

    def alert(
        self,
        kind: AlertKind,
        status: str,
        what: str,
        before: int | None,
        after: int | None,
        **more: Any,
    ) -> Alert:
        """An alert for this cell between two places, with what else changed there."""
        commits, marks = self.timeline.commits, self.index.provenance_changes(self.key)
        first, last = (None if place is None else commits[place] for place in (before, after))
        between = range(before + 1, after + 1) if before is not None and after else range(0)
        changes = tuple(text for place in marks if place in between for text in marks[place])
        return Alert(kind, *self.key, status, (what,), first, last, changes=changes, **more)
