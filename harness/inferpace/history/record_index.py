"""What a report needs of the records, taken in one pass that keeps few of them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import pairwise

from msgspec import structs

from inferpace.cells import Cell
from inferpace.history.stretches import Version
from inferpace.history.timeline import Timeline
from inferpace.results.cell import Finding
from inferpace.results.history_entry import Link
from inferpace.results.records import Record, SidesInfo
from inferpace.system.hardware import Hardware
from inferpace.verdicts import Change

SeriesKey = tuple[str, Cell]
"""A machine's name and a cell."""

_BETWEEN_COMMITS = ("continuous", "bisect")
_OF_PAST_COMMITS = ("history", "asv")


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


@dataclass(frozen=True)
class StoredComparison:
    """A comparison of two commits, or of one with the working tree."""

    record: Record
    """Without its figures."""
    base: str | None
    head: str | None
    changes: dict[str, Change]
    link: Link | None = None
    """Set if it was made for the history."""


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
        self.commit_comparisons: dict[SeriesKey, list[StoredComparison]] = defaultdict(list)
        self.versions: dict[SeriesKey, dict[int, Version]] = defaultdict(dict)
        """By place in the timeline."""
        self.raw: dict[SeriesKey, dict[str, dict[int, float]]] = defaultdict(dict)
        """By metric name and place, the raw figures where the series has another value."""
        self.latest_comparison: dict[str, list[Record]] = {}
        """By machine, the latest comparison."""
        self._provenances: dict[SeriesKey, dict[int, Provenance]] = defaultdict(dict)
        self._restarts: dict[SeriesKey, dict[int, str]] = defaultdict(dict)

    def add(self, record: Record) -> None:
        """Take in one record. They must come in the order in which they were written."""
        if record.run.hardware:
            self.hardware[record.machine] = record.run.hardware
        key = record.machine, record.cell
        if record.sides:
            self._add_compared(key, record, record.sides)
        elif record.setting:
            self._add_to_run(self.settings, record)
        else:
            self._add_measured(key, record)

    def provenance_changes(self, key: SeriesKey) -> dict[int, list[str]]:
        """By place in the timeline, what differed from the commit measured before."""
        neighbours = pairwise(sorted(self._provenances.get(key, {}).items()))
        found = {place: list(old.changes_to(new)) for (_, old), (place, new) in neighbours}
        for place, why in self._restarts.get(key, {}).items():
            found.setdefault(place, []).append(f"restart from raw times, since {why}")
        return {place: changes for place, changes in found.items() if changes}

    def _add_measured(self, key: SeriesKey, record: Record) -> None:
        place = self._timeline.places.get(record.commit or "")
        if place is not None:
            baseline = record.baseline and record.baseline.outputs_sha256[:8]
            model = record.model_sha256 and record.model_sha256[:8]
            runtime, harness = record.effective.version, record.run.inferpace
            self._provenances[key][place] = _provenance(runtime, model, baseline, harness)
            self._add_to_history(key, place, record)
            held = self.at_newest_commit.get(key)
            newest = not held or self._timeline.places[str(held.commit)] <= place
            if newest and record.tells_if_right:
                self.at_newest_commit[key] = record
        elif record.run.command in _OF_PAST_COMMITS:
            return
        held = self.latest.get(key)
        if record.finding is Finding.UNCHANGED and held and held.status is record.status:
            return  # It has no timings, and those of the record before it still hold.
        self._add_to_run(self.runs, record)
        recency = self._recency(record)
        if not held or self._recency(held) <= recency:
            self.latest[key] = record
            self.by_metric[key] |= dict.fromkeys(record.metrics, record)
        judged = self.judged.get(key)
        may_replace = record.tells_if_right or not (judged and judged.ran)
        if not judged or (may_replace and self._recency(judged) <= recency):
            self.judged[key] = record

    def _add_compared(self, key: SeriesKey, record: Record, sides: SidesInfo) -> None:
        # If the time of an unchanged cell moved, the machine did.
        is_unchanged = record.base and record.fingerprint in {record.base.fingerprint} - {None}
        record = structs.replace(record.without_timings(), base=None)
        held = self.latest_comparison.get(record.machine)
        if held and (held[0].run.id, held[0].sides) == (record.run.id, record.sides):
            held.append(record)
        elif record.run.command != "bisect":
            self.latest_comparison[record.machine] = [record]
        if record.run.command in _BETWEEN_COMMITS:
            ends = sides.base.commit, sides.head.commit
            changes = {} if is_unchanged else record.changes
            self.commit_comparisons[key].append(StoredComparison(_bare(record), *ends, changes))

    def _add_to_history(self, key: SeriesKey, place: int, record: Record) -> None:
        if record.ran and (record.history or place not in self.versions[key]):
            self.versions[key][place] = _interned(Version.of(record))
        if not (entry := record.history):
            return
        for name in entry.levels.keys() & record.metrics.keys():
            if (raw := record.metrics[name].value) != entry.levels[name].value:
                self.raw[key].setdefault(name, {})[place] = raw
        if entry.restart:
            self._restarts[key][place] = entry.restart
        self.commit_comparisons[key] += [
            StoredComparison(_bare(record), link.base, link.head, link.changes, link)
            for link in entry.links
        ]

    def _add_to_run(self, runs: dict[tuple[str, str], list[Record]], record: Record) -> None:
        key = record.machine, record.model
        held, recency = runs.get(key), self._recency(record)
        if held and held[0].run.id == record.run.id and self._recency(held[0]) == recency:
            runs[key] = [*(one for one in held if one.cell != record.cell or one.setting), record]
        elif not held or self._recency(held[0]) <= recency:
            # Of a past commit only the changed cells are timed, and the others stay as they were.
            stay = held if held and record.run.command in _OF_PAST_COMMITS else []
            runs[key] = [record, *(_unranked(one) for one in stay if one.cell != record.cell)]

    def _recency(self, record: Record) -> tuple[datetime, int]:
        """A sort key, oldest first. What was measured of a past commit counts as of its date."""
        if record.run.command not in _OF_PAST_COMMITS:
            return record.run.started, 0
        place = self._timeline.places.get(str(record.commit), 0)
        return self._timeline.reached[place], place - len(self._timeline.commits)


@cache
def _interned(version: Version) -> Version:
    """One copy for the many commits at which a cell is unchanged."""
    return version


def _unranked(record: Record) -> Record:
    return structs.replace(record, fastest=False, tied=False, to_fastest=None)


def _bare(record: Record) -> Record:
    return structs.replace(record.without_timings(), metrics={}, shapes=None, history=None)
