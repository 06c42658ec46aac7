"""What a report needs of the records, taken in one pass that keeps few of their lines."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import pairwise

from msgspec import structs

from inferpace.cells import Cell
from inferpace.history.timeline import Timeline
from inferpace.results.records import Record
from inferpace.system.hardware import Hardware

SeriesKey = tuple[str, Cell]
"""A cell on a machine."""

_BETWEEN_COMMITS = ("continuous", "bisect")


@dataclass(frozen=True)
class Provenance:
    runtime: str | None
    model: str | None
    baseline: str | None
    inferpace: str | None

    def changes_to(self, later: "Provenance") -> Iterator[str]:
        """What is unknown at either end has not changed."""
        for name, old in vars(self).items():
            if old and (new := getattr(later, name)) and old != new:
                yield f"{name} {old} → {new}"


_provenance = cache(Provenance)


class RecordIndex:
    """Give it the lines in the order in which they were written."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.hardware: dict[str, Hardware] = {}
        self.runs: dict[tuple[str, str], list[Record]] = {}
        """By machine and model, the cells of the latest run."""
        self.settings: dict[tuple[str, str], list[Record]] = {}
        """The same for the latest run that tried other settings."""
        self.latest: dict[SeriesKey, Record] = {}
        self.told: dict[SeriesKey, Record] = {}
        """The latest line that says whether the cell is right."""
        self.figures: dict[SeriesKey, dict[str, Record]] = defaultdict(dict)
        """By metric, the latest line that has it."""
        self.committed: dict[SeriesKey, Record] = {}
        """The line of the newest commit."""
        self.duels: dict[SeriesKey, list[Record]] = defaultdict(list)
        """The comparisons of two commits, without their figures."""
        self.comparisons: dict[str, list[Record]] = {}
        """By machine, the latest comparison."""
        self._provenances: dict[SeriesKey, dict[int, Provenance]] = defaultdict(dict)

    def add(self, line: Record) -> None:
        if line.run.hardware:
            self.hardware[line.machine] = line.run.hardware
        spot = line.machine, line.cell
        if line.sides:
            self._add_compared(spot, line)
        elif line.setting:
            self._join(self.settings, line)
        else:
            self._add_measured(spot, line)

    def marks(self, spot: SeriesKey) -> dict[int, list[str]]:
        """By place, what was other than at the commit measured before."""
        neighbours = pairwise(sorted(self._provenances.get(spot, {}).items()))
        found = {place: list(old.changes_to(new)) for (_, old), (place, new) in neighbours}
        return {place: changes for place, changes in found.items() if changes}

    def _add_measured(self, spot: SeriesKey, line: Record) -> None:
        place = self._timeline.places.get(line.commit or "")
        if place is not None:
            baseline = line.baseline and line.baseline.outputs_sha256[:8]
            model = line.model_sha256 and line.model_sha256[:8]
            runtime, harness = line.effective.version, line.run.inferpace
            self._provenances[spot][place] = _provenance(runtime, model, baseline, harness)
            held = self.committed.get(spot)
            newest = not held or self._timeline.places[str(held.commit)] <= place
            if newest and line.tells_if_right:
                self.committed[spot] = line
        elif line.run.command == "history":
            return
        self._join(self.runs, line)
        age = self._age(line)
        if not (held := self.latest.get(spot)) or self._age(held) <= age:
            self.latest[spot] = line
            self.figures[spot] |= dict.fromkeys(line.metrics, line)
        told = self.told.get(spot)
        if (line.tells_if_right or not (told and told.ran)) and (
            not told or self._age(told) <= age
        ):
            self.told[spot] = line

    def _add_compared(self, spot: SeriesKey, line: Record) -> None:
        line = structs.replace(line.without_timings(), base=None)
        held = self.comparisons.get(line.machine)
        if held and (held[0].run.id, held[0].sides) == (line.run.id, line.sides):
            held.append(line)
        elif line.run.command != "bisect":
            self.comparisons[line.machine] = [line]
        if line.run.command in _BETWEEN_COMMITS:
            self.duels[spot].append(structs.replace(line, metrics={}, shapes=None))

    def _join(self, runs: dict[tuple[str, str], list[Record]], line: Record) -> None:
        held = runs.get(key := (line.machine, line.model))
        if held and held[0].run.id == line.run.id and self._age(held[0]) == self._age(line):
            held.append(line)
        elif not held or self._age(held[0]) <= self._age(line):
            runs[key] = [line]

    def _age(self, line: Record) -> tuple[datetime, int]:
        """`history` measures today what was true at the time of its commit."""
        if line.run.command != "history":
            return line.run.started, 0
        place = self._timeline.places.get(str(line.commit), 0)
        return self._timeline.reached[place], place - len(self._timeline.commits)
