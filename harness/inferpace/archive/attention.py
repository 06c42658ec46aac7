"""What needs attention: regressions, and cells that drift or have stopped running."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from inferpace import units
from inferpace.archive.digest import Spot
from inferpace.archive.reading import Archive
from inferpace.archive.series import Series
from inferpace.archive.steps import Step, Steps, find_steps
from inferpace.archive.timeline import Commit
from inferpace.cells import Cell
from inferpace.errors import Status
from inferpace.metrics import BROKEN, DRIFT_MAX_ABS, METRICS, Metric
from inferpace.results.pairing import Finding
from inferpace.results.stored import Line
from inferpace.suite.thresholds import threshold_for
from inferpace.verdicts import Verdict

_GLANCE = "asv-quick"


class Kind(StrEnum):
    """The gravest first."""

    DRIFTED = "drifted"
    BROKEN = "broken"
    CONFIRMED = "confirmed regression"
    SUSPECTED = "suspected regression"
    CLEARED = "cleared step"
    """The history shows it, and taking turns found no change."""


@dataclass(frozen=True)
class Concern:
    kind: Kind
    machine: str
    cell: Cell
    what: str
    before: Commit | None = None
    after: Commit | None = None
    """None: it was seen in a run of no one commit."""
    ratio: float = 1
    metrics: tuple[str, ...] = ()
    source: str = ""
    changes: tuple[str, ...] = ()
    """Which of the runtime, the model and the baseline changed there."""
    command: str = ""

    @property
    def where(self) -> str:
        if self.before:
            return f"{self.before.short} → {self.after.short if self.after else 'working tree'}"
        return f"since {self.after.short}, its first result" if self.after else "in the latest run"


def find_concerns(archive: Archive) -> list[Concern]:
    by_spot: dict[Spot, list[Series]] = defaultdict(list)
    for series in archive.series:
        if series.driver != _GLANCE:
            by_spot[series.machine, series.cell].append(series)
    spots = dict.fromkeys([*by_spot, *archive.digest.latest, *archive.digest.duels])
    concerns = [c for spot in spots for c in _Inquiry(archive, spot, by_spot[spot]).concerns()]
    return sorted(concerns, key=lambda concern: (list(Kind).index(concern.kind), -concern.ratio))


class _Inquiry:
    """Into one cell on one machine."""

    def __init__(self, archive: Archive, spot: Spot, series: list[Series]) -> None:
        self._archive, self._spot, self._series = archive, spot, series
        self._machine, self._cell = spot
        self._commits, self._places = archive.timeline.commits, archive.timeline.places
        self._duels = archive.digest.duels.get(spot, [])
        self._latest = archive.digest.latest.get(spot)
        self._falls: dict[str, list[Step]] = defaultdict(list)
        self._cited: set[tuple[int, str]] = set()

    def concerns(self) -> Iterator[Concern]:
        file = self._latest and self._latest.run.files.get(self._cell.model)
        if not (file or self._is_in_suite()):
            return
        faults = [*filter(None, map(self._lasting_fault, self._series))]
        found = faults[-1:] or [*filter(None, [self._compared_fault(), self._latest_fault()])][:1]
        rises = [concern for series in self._series for concern in self._rises(series)]
        for concern in found + _grouped([*rises, *self._confirmed_alone()]):
            yield replace(concern, changes=self._changes(concern), command=self._command(concern))

    def _is_in_suite(self) -> bool:
        suite, cell = self._archive.project.suite, self._cell
        if not suite.models or not self._series:
            return not suite.models or cell.model in suite.models
        listed = cell.backend in suite.backends and cell.device in suite.devices
        return listed and cell.model in suite.models

    def _concern(self, kind: Kind, what: str, before: int | None, after: int | None) -> Concern:
        first, last = (None if place is None else self._commits[place] for place in (before, after))
        return Concern(kind, self._machine, self._cell, what, first, last)

    def _lasting_fault(self, series: Series) -> Concern | None:
        broken = series.metrics.get(BROKEN.name)
        if not (broken and broken.values[-1]):
            return None
        last = int(broken.places[-1])
        if any(self._is_right_after(other, last) for other in self._series):
            return None
        right = broken.places[broken.values == 0]
        before = int(right[-1]) if right.size else None
        after = int(broken.places[broken.places > (-1 if before is None else before)][0])
        line = self._archive.digest.committed.get(self._spot)
        errors = series.metrics.get(DRIFT_MAX_ABS.name)
        if line and line.status is not Status.OK and self._places[str(line.commit)] == last:
            if before is None and not line.status.is_fault:
                return None  # It never ran here, and that is no news.
            return self._concern(*_described(line), before, after)
        if errors and (error := errors.at(last)) is not None:
            what = f"beyond its tolerance, with a largest error of {units.error(error)}"
            return self._concern(Kind.DRIFTED, what, before, after)
        what = "it does not run, or its outputs have the wrong shape or are not finite"
        return self._concern(Kind.BROKEN, what, before, after)

    @staticmethod
    def _is_right_after(series: Series, place: int) -> bool:
        broken = series.metrics.get(BROKEN.name)
        return bool(broken and broken.places[-1] > place and not broken.values[-1])

    def _latest_fault(self) -> Concern | None:
        line = self._latest
        if not (line and line.status.is_fault):
            return None
        place = self._places.get(line.commit or "")
        if line.commit and (
            place is None or any(self._is_right_after(s, place) for s in self._series)
        ):
            return None
        return self._concern(*_described(line), None, None)

    def _compared_fault(self) -> Concern | None:
        """One that a comparison found, and no later result has seen mended."""
        for line, before, after in self._standing():
            if line.finding not in (Finding.STOPPED, Finding.NEW_FAULT):
                continue
            later = [other for other in self._duels if self._follows(other, line)]
            mended = any(other.is_right for other in later) or (
                any(self._is_right_after(s, after - 1) for s in self._series)
                if after is not None
                else self._latest and self._latest.run.started > line.run.started
            )
            if not mended:
                return self._concern(*_described(line), before, after)
        return None

    def _rises(self, series: Series) -> Iterator[Concern]:
        for name, points in series.metrics.items():
            if (metric := METRICS[name]).gate and points.values[-1]:
                steps: Steps = find_steps(points, self._threshold(metric, float(points.values[-1])))
                self._falls[name] += steps.falls
                for step in steps.rises:
                    yield replace(self._judged(metric, step), source=series.source)

    def _judged(self, metric: Metric, step: Step) -> Concern:
        """By the latest comparison that speaks of this very stretch."""
        kind, before, after, ratio = Kind.SUSPECTED, step.before, step.after, step.ratio
        levels = " → ".join(units.amount(metric.unit, size) for size in (step.old, step.new))
        what = f"{metric.name} {units.percent(ratio)} ({levels})"
        for line in self._duels:
            (base, head), change = self._ends(line), line.changes.get(metric.name)
            if base is None or head is None or not change:
                continue
            if change.verdict is Verdict.WORSE and step.before <= base < head <= step.after:
                before, after = base, head
            elif not (base <= step.before and step.after <= head):
                continue
            elif change.verdict is Verdict.SAME and (base, head) == (step.before, step.after):
                kind, ratio, what = Kind.CLEARED, 1, f"{what}, but {_by_turns(line, metric.name)}"
                continue
            elif change.verdict is not Verdict.WORSE or change.ratio**2 < step.ratio:
                continue  # It may have found a smaller step nearby.
            self._cited.add((id(line), metric.name))
            kind, ratio = Kind.CONFIRMED, change.ratio
            what = f"{metric.name} {_by_turns(line, metric.name)}"
        return replace(
            self._concern(kind, what, before, after), ratio=ratio, metrics=(metric.name,)
        )

    def _confirmed_alone(self) -> Iterator[Concern]:
        """Taking turns finds changes that are too small to show in the history."""
        seen = set()
        for line, before, after in self._standing():
            for name, change in line.changes.items():
                if change.verdict is not Verdict.WORSE or name not in METRICS:
                    continue
                key, later = (
                    (before, after, name),
                    [d for d in self._duels if self._follows(d, line)],
                )
                verdicts = [other.changes[name].verdict for other in later if name in other.changes]
                fell = after is not None and any(s.after > after for s in self._falls[name])
                known = key in seen or (id(line), name) in self._cited
                seen.add(key)
                if not (known or fell or Verdict.BETTER in verdicts):
                    what = f"{name} {_by_turns(line, name)}"
                    concern = self._concern(Kind.CONFIRMED, what, before, after)
                    yield replace(concern, ratio=change.ratio, metrics=(name,))

    def _standing(self) -> Iterator[tuple[Line, int, int | None]]:
        """The failed comparisons of this branch, the latest first and each pair of commits once.

        One of the working tree stands only until the next comparison.
        """
        seen = set()
        for line in reversed(self._duels):
            (before, after), sides = self._ends(line), line.sides
            assert sides
            if before is not None and line.failed and (before, after) not in seen:
                uncommitted = not sides.head.commit and line is self._duels[-1]
                if uncommitted or (after is not None and after > before):
                    yield line, before, after
            seen.add((before, after))

    def _ends(self, line: Line) -> tuple[int | None, int | None]:
        assert line.sides
        base, head = line.sides.base.commit, line.sides.head.commit
        return self._places.get(base or ""), self._places.get(head or "")

    def _follows(self, line: Line, earlier: Line) -> bool:
        head, earlier_head = self._ends(line)[1], self._ends(earlier)[1]
        return head is not None and earlier_head is not None and head > earlier_head

    def _threshold(self, metric: Metric, value: float) -> float:
        suite = self._archive.project.suite
        own = suite.models[self._cell.model].threshold if self._cell.model in suite.models else {}
        return threshold_for(metric, value, [own, suite.threshold])

    def _changes(self, concern: Concern) -> tuple[str, ...]:
        if not (concern.before and concern.after):
            return ()
        first, last = self._places[concern.before.hash], self._places[concern.after.hash]
        marks = self._archive.digest.marks(self._spot).items()
        return tuple(text for place, texts in marks if first < place <= last for text in texts)

    def _command(self, concern: Concern) -> str:
        cell = self._cell
        parts = dict.fromkeys(METRICS[name].part for name in concern.metrics)
        only = ",".join(parts) or ("drift" if concern.kind is Kind.DRIFTED else "")
        options = ["--backend", cell.backend, "-d", cell.device, *["--only", only] * bool(only)]
        if concern.before:
            ends = [commit.short for commit in (concern.before, concern.after) if commit]
            return shlex.join(["inferpace", "continuous", *ends, f"--model={cell.model}", *options])
        run = self._latest.run if self._latest and not concern.after else None
        model = run.files.get(cell.model, cell.model) if run else cell.model
        options += run.arguments if run else ()
        return shlex.join(["inferpace", "run", *options, *["--"] * model.startswith("-"), model])


def _described(line: Line) -> tuple[Kind, str]:
    reason = str(line.reason).partition("; it would pass")[0]
    if line.status is Status.DRIFTED:
        return Kind.DRIFTED, reason
    return Kind.BROKEN, f"{line.status}: {reason}"


def _by_turns(line: Line, metric: str) -> str:
    change = line.changes[metric]
    return f"{units.percent(change.ratio)}{units.interval(change.low, change.high)} in turns"


def _grouped(concerns: list[Concern]) -> list[Concern]:
    """One for all the metrics that changed between the same commits, as sure as the surest."""
    groups: dict[object, list[Concern]] = defaultdict(list)
    for concern in concerns:
        groups[concern.before, concern.after].append(concern)
    joined = []
    for group in groups.values():
        kind = min((concern.kind for concern in group), key=list(Kind).index)
        alike = {concern.metrics: concern for concern in group if concern.kind is kind}
        joined.append(
            replace(
                max(alike.values(), key=lambda concern: concern.ratio),
                what="; ".join(concern.what for concern in alike.values()),
                metrics=tuple(name for names in alike for name in names),
            )
        )
    return joined
