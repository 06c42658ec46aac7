"""What a report needs of the records, taken in one pass that keeps few of them."""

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
"""A machine's name and a cell."""

_BETWEEN_COMMITS = ("continuous", "bisect")


@dataclass(frozen=True)
class Provenance:
    """The versions and hashes behind a result. A change in one may explain a step."""

    runtime: str | None
    model: str | None
    baseline: str | None
    inferpace: str | None

    def changes_to(self, later: "Provenance") -> Iterator[str]:
        """A phrase for each field that differs. What is unknown at either end has not changed."""
        for name, old in vars(self).items():
            if old and (new := getattr(later, name)) and old != new:
                yield f"{name} {old} → {new}"


_provenance = cache(Provenance)


class RecordIndex:
    """The latest records of each cell, model and machine, and the comparisons of commits."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.hardware: dict[str, Hardware] = {}
        self.runs: dict[tuple[str, str], list[Record]] = {}
        """By machine and model, the cells of the latest run."""
        self.settings: dict[tuple[str, str], list[Record]] = {}
        """The same for the latest run that tried other settings."""
        self.latest: dict[SeriesKey, Record] = {}
        self.judged: dict[SeriesKey, Record] = {}
        """The latest record that says whether the cell is right."""
        self.by_metric: dict[SeriesKey, dict[str, Record]] = defaultdict(dict)
        """By metric name, the latest record that has that metric."""
        self.at_newest_commit: dict[SeriesKey, Record] = {}
        """The record of the newest commit, of those that say whether the cell is right."""
        self.commit_comparisons: dict[SeriesKey, list[Record]] = defaultdict(list)
        """The comparisons of two commits, without their figures."""
        self.latest_comparison: dict[str, list[Record]] = {}
        """By machine, the latest comparison."""
        self._provenances: dict[SeriesKey, dict[int, Provenance]] = defaultdict(dict)

    def add(self, record: Record) -> None:
        """Take in one record. They must come in the order in which they were written."""
        if record.run.hardware:
            self.hardware[record.machine] = record.run.hardware
        key = record.machine, record.cell
        if record.sides:
            self._add_compared(key, record)
        elif record.setting:
            self._add_to_run(self.settings, record)
        else:
            self._add_measured(key, record)

    def provenance_changes(self, key: SeriesKey) -> dict[int, list[str]]:
        """By place in the timeline, what differed from the commit measured before."""
        neighbours = pairwise(sorted(self._provenances.get(key, {}).items()))
        found = {place: list(old.changes_to(new)) for (_, old), (place, new) in neighbours}
        return {place: changes for place, changes in found.items() if changes}

    def _add_measured(self, key: SeriesKey, record: Record) -> None:
        place = self._timeline.places.get(record.commit or "")
        if place is not None:
            baseline = record.baseline and record.baseline.outputs_sha256[:8]
            model = record.model_sha256 and record.model_sha256[:8]
            runtime, harness = record.effective.version, record.run.inferpace
            self._provenances[key][place] = _provenance(runtime, model, baseline, harness)
            held = self.at_newest_commit.get(key)
            newest = not held or self._timeline.places[str(held.commit)] <= place
            if newest and record.tells_if_right:
                self.at_newest_commit[key] = record
        elif record.run.command == "history":
            return
        self._add_to_run(self.runs, record)
        recency = self._recency(record)
        if not (held := self.latest.get(key)) or self._recency(held) <= recency:
            self.latest[key] = record
            self.by_metric[key] |= dict.fromkeys(record.metrics, record)
        judged = self.judged.get(key)
        may_replace = record.tells_if_right or not (judged and judged.ran)
        if not judged or (may_replace and self._recency(judged) <= recency):
            self.judged[key] = record

    def _add_compared(self, key: SeriesKey, record: Record) -> None:
        record = structs.replace(record.without_timings(), base=None)
        held = self.latest_comparison.get(record.machine)
        if held and (held[0].run.id, held[0].sides) == (record.run.id, record.sides):
            held.append(record)
        elif record.run.command != "bisect":
            self.latest_comparison[record.machine] = [record]
        if record.run.command in _BETWEEN_COMMITS:
            self.commit_comparisons[key].append(structs.replace(record, metrics={}, shapes=None))

    def _add_to_run(self, runs: dict[tuple[str, str], list[Record]], record: Record) -> None:
        key = record.machine, record.model
        held, recency = runs.get(key), self._recency(record)
        if held and held[0].run.id == record.run.id and self._recency(held[0]) == recency:
            held.append(record)
        elif not held or self._recency(held[0]) <= recency:
            runs[key] = [record]

    def _recency(self, record: Record) -> tuple[datetime, int]:
        """A sort key, oldest first. What `history` measures counts as of its commit's date."""
        if record.run.command != "history":
            return record.run.started, 0
        place = self._timeline.places.get(str(record.commit), 0)
        return self._timeline.reached[place], place - len(self._timeline.commits)
