"""Following a cell by its fingerprint, once its commit is reworded, squashed or merged."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from inferpace.cells import Cell
from inferpace.errors import CellFailure, InputError
from inferpace.history.record_index import RecordIndex, SeriesKey
from inferpace.history.timeline import Timeline
from inferpace.metrics import MetricGroup
from inferpace.plan.commits import Commits
from inferpace.plan.fingerprints import fingerprint
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.results.records import Record
from inferpace.runner.summarising import with_release
from inferpace.suite.project import Project
from inferpace.system.git import Repository
from inferpace.system.scratch import scratch_folder


class Follower:
    """Keeps what was measured off the timeline, and hands on what fits the checked-out commit."""

    def __init__(self, timeline: Timeline, index: RecordIndex) -> None:
        self._timeline, self._index = timeline, index
        self.origins: dict[SeriesKey, str] = {}
        """For each cell whose history was followed, the commit at which it was measured."""
        self.followed: set[str] = set()
        """The commits of which any run or comparison was followed."""
        self.elsewhere = set(timeline.elsewhere)
        """The commits off the timeline at which anything was measured."""
        self._fingerprints: dict[SeriesKey, dict[str, str]] = defaultdict(dict)
        """By commit, on the timeline or off it."""
        self._held: dict[SeriesKey, dict[object, Record]] = defaultdict(dict)
        """Of each version of a cell, the last record of each kind."""

    def add(self, record: Record) -> None:
        """Take note of one record."""
        key = record.machine, record.cell
        if record.commit and record.fingerprint:
            self._fingerprints[key][record.commit] = record.fingerprint
        if commit := self._index.made_elsewhere(record):
            self.elsewhere.add(commit)
            if record.fingerprint:
                is_timed = record.speed.name in record.metrics
                kind = record.fingerprint, bool(record.commit), record.tells_if_right, is_timed
                self._held[key].pop(kind, None)  # So that they stay in the order of writing.
                self._held[key][kind] = record

    def cells(self) -> set[Cell]:
        """The cells that have anything to follow, unless the checked-out commit has it all."""
        is_elsewhere, compared = self._timeline.is_elsewhere, self._index.commit_comparisons
        keys = [key for key, own in compared.items() if any(is_elsewhere(c.head) for c in own)]
        return {key[1] for key in [*self._held, *keys] if not self._has_it_all(key)}

    def follow(self, fingerprints: Mapping[Cell, str]) -> None:
        """Count for the checked-out commit whatever has one of its cells' fingerprints."""
        for key in dict.fromkeys([*self._held, *self._index.commit_comparisons]):
            if key[1] in fingerprints and not self._has_it_all(key):
                self._follow_runs(key, fingerprints[key[1]])
                self._follow_comparisons(key, fingerprints[key[1]])

    def is_unchanged(self, key: SeriesKey, commit: str) -> bool:
        """Whether a cell that was followed has the fingerprint that it had at this commit."""
        known = self._fingerprints[key]
        return key in self.origins and known.get(commit) == known[self.origins[key]]

    @property
    def _head(self) -> str:
        return self._timeline.commits[-1].hash

    def _has_it_all(self, key: SeriesKey) -> bool:
        own = self._index.at_newest_commit.get(key)
        return bool(own and own.commit == self._head and own.speed.name in own.tracked)

    def _follow_runs(self, key: SeriesKey, wanted: str) -> None:
        # The checked-out cell may have been measured since, as on another release of its runtime.
        own = self._index.at_newest_commit.get(key)
        is_told = own and (own.commit == self._head or has_fingerprint(own, wanted))
        for record in self._held[key].values():
            is_outdated = own and is_told and own.run.is_after(record.run)
            if has_fingerprint(record, wanted) and not is_outdated:
                self.followed.add(self._index.made_elsewhere(record) or "")
                if record.commit:
                    self.origins[key] = record.commit
                    record = structs.replace(record, commit=self._head)
                self._index.add_measured(record)

    def _follow_comparisons(self, key: SeriesKey, wanted: str) -> None:
        timeline, known = self._timeline, self._fingerprints[key]
        placed = sorted(known.keys() & timeline.places.keys(), key=timeline.places.__getitem__)
        last_with = {known[commit]: commit for commit in placed}
        comparisons = self._index.commit_comparisons[key]
        for number, one in enumerate(comparisons):
            # A link may have been made for its base, whose fingerprint its record then has.
            is_for_head = not one.link or one.head == one.record.commit
            is_of_head = is_for_head and has_fingerprint(one.record, wanted)
            if one.head and timeline.is_elsewhere(one.head) and is_of_head:
                base = one.base
                if base and timeline.is_elsewhere(base):
                    base = last_with.get(known.get(base, ""), base)
                comparisons[number] = replace(one, base=base, head=self._head)
                self.followed.add(one.head)


def has_fingerprint(record: Record, wanted: str) -> bool:
    """Whether a record is of the cell with this fingerprint, on the release that it ran on."""
    return record.fingerprint == with_release(wanted, record)


def fingerprints_at(
    commit: str | None, project: Project, cells: Collection[Cell], progress: Progress
) -> Iterator[tuple[Cell, str]]:
    """Each cell's fingerprint at a commit or in the working tree, but for its runtime's release.

    A cell that cannot be prepared has none. No baseline is computed, and no runtime installed.
    """
    if not (cells and project.suite_file):
        return
    commits = Commits(Repository.required(project.root), project)
    options = parse_options(only=MetricGroup.LATENCY)
    with scratch_folder() as scratch, suppress(InputError):
        side = commits.side_in(scratch, commit, options, progress, needs_pins=True)
        for cell in cells:
            if cell.model in side.suite.models:
                with suppress(CellFailure, InputError):
                    yield cell, fingerprint(side, cell)
