"""All that is known of one cell on one machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inferpace.history.alerts import Alert, Kind
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey
from inferpace.history.series import Series
from inferpace.results.records import Record


@dataclass(frozen=True)
class Duel:
    """A comparison of two commits of this branch, by their places."""

    line: Record
    base: int
    head: int | None
    """None: the working tree."""

    def spans(self, before: int, after: int) -> bool:
        return self.head is not None and self.base <= before and after <= self.head


@dataclass(frozen=True)
class CellHistory:
    archive: History
    spot: SeriesKey
    series: list[Series]

    def duels(self, decides: Callable[[Record], object]) -> list[Duel]:
        """Of those that decide a question, the last for each pair of commits and options.

        One of the working tree stands only until the next.
        """
        places = self.archive.timeline.places
        lines = [line for line in self.archive.digest.duels.get(self.spot, ()) if decides(line)]
        found = {}
        for line in lines:
            assert line.sides
            ends = line.sides.base.commit, line.sides.head.commit
            base, head = (places.get(commit or "") for commit in ends)
            if base is not None and (base < (head or 0) if ends[1] else line is lines[-1]):
                found[base, head, line.run.arguments] = Duel(line, base, head)
        return list(found.values())

    def concern(
        self, kind: Kind, what: str, before: int | None, after: int | None, **more: Any
    ) -> Alert:
        commits, marks = self.archive.timeline.commits, self.archive.digest.marks(self.spot)
        first, last = (None if place is None else commits[place] for place in (before, after))
        between = range(before + 1, after + 1) if before is not None and after else range(0)
        changes = tuple(text for place in marks if place in between for text in marks[place])
        return Alert(kind, *self.spot, what, first, last, changes=changes, **more)
