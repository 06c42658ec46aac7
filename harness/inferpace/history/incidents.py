"""Alerts that have one cause, such as a commit that slows a model on every backend and machine."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from inferpace import units
from inferpace.history.alerts import Alert, AlertKind, command_for
from inferpace.history.timeline import Timeline
from inferpace.metrics import METRICS
from inferpace.system.git import Commit

_MOST_NAMED = 3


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
        """The names of its models or, of many, their number."""
        names = list(dict.fromkeys(alert.cell.model for alert in self.alerts))
        return ", ".join(names) if len(names) <= _MOST_NAMED else units.count(len(names), "model")

    @property
    def changes(self) -> list[str]:
        """What else changed there, such as the release of a runtime."""
        return list(dict.fromkeys(text for alert in self.alerts for text in alert.changes))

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


def gather_incidents(alerts: Iterable[Alert], timeline: Timeline) -> list[Incident]:
    """The alerts in groups, which keep their order."""
    places = timeline.places
    by_model: dict[object, list[list[Alert]]] = defaultdict(list)
    for alert in alerts:
        groups = by_model[_trouble(alert), alert.cell.model]
        # Machines may have been measured at different commits.
        if fitting := next((g for g in groups if _overlap([*g, alert], places)), None):
            fitting.append(alert)
        else:
            groups.append([alert])
    by_commits: dict[object, list[Alert]] = defaultdict(list)
    for group in (group for groups in by_model.values() for group in groups):
        by_commits[_trouble(group[0]), _overlap(group, places)] += group
    incidents = [_incident(group, timeline) for group in by_commits.values()]
    return sorted(incidents, key=lambda incident: list(AlertKind).index(incident.kind))


def _trouble(alert: Alert) -> object:
    """What two alerts must share in order to be one thing, which one command shows."""
    kind = AlertKind.CONFIRMED if alert.kind is AlertKind.SUSPECTED else alert.kind
    is_of_accuracy = not all(METRICS[name].gate for name in alert.metrics)
    where = "at a commit" if alert.after else bool(alert.before)
    return kind, is_of_accuracy, alert.gradual, alert.arguments, where


def _span(alert: Alert, places: Mapping[str, int]) -> tuple[float, float]:
    first = places[alert.before.hash] if alert.before else -math.inf
    return first, places[alert.after.hash] if alert.after else math.inf


def _overlap(alerts: list[Alert], places: Mapping[str, int]) -> tuple[float, float] | None:
    firsts, lasts = zip(*(_span(alert, places) for alert in alerts), strict=True)
    return (max(firsts), min(lasts)) if max(firsts) < min(lasts) else None


def _incident(alerts: list[Alert], timeline: Timeline) -> Incident:
    places = timeline.places
    alerts.sort(key=lambda alert: list(AlertKind).index(alert.kind))
    by_start = sorted(alerts, key=lambda alert: _span(alert, places)[0])
    by_end = sorted(alerts, key=lambda alert: _span(alert, places)[1])
    before, after = by_start[-1].before, by_end[0].after
    commits = places[after.hash] - places[before.hash] if before and after else 0
    # Only a comparison that spans all of a suspected step can clear it.
    earliest = next((alert.before for alert in by_start if alert.before), None)
    command = command_for(alerts, earliest, by_end[-1].after)
    return Incident(alerts, before, after, commits, command)
