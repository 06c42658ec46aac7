"""All that is known of one cell on one machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inferpace.history.alerts import Alert, AlertKind
from inferpace.history.record_index import RecordIndex, SeriesKey
from inferpace.history.series import Series
from inferpace.history.timeline import Timeline
from inferpace.results.records import Record
from inferpace.suite.schema import Suite


@dataclass(frozen=True)
class CommitComparison:
    """A comparison of two commits of this branch, by their places in the timeline."""

    record: Record
    base: int
    head: int | None
    """None: the working tree."""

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

    def comparisons(self, decides: Callable[[Record], object]) -> list[CommitComparison]:
        """The last comparison that `decides` accepts, for each pair of commits and options.

        A comparison with the working tree counts only until the next one.
        """
        places = self.timeline.places
        records = list(filter(decides, self.index.commit_comparisons.get(self.key, ())))
        found = {}
        for record in records:
            assert record.sides
            base = places.get(record.sides.base.commit or "")
            head = places.get(record.sides.head.commit or "")
            if base is None:
                continue
            if (base < (head or 0)) if record.sides.head.commit else (record is records[-1]):
                found[base, head, record.run.arguments] = CommitComparison(record, base, head)
        return list(found.values())

    def alert(
        self, kind: AlertKind, what: str, before: int | None, after: int | None, **more: Any
    ) -> Alert:
        """An alert for this cell between two places, with what else changed there."""
        commits, marks = self.timeline.commits, self.index.provenance_changes(self.key)
        first, last = (None if place is None else commits[place] for place in (before, after))
        between = range(before + 1, after + 1) if before is not None and after else range(0)
        changes = tuple(text for place in marks if place in between for text in marks[place])
        return Alert(kind, *self.key, what, first, last, changes=changes, **more)
