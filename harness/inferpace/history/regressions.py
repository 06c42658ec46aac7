"""Alerts for a cell that got slower or larger: the history's steps, checked by comparisons."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from inferpace import units
from inferpace.history.alerts import Alert, AlertKind
from inferpace.history.cell_history import CellHistory, CommitComparison
from inferpace.history.change_points import Step
from inferpace.history.record_index import StoredComparison
from inferpace.history.stretches import raw_steps
from inferpace.metrics import IN_TABLE_ORDER, METRICS, Metric
from inferpace.suite.thresholds import threshold_for
from inferpace.system.git import Commit
from inferpace.verdicts import Change, Verdict


def find_regressions(history: CellHistory) -> list[Alert]:
    """The cell's regressions. Metrics whose steps overlap share an alert, of the surest kind."""
    places = history.timeline.places

    def place(commit: Commit | None) -> float:
        return places[commit.hash] if commit else math.inf

    def belongs(alert: Alert, other: Alert) -> bool:
        alike = (alert.arguments, alert.gradual) == (other.arguments, other.gradual)
        if not (alike and place(alert.before) < place(other.after)):
            return False
        return alert.metrics != other.metrics or (alert.before, alert.after) == (
            other.before,
            other.after,
        )

    gated = [metric for metric in METRICS.values() if metric.gate]
    found = [alert for metric in gated for alert in _MetricHistory(history, metric).alerts()]
    groups: list[list[Alert]] = []
    for alert in sorted(found, key=lambda one: place(one.before)):
        for group in groups:
            if all(belongs(alert, other) for other in group):
                group.append(alert)
                break
        else:
            groups.append([alert])
    return [_merged(group, place) for group in groups]


def _merged(group: list[Alert], place: Callable[[Commit | None], float]) -> Alert:
    kind = min((alert.kind for alert in group), key=list(AlertKind).index)
    alike = list({alert.metrics: alert for alert in group if alert.kind is kind}.values())
    alike.sort(key=lambda alert: IN_TABLE_ORDER.index(METRICS[alert.metrics[0]]))
    return replace(
        max(alike, key=lambda alert: alert.ratio),
        status=alike[0].status,
        findings=tuple(alert.what for alert in alike),
        before=min((alert.before for alert in alike), key=place),
        after=max((alert.after for alert in alike), key=place),
        metrics=tuple(alert.metrics[0] for alert in alike),
        changes=tuple(dict.fromkeys(text for alert in alike for text in alert.changes)),
    )


