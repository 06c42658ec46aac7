"""The results that a new one can be linked to: those of the same cell at the nearest commits."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from inferpace.cells import Cell
from inferpace.metrics import METRICS
from inferpace.results.cell import CellResult
from inferpace.results.history_entry import HistoryEntry, Level
from inferpace.results.records import read_records
from inferpace.system.git import Repository
from inferpace.system.serialising import digest


@dataclass(frozen=True, slots=True)
class Point:
    """What is kept of one result in a cell's history."""

    commit: str
    entry: HistoryEntry
    fingerprint: str | None
    job: str
    """A hash of what a result tells of its cell even without a fingerprint."""
    shapes: dict[str, list[int]] | None
    is_fresh: bool
    """It was measured by this very command."""

    @classmethod
    def of(cls, result: CellResult, commit: str, *, is_fresh: bool) -> Self:
        """The point of a result. One without an entry is a stretch of its own."""
        entry = result.history
        if not entry:
            levels = raw_levels(result, commit)
            entry = HistoryEntry(levels=levels, tried=tuple(levels))
        return cls(commit, entry, result.fingerprint, _job(result), result.shapes, is_fresh)

    @property
    def anchor(self) -> str:
        """The commit of its anchor, which may be its own."""
        return self.entry.anchor or self.commit

    def is_of(self, result: CellResult, *, locked: bool) -> bool:
        """Whether a result of today is of the same version of the cell."""
        if not (locked or self.is_fresh):
            return False
        if self.fingerprint:
            return self.fingerprint == result.fingerprint
        return (self.job, self.shapes) == (_job(result), result.shapes)


@dataclass(frozen=True)
class Neighbours:
    """A cell's points around one commit."""

    own: Point | None = None
    earlier: Point | None = None
    later: Point | None = None
    later_is_next: bool = False
    """No commit lies between this one and the later point."""


def raw_levels(result: CellResult, commit: str) -> dict[str, Level]:
    """The levels with which a result would start a stretch."""
    return {
        name: Level(figure.value, figure.low or figure.value, figure.high or figure.value, commit)
        for name, figure in result.metrics.items()
        if name in METRICS and METRICS[name].gate and figure.value
    }


def _job(result: CellResult) -> str:
    ran, inputs = result.effective, result.baseline and result.baseline.inputs_sha256
    return digest(result.model_sha256, inputs, result.options, ran.version, ran.threads)


class PointIndex:
    """Every cell's points on every machine."""

    def __init__(self, repository: Repository, results: Path | None) -> None:
        """Start from the records in a results folder, or with None from nothing."""
        self._repository = repository
        self._lines: list[dict[str, int]] = []
        self._points: dict[tuple[str, Cell], dict[str, Point]] = defaultdict(dict)
        for record in read_records(results) if results else ():
            if record.commit:
                self.add(record, record.commit, is_fresh=False)

    def add(self, result: CellResult, commit: str, *, is_fresh: bool = True) -> None:
        """Take in a result. It replaces its commit's point, unless it has fewer metrics."""
        if not result.ran:
            return
        point, points = Point.of(result, commit, is_fresh=is_fresh), self.of(result)
        held = points.get(commit)
        if not held or len(point.entry.tried) >= len(held.entry.tried):
            points[commit] = point

    def of(self, result: CellResult) -> dict[str, Point]:
        """The points of a result's cell on its machine, by commit."""
        return self._points[result.machine, result.cell]

    def around(self, result: CellResult, commit: str, wanted: Collection[str]) -> Neighbours:
        """The nearest points along first parents, among those with most of the wanted metrics."""
        places = self._line_through(commit)
        on_line = [point for point in self.of(result).values() if point.commit in places]
        counts = [len(set(point.entry.tried).intersection(wanted)) for point in on_line]
        most = max(counts, default=0)
        by_distance = {
            places[point.commit] - places[commit]: point
            for point, count in zip(on_line, counts, strict=True)
            if count == most
        }
        before = max((distance for distance in by_distance if distance < 0), default=None)
        after = min((distance for distance in by_distance if distance > 0), default=None)
        earlier, later = (by_distance[one] if one else None for one in (before, after))
        return Neighbours(by_distance.get(0), earlier, later, later_is_next=after == 1)

    def _line_through(self, commit: str) -> dict[str, int]:
        """The places of the first parents of HEAD or, if it is not among them, of another tip."""
        for line in self._lines:
            if commit in line:
                return line
        tip = commit if self._lines else "HEAD"
        self._lines.append({one: place for place, one in enumerate(self._repository.commits(tip))})
        return self._line_through(commit)
