"""The answer of a report: what needs attention, and what it cannot tell."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from inferpace import units
from inferpace.errors import Status
from inferpace.history.alerts import Alert, AlertKind
from inferpace.history.caveats import Caveat, find_caveats
from inferpace.history.incidents import Incident, gather_incidents
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey
from inferpace.history.scanning import find_alerts, is_current
from inferpace.history.timeline import Timeline
from inferpace.progress import Progress
from inferpace.results.cell import Finding
from inferpace.results.records import Record


@dataclass(frozen=True)
class Assessment:
    """All that a history gives reason to look at."""

    alerts: list[Alert]
    """The gravest first."""
    incidents: list[Incident]
    """The same alerts, in groups."""
    caveats: list[Caveat]
    notes: list[str]
    """What a reader should know, and need not act on."""
    is_empty: bool
    """There are no results at all."""
    statuses: dict[SeriesKey, str]
    """Each cell's status when its outputs were last judged, or that it has left the suite."""

    @classmethod
    def of(cls, history: History, progress: Progress) -> Self:
        """Search a history."""
        alerts, index = find_alerts(history), history.index
        alerted = {(a.machine, a.cell) for a in alerts if a.kind is not AlertKind.CLEARED}
        caveats = find_caveats(history, alerted, progress)
        is_empty = not (history.series or index.latest or index.latest_comparison)
        incidents = gather_incidents(alerts, history.timeline, history.this_machine)
        statuses: dict[SeriesKey, str] = {key: one.status for key, one in index.judged.items()}
        gone = (key for key in [*statuses, *history.series_of] if not is_current(history, key))
        statuses |= dict.fromkeys(gone, Finding.REMOVED)
        return cls(alerts, incidents, caveats, _notes(history), is_empty, statuses)

    @property
    def problems(self) -> list[Incident]:
        """The incidents that need attention. A cleared step needs none."""
        return [incident for incident in self.incidents if incident.kind is not AlertKind.CLEARED]

    @property
    def is_clean(self) -> bool:
        """Whether there are results, and they show that all is well."""
        return not (self.problems or self.caveats or self.is_empty)

    @property
    def headline(self) -> str:
        """The answer in one sentence."""
        if count := len(self.problems):
            return f"{units.count(count, 'problem')} {'needs' if count == 1 else 'need'} attention."
        if self.is_empty:
            return "There are no results yet."
        return "Nothing needs attention." if self.is_clean else "No answer yet."

    @cached_property
    def gravest(self) -> dict[SeriesKey, Alert]:
        """For each cell that needs attention on a machine, its gravest alert."""
        pressing = (alert for alert in reversed(self.alerts) if alert.kind is not AlertKind.CLEARED)
        return {(alert.machine, alert.cell): alert for alert in pressing}

    @cached_property
    def faults(self) -> dict[SeriesKey, str]:
        """The status of each cell that drifts or is broken."""
        return {key: alert.status for key, alert in self.gravest.items() if not alert.metrics}

    def is_from_before(self, record: Record, timeline: Timeline) -> bool:
        """Whether a run that was right saw another version than the one with the alert."""
        alert = self.gravest.get((record.machine, record.cell))
        if not alert or record.status is not Status.OK:
            return False
        if alert.after and record.commit:
            return timeline.places[record.commit] < timeline.places[alert.after.hash]
        return bool(record.commit or record.run.files or not alert.metrics)

    def status_of(self, key: SeriesKey, otherwise: str) -> str:
        """What a cell on a machine is called in every table. `otherwise` is for one unrecorded."""
        alert = self.gravest.get(key)
        return alert.status if alert else self.statuses.get(key, otherwise)


def _notes(history: History) -> list[str]:
    notes, head, follower = [], history.timeline.head, history.follower
    if head and follower.followed:
        origins = units.listed(sorted(commit[:8] for commit in follower.followed))
        notes.append(
            f"The checked-out commit {head.short} was not measured in full itself. Results of "
            f"{origins} count for this branch where a cell's fingerprint is the same, as it is "
            "after a commit is reworded, squashed or merged."
        )
    if others := follower.elsewhere - follower.followed:
        notes.append(
            f"The results of {units.count(len(others), 'commit')} are left out, since they were "
            "made on another branch or before this one was rewritten."
        )
    return notes
