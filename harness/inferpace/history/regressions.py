"""Where a cell got slower or larger: the history's steps, set against what taking turns found."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from inferpace import units
from inferpace.history.alerts import Alert, Kind
from inferpace.history.cell_history import CellHistory, Duel
from inferpace.history.change_points import Step, find_steps, may_have_risen
from inferpace.history.timeline import Commit
from inferpace.metrics import METRICS, Metric
from inferpace.results.records import Record
from inferpace.suite.thresholds import threshold_for
from inferpace.verdicts import Change, Verdict


def find_regressions(dossier: CellHistory) -> list[Alert]:
    """One for all the metrics whose steps overlap, as sure as the surest."""
    places = dossier.archive.timeline.places

    def place(commit: Commit | None) -> float:
        return places[commit.hash] if commit else math.inf

    def belongs(concern: Alert, other: Alert) -> bool:
        alike = (concern.arguments, concern.gradual) == (other.arguments, other.gradual)
        if not (alike and place(concern.before) < place(other.after)):
            return False
        return concern.metrics != other.metrics or concern.where == other.where

    found = [c for m in METRICS.values() if m.gate for c in _Inquiry(dossier, m).concerns()]
    groups: list[list[Alert]] = []
    for concern in sorted(found, key=lambda one: place(one.before)):
        if group := next((g for g in groups if all(belongs(concern, o) for o in g)), None):
            group.append(concern)
        else:
            groups.append([concern])
    return [_joined(group, place) for group in groups]


def _joined(group: list[Alert], place: Callable[[Commit | None], float]) -> Alert:
    kind = min((concern.kind for concern in group), key=list(Kind).index)
    alike = list({concern.metrics: concern for concern in group if concern.kind is kind}.values())
    alike.sort(key=lambda concern: list(METRICS).index(concern.metrics[0]))
    return replace(
        max(alike, key=lambda concern: concern.ratio),
        what="; ".join(concern.what for concern in alike),
        before=min((concern.before for concern in alike), key=place),
        after=max((concern.after for concern in alike), key=place),
        metrics=tuple(concern.metrics[0] for concern in alike),
        changes=tuple(dict.fromkeys(text for concern in alike for text in concern.changes)),
    )


@dataclass
class _Inquiry:
    dossier: CellHistory
    metric: Metric

    def __post_init__(self) -> None:
        self._duels = self.dossier.duels(self._decides)
        self._falls: list[Step] = []
        self._cited: list[Duel] = []

    def concerns(self) -> Iterator[Alert]:
        for series in self.dossier.series:
            if (points := series.metrics.get(self.metric.name)) and points.values[-1] > 0:
                threshold = self._threshold(float(points.values[-1]))
                if not (self._duels or may_have_risen(points, threshold)):
                    continue
                steps = find_steps(points, threshold)
                self._falls = max(self._falls, steps.falls, key=len)
                for step in steps.rises:
                    judged = self._judged(step, threshold)
                    yield replace(judged, source=series.source, gradual=step.gradual)
        # Taking turns finds changes that are too small to show in the history.
        for duel in self._duels:
            change = self._change(duel)
            if change.verdict is Verdict.WORSE and duel not in self._cited:
                left = change.ratio * self._made_good(duel)
                # Of a large change, the measurements' own errors may leave a little.
                if left > max(1 + change.threshold / 2, change.ratio**0.05):
                    since = f", since down to {units.percent(left)}" * (left < change.ratio)
                    what, options = self._by_turns(duel) + since, duel.line.run.arguments
                    found = self._concern(Kind.CONFIRMED, what, duel.base, duel.head, left)
                    yield replace(found, arguments=options)

    def _judged(self, step: Step, threshold: float) -> Alert:
        levels = " → ".join(units.amount(self.metric.unit, size) for size in (step.old, step.new))
        size = f"{units.percent(step.ratio)}{' gradually' * step.gradual} ({levels})"
        ends = step.before, step.after
        for duel in reversed(self._duels):
            change, turns = self._change(duel), self._by_turns(duel)
            if duel.head is None or duel.line.run.arguments:
                continue
            alone = duel.spans(*ends) and not any(
                duel.spans(s.before, s.after) for s in self._falls
            )
            if alone and (change.high or math.inf) <= 1 + threshold:
                return self._concern(Kind.CLEARED, f"{size}, but {turns}", *ends, 1)
            # A far smaller change is another one.
            if change.verdict is Verdict.WORSE and change.ratio**2 >= step.ratio:
                if step.before <= duel.base and duel.head <= step.after:
                    self._cited.append(duel)
                    what = f"{turns}, and {size} in the history"
                    return self._concern(Kind.CONFIRMED, what, duel.base, duel.head, change.ratio)
                if duel.spans(*ends):
                    self._cited.append(duel)
                    commits = self.dossier.archive.timeline.commits
                    wider = f"from {commits[duel.base].short} to {commits[duel.head].short}"
                    return self._concern(
                        Kind.CONFIRMED, f"{size}, within {turns} {wider}", *ends, step.ratio
                    )
        return self._concern(Kind.SUSPECTED, size, *ends, step.ratio)

    def _made_good(self, duel: Duel) -> float:
        """The ratio of what came after it, by comparisons or by the history."""
        if duel.head is None:
            return 1
        by_turns, reached = 1.0, duel.head
        for later in sorted(self._duels, key=lambda one: one.head or 0):
            change = self._change(later)
            if later.line.run.arguments != duel.line.run.arguments or (later.head or 0) <= reached:
                continue
            if later.base <= duel.base and change.verdict is not Verdict.WORSE:
                return 0
            if later.base >= reached and change.verdict is Verdict.BETTER:
                by_turns, reached = by_turns * change.ratio, later.head or 0
        return min(by_turns, math.prod(s.ratio for s in self._falls if s.after > duel.head))

    def _decides(self, line: Record) -> bool:
        change = line.changes.get(self.metric.name)
        return bool(change and change.verdict is not Verdict.UNSURE)

    def _change(self, duel: Duel) -> Change:
        return duel.line.changes[self.metric.name]

    def _by_turns(self, duel: Duel) -> str:
        change = self._change(duel)
        return f"{units.percent(change.ratio)}{units.interval(change.low, change.high)} in turns"

    def _threshold(self, value: float) -> float:
        suite, model = self.dossier.archive.project.suite, self.dossier.spot[1].model
        own = suite.models[model].threshold if model in suite.models else {}
        return threshold_for(self.metric, value, [own, suite.threshold])

    def _concern(
        self, kind: Kind, what: str, before: int, after: int | None, ratio: float
    ) -> Alert:
        name = self.metric.name
        return self.dossier.concern(
            kind, f"{name} {what}", before, after, ratio=ratio, metrics=(name,)
        )
