"""Alerts that have one cause, such as a commit that slows a model on every backend and machine."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from inferpace import units
from inferpace.history.alerts import Alert, AlertKind, command_for
from inferpace.history.timeline import Timeline
from inferpace.metrics import METRICS
from inferpace.system.git import Commit

_SHORT_RANGE = 5
"""Noise leaves the commit of a step in doubt by up to so many."""


@dataclass(frozen=True)
class Incident:
    """The alerts of one kind of trouble that began at the same commits."""

    alerts: list[Alert]
    """The gravest first."""
    before: Commit | None
    after: Commit | None
    """The commits that all the alerts have between their own two, as in `Alert`."""
    commits: int
    """How many commits may be its cause."""
    command: str
    """The shell command that shows all of it again."""

    @property
    def kind(self) -> AlertKind:
        """The kind of its gravest alert."""
        return self.alerts[0].kind

    @property
    def status(self) -> str:
        """The status of its gravest alert."""
        return self.alerts[0].status

    @property
    def models(self) -> str:
        """The names of its first few models."""
        return units.listed(list(dict.fromkeys(alert.cell.model for alert in self.alerts)))

    @property
    def changes(self) -> list[str]:
        """What else changed there, such as the release of a runtime."""
        return list(dict.fromkeys(text for alert in self.alerts for text in alert.changes))

    def own_range(self, alert: Alert) -> str:
        """Between which commits one of its alerts began, if less is known of that than of all."""
        if (alert.before, alert.after) == (self.before, self.after) or not alert.after:
            return ""
        if not alert.before:
            return f"since its first result, at {alert.after.short}"
        return f"between {alert.before.short} and {alert.after.short}"

    @property
    def when(self) -> str:
        """Where it began, as the words that go before its `after` commit, if it has one."""
        if not self.before:
            return "since its first result, at" if self.after else "in the latest run"
        if not self.after:
            return f"in the working tree, against {self.before.short}"
        if self.commits == 1:
            return "at"
        how = "gradually, over" if self.alerts[0].gradual else "at one of"
        return f"{how} the {self.commits} commits after {self.before.short}, up to"


@dataclass
class _Group:
    alerts: list[Alert]
    first: float
    last: float
    """The places between which all its alerts began."""

    def takes(self, alert: Alert, first: float, last: float) -> bool:
        """Whether an alert that began between these places may have the same cause."""
        if max(first, self.first) >= min(last, self.last):
            return False
        # A long range holds many causes. It counts for the same model, as on another machine.
        is_near = last - first <= _SHORT_RANGE or (first, last) == (self.first, self.last)
        return is_near or any(one.cell.model == alert.cell.model for one in self.alerts)


def gather_incidents(alerts: Sequence[Alert], timeline: Timeline) -> list[Incident]:
    """The alerts in groups, the gravest first."""
    spans = [_span(alert, timeline.places) for alert in alerts]
    found: dict[object, list[_Group]] = defaultdict(list)
    # The best dated first, so that the others join them.
    for alert, (first, last) in sorted(zip(alerts, spans, strict=True), key=_length):
        groups = found[_trouble(alert)]
        if group := next((one for one in groups if one.takes(alert, first, last)), None):
            group.alerts.append(alert)
            group.first, group.last = max(first, group.first), min(last, group.last)
        else:
            groups.append(_Group([alert], first, last))
    incidents = [_incident(one.alerts, timeline) for groups in found.values() for one in groups]
    return sorted(incidents, key=lambda incident: incident.alerts[0].gravity)


def _length(dated: tuple[Alert, tuple[float, float]]) -> float:
    first, last = dated[1]
    return last - first


def _trouble(alert: Alert) -> object:
    """What two alerts must share in order to be one thing, which one command shows."""
    kind = AlertKind.CONFIRMED if alert.kind is AlertKind.SUSPECTED else alert.kind
    is_of_accuracy = not all(METRICS[name].gate for name in alert.metrics)
    where = "at a commit" if alert.after else bool(alert.before)
    return kind, is_of_accuracy, alert.gradual, alert.arguments, where


def _span(alert: Alert, places: Mapping[str, int]) -> tuple[float, float]:
    first = places[alert.before.hash] if alert.before else -math.inf
    return first, places[alert.after.hash] if alert.after else math.inf


def _incident(alerts: list[Alert], timeline: Timeline) -> Incident:
    places = timeline.places
    alerts.sort(key=lambda alert: alert.gravity)
    by_start = sorted(alerts, key=lambda alert: _span(alert, places)[0])
    by_end = sorted(alerts, key=lambda alert: _span(alert, places)[1])
    before, after = by_start[-1].before, by_end[0].after
    commits = places[after.hash] - places[before.hash] if before and after else 0
    # Only a comparison that spans all of a suspected step can clear it.
    earliest = next((alert.before for alert in by_start if alert.before), None)
    command = command_for(alerts, earliest, by_end[-1].after)
    return Incident(alerts, before, after, commits, command)
