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
from inferpace.verdicts import Verdict

_MOST_SEARCHED = 10
"""How many unmeasured commits are searched for the one that landed a fault or a slowdown."""


class Follower:
    """Keeps what was measured off the timeline, and hands on what fits commits on it."""

    def __init__(self, timeline: Timeline, index: RecordIndex) -> None:
        self._timeline, self._index = timeline, index
        self.origins: dict[SeriesKey, dict[str, str]] = defaultdict(dict)
        """For commits of the timeline, the one at which the cell's result there was measured."""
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

    def follow(self, project: Project, progress: Progress) -> None:
        """Count each result for the commits of the timeline at which its cell is the same."""
        is_elsewhere, compared = self._timeline.is_elsewhere, self._index.commit_comparisons
        gated = [key for key, own in compared.items() if any(is_elsewhere(c.head) for c in own)]
        candidates = {key: self._candidates(key) for key in [*self._held, *gated]}
        cells: dict[str, set[Cell]] = defaultdict(set)
        for (_, cell), commits in candidates.items():
            for commit in commits:
                cells[commit].add(cell)
        found = {one: dict(fingerprints_at(one, project, cells[one], progress)) for one in cells}
        for key, commits in candidates.items():
            wanted = {one: found[one][key[1]] for one in commits if key[1] in found[one]}
            self._follow_runs(key, wanted)
            self._follow_comparisons(key, wanted)

    def last_unchanged(self, key: SeriesKey, place: int) -> int:
        """The last place at which a cell is known to have the fingerprint that it has at this."""
        known, places = self._fingerprints[key], self._timeline.places
        own = known.get(self._timeline.commits[place].hash)
        return max([place, *(places.get(commit, 0) for commit in known if known[commit] == own)])

    def _candidates(self, key: SeriesKey) -> list[str]:
        """The commits, oldest first, that lack results which may have been made elsewhere."""
        commits, own = self._timeline.commits, self._index.at_newest_commit.get(key)
        place = self._timeline.places[str(own.commit)] if own else -1
        if own and place == len(commits) - 1 and own.speed.name in own.tracked:
            return []
        # Each is prepared, so only bad news is worth the search for the commit that brought it.
        count = min(max(len(commits) - 1 - place, 1), _MOST_SEARCHED) if self._is_bad(key) else 1
        return [commit.hash for commit in commits[-count:]]

    def _is_bad(self, key: SeriesKey) -> bool:
        compared = self._index.commit_comparisons.get(key, ())
        elsewhere = [one for one in compared if self._timeline.is_elsewhere(one.head)]
        records = [*self._held[key].values(), *(one.record for one in elsewhere)]
        verdicts = [change.verdict for one in elsewhere for change in one.changes.values()]
        return Verdict.WORSE in verdicts or any(record.status.is_fault for record in records)

    def _follow_runs(self, key: SeriesKey, wanted: Mapping[str, str]) -> None:
        own = self._index.at_newest_commit.get(key)

        def is_outdated(record: Record, commit: str) -> bool:
            """Whether this branch has measured the same cell since, as on a newer runtime."""
            if not (own and own.run.is_after(record.run)):
                return False
            return own.commit == commit or has_fingerprint(own, wanted[commit])

        for record in self._held[key].values():
            alike = self._with_its_fingerprint(key, record, wanted)
            if not (commits := [commit for commit in alike if not is_outdated(record, commit)]):
                continue
            self.followed.add(self._index.made_elsewhere(record) or "")
            if not record.commit:
                self._index.add_measured(record)
                continue
            for commit in commits:
                self.origins[key][commit] = record.commit
                self._index.add_measured(structs.replace(record, commit=commit))

    def _follow_comparisons(self, key: SeriesKey, wanted: Mapping[str, str]) -> None:
        timeline, known = self._timeline, self._fingerprints[key]
        comparisons = self._index.commit_comparisons.get(key, [])
        for number, one in enumerate(list(comparisons)):
            # A link may have been made for its base, whose fingerprint its record then has.
            is_for_head = not one.link or one.head == one.record.commit
            if not (one.head and timeline.is_elsewhere(one.head) and is_for_head):
                continue
            if heads := self._with_its_fingerprint(key, one.record, wanted):
                base, alike = one.base, known.get(one.base or "")
                if timeline.is_elsewhere(base):
                    earlier = timeline.commits[: timeline.places[heads[0]]]
                    same = [c.hash for c in earlier if alike and known.get(c.hash) == alike]
                    base = same[-1] if same else base
                comparisons[number] = replace(one, base=base, head=heads[0])
                self.followed.add(one.head)

    def _with_its_fingerprint(
        self, key: SeriesKey, record: Record, wanted: Mapping[str, str]
    ) -> list[str]:
        """Those of the commits at which the cell is the record's. They are known so from now on."""
        commits = [commit for commit in wanted if has_fingerprint(record, wanted[commit])]
        for commit in commits:
            self._fingerprints[key].setdefault(commit, str(record.fingerprint))
        return commits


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
