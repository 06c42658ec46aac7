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
    suspects: list[Commit]
    """The commits that may be its cause, if it began between two."""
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
        """Where it began, as the words that go before its `culprit`, if it has one."""
        if not self.before:
            return "since its first result, at" if self.after else "in the latest run"
        if not self.after:
            return f"in the working tree, against {self.before.short}"
        if self.culprit:
            return "at"
        how = "gradually, over" if self.alerts[0].gradual else "at one of"
        return f"{how} the {len(self.suspects)} commits up to {self.after.short}"

    @property
    def culprit(self) -> Commit | None:
        """The one commit at which it began or was first seen, if that is known."""
        return None if len(self.suspects) > 1 else self.after

    @property
    def named_suspects(self) -> list[Commit]:
        """Its suspects, if they are several and yet few enough to list."""
        return self.suspects if 1 < len(self.suspects) <= _SHORT_RANGE else []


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


def gather_incidents(alerts: Sequence[Alert], timeline: Timeline, here: str) -> list[Incident]:
    """The alerts in groups, the gravest first. `here` is the name of this machine."""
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
    incidents = [
        _incident(one.alerts, timeline, here) for groups in found.values() for one in groups
    ]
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


def _incident(alerts: list[Alert], timeline: Timeline, here: str) -> Incident:
    places = timeline.places
    alerts.sort(key=lambda alert: alert.gravity)
    by_start = sorted(alerts, key=lambda alert: _span(alert, places)[0])
    by_end = sorted(alerts, key=lambda alert: _span(alert, places)[1])
    before, after = by_start[-1].before, by_end[0].after
    ends = [places[commit.hash] + 1 for commit in (before, after) if commit]
    suspects = timeline.commits[ends[0] : ends[1]] if before and after else []
    # Only a comparison that spans all of a suspected step can clear it.
    earliest = next((alert.before for alert in by_start if alert.before), None)
    # And it must be filed under the name of the machine that has the step.
    machines = {alert.machine for alert in alerts}
    name = None if here in machines or len(machines) > 1 else alerts[0].machine
    command = command_for(alerts, earliest, by_end[-1].after, name)
    return Incident(alerts, before, after, suspects, command)