@dataclass
class _MetricHistory:
    """The steps and comparisons of one metric of one cell."""

    history: CellHistory
    metric: Metric

    def __post_init__(self) -> None:
        self._comparisons = self.history.comparisons(self._decides)
        self._falls: list[Step] = []
        self._cited: list[CommitComparison] = []

    def alerts(self) -> Iterator[Alert]:
        for series in self.history.series:
            if (points := series.metrics.get(self.metric.name)) and points.values[-1] > 0:
                threshold = self._threshold(float(points.values[-1]))
                versions, name = self.history.versions, self.metric.name
                steps = raw_steps(points, versions, name, threshold, falls=bool(self._comparisons))
                self._falls = max(self._falls, steps.falls, key=len)
                for step in steps.rises:
                    judged = self._judged(step, threshold)
                    yield replace(judged, source=series.source, gradual=step.gradual)
        # Taking turns finds changes that are too small to show in the history.
        for comparison in self._comparisons:
            change = self._change(comparison)
            is_news = comparison not in self._cited and not self._is_told_better(comparison)
            if change.verdict is Verdict.WORSE and is_news:
                left = change.ratio * self._recovery(comparison)
                # Of a large change, the measurements' own errors may leave a little.
                if left > max(1 + change.threshold / 2, change.ratio**0.05):
                    what = self._by_turns(comparison)
                    if left < change.ratio:
                        what += f", now only {units.change(self.metric.unit, left)}"
                    ends = comparison.base, comparison.head
                    found = self._alert(AlertKind.CONFIRMED, what, *ends, left)
                    arguments, gradual = comparison.record.run.arguments, comparison.is_with_anchor
                    yield replace(found, arguments=arguments, gradual=gradual)

    def _is_told_better(self, comparison: CommitComparison) -> bool:
        """Whether a longer creep includes it, or the history's own steps within it explain it."""
        worse = [one for one in self._comparisons if self._change(one).verdict is Verdict.WORSE]
        creeps = [one for one in worse if one.is_with_anchor]
        creeps = [one for one in creeps if not any(other.holds(one) for other in creeps)]
        if comparison.is_with_anchor:
            return comparison not in creeps
        steps = [one for one in worse if one.stored.link and not one.is_with_anchor]
        within = [self._change(one) for one in steps + creeps if comparison.holds(one)]
        if not within or comparison.record.run.arguments:
            return False
        change = self._change(comparison)
        explained = math.prod(one.high or one.ratio for one in within)
        return (change.low or change.ratio) <= explained * (1 + change.threshold)

    def _judged(self, step: Step, threshold: float) -> Alert:
        levels = " → ".join(units.amount(self.metric.unit, size) for size in (step.old, step.new))
        gradually = ", gradually" if step.gradual else ""
        size = f"{units.change(self.metric.unit, step.ratio)} ({levels}){gradually}"
        ends = step.before, step.after
        for comparison in reversed(self._comparisons):
            change, turns = self._change(comparison), self._by_turns(comparison)
            base, head, spans = comparison.base, comparison.head, comparison.spans
            if head is None or comparison.record.run.arguments:
                continue
            has_fall = any(spans(fall.before, fall.after) for fall in self._falls)
            # A link across a restart could not see what caused that, such as another runtime.
            may_clear = not (has_fall or comparison.stored.link)
            if spans(*ends) and may_clear and (change.high or math.inf) <= 1 + threshold:
                return self._alert(AlertKind.CLEARED, f"{size}, but {turns}", *ends, 1)
            # A far smaller change is another one.
            if change.verdict is Verdict.WORSE and change.ratio**2 >= step.ratio:
                if step.before <= base and head <= step.after:
                    self._cited.append(comparison)
                    what = f"{turns}, and {size} in the history"
                    return self._alert(AlertKind.CONFIRMED, what, base, head, change.ratio)
                if spans(*ends):
                    self._cited.append(comparison)
                    commits = self.history.timeline.commits
                    wider = f"from {commits[base].short} to {commits[head].short}"
                    what = f"{size}, within {turns} {wider}"
                    return self._alert(AlertKind.CONFIRMED, what, *ends, step.ratio)
        return self._alert(AlertKind.SUSPECTED, size, *ends, step.ratio)

    def _recovery(self, comparison: CommitComparison) -> float:
        """The ratio of the improvements since, by later comparisons or by the history."""
        if comparison.head is None:
            return 1
        by_turns, reached = 1.0, comparison.head
        arguments = comparison.record.run.arguments
        for later in sorted(self._comparisons, key=lambda one: one.head or 0):
            change = self._change(later)
            if later.record.run.arguments != arguments or (later.head or 0) <= reached:
                continue
            if later.base <= comparison.base and change.verdict is not Verdict.WORSE:
                return 0
            if later.base >= reached and change.verdict is Verdict.BETTER:
                by_turns, reached = by_turns * change.ratio, later.head or 0
        # Raw times do not undo what the history itself found in turns.
        raw = [] if comparison.stored.link else self._falls
        falls = (fall.ratio for fall in raw if fall.after > comparison.head)
        return min(by_turns, math.prod(falls), self._fall_in_turns(comparison))

    def _fall_in_turns(self, comparison: CommitComparison) -> float:
        """How far the series has fallen since, by ratios alone, if that is beyond the threshold."""
        place, threshold = comparison.head or 0, self._change(comparison).threshold
        name, versions, fall = self.metric.name, self.history.versions, 1.0
        for points in filter(None, (series.metrics.get(name) for series in self.history.series)):
            then, now = versions.get(place), versions.get(int(points.places[-1]))
            if (old := points.at(place)) and then and now and then.is_joined(now, name):
                fall = min(fall, float(points.values[-1]) / old)
        return fall if fall < 1 / (1 + threshold) else 1

    def _decides(self, comparison: StoredComparison) -> bool:
        change = comparison.changes.get(self.metric.name)
        return bool(change and change.verdict is not Verdict.UNSURE)

    def _change(self, comparison: CommitComparison) -> Change:
        return comparison.stored.changes[self.metric.name]

    def _by_turns(self, comparison: CommitComparison) -> str:
        gradually = ", gradually" if comparison.is_with_anchor else ""
        return f"{self._change(comparison).in_words(self.metric)} in turns{gradually}"

    def _threshold(self, value: float) -> float:
        suite, model = self.history.suite, self.history.key[1].model
        own = suite.models[model].threshold if model in suite.models else {}
        return threshold_for(self.metric, value, [own, suite.threshold])

    def _alert(
        self, kind: AlertKind, what: str, before: int, after: int | None, ratio: float
    ) -> Alert:
        metric, word = self.metric, "slower" if self.metric.is_timed else "larger"
        statuses = {AlertKind.CONFIRMED: f"got {word}", AlertKind.SUSPECTED: f"maybe {word}"}
        status = statuses.get(kind, "cleared")
        what = f"{metric.title}: {what}"
        return self.history.alert(
            kind, status, what, before, after, ratio=ratio, metrics=(metric.name,)
        )
