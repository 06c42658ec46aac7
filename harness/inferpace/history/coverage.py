"""Whether the checked-out commit has been measured.

A cell has been if its outputs were checked there, and if its speed and accuracy are connected with
those of the last commit that has any. One machine is enough for each of these.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from inferpace.cells import Cell
from inferpace.errors import Status
from inferpace.history.following import fingerprints_at, has_fingerprint
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey, StoredComparison
from inferpace.history.series import Points, points_of
from inferpace.metrics import ACCURACY, ACCURACY_ERROR, BROKEN, LATENCY, PER_TOKEN, Metric
from inferpace.progress import Progress
from inferpace.results.records import Record
from inferpace.verdicts import Verdict

_CHANGE_OF = {LATENCY: LATENCY, PER_TOKEN: PER_TOKEN, ACCURACY_ERROR: ACCURACY}
"""For each series that must be connected, the metric by which a comparison judges it."""


def missing_at_head(history: History, cells: list[Cell]) -> list[Cell]:
    """Those of the cells that have not been measured at the checked-out commit."""
    machines: dict[Cell, list[_OnMachine]] = defaultdict(list)
    for key in dict.fromkeys([*history.series_of, *history.index.commit_comparisons]):
        machines[key[1]].append(_OnMachine(history, key))
    return [cell for cell in cells if not _is_measured(machines[cell])]


def changed_since_measured(history: History, cells: list[Cell], progress: Progress) -> list[Cell]:
    """For a project that keeps no history, the cells whose last check was of another version."""
    judged = [record for record in history.index.judged.values() if record.cell in cells]
    today = dict(fingerprints_at(None, history.project, {r.cell for r in judged}, progress))

    def is_of_today(record: Record) -> bool:
        if record.cell not in today:  # It cannot run, and its record says so.
            return not record.fingerprint
        return has_fingerprint(record, today[record.cell])

    measured = {record.cell for record in judged if is_of_today(record)}
    return [cell for cell in cells if cell not in measured]


def _is_measured(machines: list["_OnMachine"]) -> bool:
    able = [one for one in machines if not one.is_unavailable] or machines
    needs = {metric: [one for one in able if one.had(metric)] for metric in (BROKEN, *_CHANGE_OF)}
    is_checked = any(one.is_checked for one in able)
    if not is_checked and (needs[BROKEN] or not any(one.has_anything for one in able)):
        return False
    return all(
        any(one.connects(metric) for one in needs[metric]) for metric in _CHANGE_OF if needs[metric]
    )


@dataclass(frozen=True)
class _OnMachine:
    """One cell on one machine, seen from the checked-out commit."""

    history: History
    key: SeriesKey

    @property
    def is_unavailable(self) -> bool:
        return any(record.status is Status.UNAVAILABLE for record in self._verdicts())

    @property
    def has_anything(self) -> bool:
        return any(one.last == self._head for one in self.history.series_of.get(self.key, ()))

    @property
    def is_checked(self) -> bool:
        is_in_series = any(points.places[-1] == self._head for points in self._points(BROKEN))
        return is_in_series or any(not gate.is_undecided for gate in self._gates())

    def had(self, metric: Metric) -> bool:
        """Whether an earlier commit has the metric."""
        return any(points.places[0] < self._head for points in self._points(metric))

    def connects(self, metric: Metric) -> bool:
        """Whether a change of the metric since the last commit that has it would have shown."""
        if any(not record.ran for record in self._verdicts()):
            return True  # It has no figures, and its status says why.
        # What was followed rests on comparisons, which may have been lost with their commits.
        places = self.history.timeline.places
        followed = {places[commit] for commit in self.history.follower.origins.get(self.key, ())}
        for points in self._points(metric):
            own = [place for place in points.places.tolist() if place not in followed]
            if self._reach(own[-1] if own else int(points.places[0]), metric) == self._head:
                return True
        return False

    @property
    def _head(self) -> int:
        return len(self.history.timeline.commits) - 1

    def _points(self, metric: Metric) -> list[Points]:
        return points_of(self.history.series_of.get(self.key, ()), metric)

    def _comparisons(self) -> Iterator[tuple[int, int, StoredComparison]]:
        """Those of the suite's own cell, with the places of their ends. -1 is off the timeline."""
        places = self.history.timeline.places
        for one in self.history.index.commit_comparisons.get(self.key, ()):
            if not one.record.run.arguments:
                yield places.get(one.base or "", -1), places.get(one.head or "", -1), one

    def _gates(self) -> list[Record]:
        """The comparisons that judged the outputs of the checked-out commit."""
        return [
            one.record
            for base, head, one in self._comparisons()
            if min(base, head) >= 0 and one.record.tells_if_right and not one.link
            if self.history.follower.last_unchanged(self.key, head) == self._head
        ]

    def _verdicts(self) -> list[Record]:
        record = self.history.index.at_newest_commit.get(self.key)
        is_at_head = record and self.history.timeline.places[str(record.commit)] == self._head
        return [record] if record and is_at_head else self._gates()[-1:]

    def _reach(self, start: int, metric: Metric) -> int:
        """The last place to which unchanged commits and comparisons lead without a gap."""
        reached = self.history.follower.last_unchanged(self.key, start)
        for base, head, one in sorted(self._comparisons(), key=lambda ends: ends[:2]):
            change = one.changes.get(_CHANGE_OF[metric].name)
            is_decided = one.is_unchanged or (change and change.verdict is not Verdict.UNSURE)
            if is_decided and 0 <= base <= reached < head:
                reached = self.history.follower.last_unchanged(self.key, head)
        return reached
