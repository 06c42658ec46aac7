"""What a report needs of the records, taken in one pass that keeps few of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise

from msgspec import structs

from inferpace.cells import Cell
from inferpace.history.stretches import Version
from inferpace.history.timeline import Timeline
from inferpace.results.cell import Finding
from inferpace.results.history_entry import Link
from inferpace.results.records import Record, RunInfo, SidesInfo
from inferpace.system.hardware import Hardware
from inferpace.verdicts import Change

SeriesKey = tuple[str, Cell]
"""A machine's name and a cell."""

_BETWEEN_COMMITS = ("continuous", "bisect")
_OF_PAST_COMMITS = ("history", "asv")
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_CLOCKS_MAY_DIFFER = timedelta(minutes=5)


@dataclass(frozen=True)
class Provenance:
    """The versions and hashes behind a result. A change in one may explain a step."""

    runtime: str | None
    model: str | None
    baseline: str | None
    options: str | None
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
    is_unchanged: bool = False
    """Both sides have one fingerprint."""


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
        self.from_the_future: dict[str, RunInfo] = {}
        """By id, the runs that are dated later than now."""
        self._now = datetime.now(UTC) + _CLOCKS_MAY_DIFFER
        self._provenances: dict[SeriesKey, dict[int, Provenance]] = defaultdict(dict)
        self._restarts: dict[SeriesKey, dict[int, str]] = defaultdict(dict)

    def add(self, record: Record) -> None:
        """Take in one record. They must come in the order in which they were written."""
        if record.run.hardware:
            self.hardware[record.machine] = record.run.hardware
        if record.run.started > self._now:
            self.from_the_future[record.run.id] = record.run
        if record.sides:
            self._add_compared(record, record.sides)
        elif record.setting:
            self._add_to_run(self.settings, record)
        elif not self.made_elsewhere(record):
            self.add_measured(record)
        for link in record.history.links if record.history and record.commit else ():
            stored = StoredComparison(_bare(record), link.base, link.head, link.changes, link)
            self.commit_comparisons[record.machine, record.cell].append(stored)

    def made_elsewhere(self, record: Record) -> str | None:
        """For a cell of the suite that was run at a commit off the timeline, that commit."""
        if record.sides or record.setting or record.model in record.run.files:
            return None
        commit = record.commit or record.run.head
        return commit if self._timeline.is_elsewhere(commit) else None

    def add_measured(self, record: Record) -> None:
        """Take in a cell's result of this branch."""
        key = record.machine, record.cell
        if record.commit:
            self._add_to_history(key, self._timeline.places[record.commit], record)
        elif record.run.command in _OF_PAST_COMMITS:
            return
        held = self.latest.get(key)
        if record.finding is Finding.UNCHANGED and held and held.status is record.status:
            return  # It has no timings, and those of the record before it still hold.
        self._add_to_run(self.runs, record)
        if not held or self._is_later(record, held):
            self.latest[key] = record
            self.by_metric[key] |= dict.fromkeys(record.metrics, record)
        judged = self.judged.get(key)
        may_replace = record.tells_if_right or not (judged and judged.ran)
        if not judged or (may_replace and self._is_later(record, judged)):
            self.judged[key] = record

    def provenance_changes(self, key: SeriesKey) -> dict[int, list[str]]:
        """By place in the timeline, what differed from the commit measured before."""
        neighbours = pairwise(sorted(self._provenances.get(key, {}).items()))
        found = {place: list(old.changes_to(new)) for (_, old), (place, new) in neighbours}
        for place, why in self._restarts.get(key, {}).items():
            found.setdefault(place, []).append(f"restart from raw times, since {why}")
        return {place: changes for place, changes in found.items() if changes}

    def _add_compared(self, record: Record, sides: SidesInfo) -> None:
        # If the time of an unchanged cell moved, the machine did.
        old = record.base.fingerprint if record.base else None
        is_unchanged = old is not None and old == record.fingerprint
        record = record.without_timings()
        held = self.latest_comparison.get(record.machine)
        if held and (held[0].run.id, held[0].sides) == (record.run.id, record.sides):
            held.append(record)
        elif record.run.command != "bisect":
            self.latest_comparison[record.machine] = [record]
        if record.run.command in _BETWEEN_COMMITS:
            # A working tree on another branch counts as that branch's commit.
            tip = record.run.head if self._timeline.is_elsewhere(record.run.head) else None
            ends = sides.base.commit, sides.head.commit or tip
            changes = {} if is_unchanged else record.changes
            stored = StoredComparison(_bare(record), *ends, changes, is_unchanged=is_unchanged)
            self.commit_comparisons[record.machine, record.cell].append(stored)

    def _add_to_history(self, key: SeriesKey, place: int, record: Record) -> None:
        baseline = record.baseline and record.baseline.outputs_sha256[:8]
        model = record.model_sha256 and record.model_sha256[:8]
        options = None if record.options is None else _as_text(record.options)
        runtime, harness = record.effective.version, record.run.inferpace
        self._provenances[key][place] = _provenance(runtime, model, baseline, options, harness)
        held = self.at_newest_commit.get(key)
        if record.tells_if_right and (not held or self._timeline.places[str(held.commit)] <= place):
            self.at_newest_commit[key] = record
        if record.ran and (record.history or place not in self.versions[key]):
            self.versions[key][place] = _interned(Version.of(record))
        if not (entry := record.history):
            return
        for name in entry.levels.keys() & record.metrics.keys():
            if (raw := record.metrics[name].value) != entry.levels[name].value:
                self.raw[key].setdefault(name, {})[place] = raw
        if entry.restart:
            self._restarts[key][place] = entry.restart

    def _add_to_run(self, runs: dict[tuple[str, str], list[Record]], record: Record) -> None:
        key = record.machine, record.model
        held, is_of_the_past = runs.get(key, []), record.run.command in _OF_PAST_COMMITS
        others = [one for one in held if one.setting or not _same_cell(one, record)]
        if held and (held[0].run.id, held[0].commit) == (record.run.id, record.commit):
            runs[key] = [*others, record]
        elif not held or self._is_later(record, held[0]):
            # Of a past commit only the changed cells are timed, and the others stay as they were.
            runs[key] = [record, *others] if is_of_the_past else [record]
        elif is_of_the_past and len(others) == len(held):
            held.append(record)

    def _is_later(self, record: Record, other: Record) -> bool:
        """Whether a record tells of a later state than another, or of the same."""
        if record.commit and other.commit and record.commit != other.commit:
            return self._timeline.places[record.commit] > self._timeline.places[other.commit]
        return other.run.id in record.run.ahead or self._time_of(record) >= self._time_of(other)

    def _time_of(self, record: Record) -> datetime:
        """When the state that it measured was the current one."""
        if record.run.started > self._now and not record.status.is_fault:
            return _LONG_AGO  # Its time is unknown, so it must hide no fault.
        if record.commit and record.run.command in _OF_PAST_COMMITS:
            reached = self._timeline.reached[self._timeline.places[record.commit]]
            return min(reached, record.run.started)
        return record.run.started


@cache
def _interned(version: Version) -> Version:
    """One copy for the many commits at which a cell is unchanged."""
    return version


def _same_cell(record: Record, other: Record) -> bool:
    """Whether two records of one model are of the same cell."""
    return record.backend == other.backend and record.device == other.device


def _as_text(options: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in sorted(options.items())) or "none"


def _bare(record: Record) -> Record:
    plain = record.without_timings()
    return structs.replace(plain, metrics={}, shapes=None, history=None, base=None)
