"""One cell on two sides: what changed, and whether that fails the gate."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from inferpace import units
from inferpace.cells import Cell
from inferpace.drift.shifts import has_moved
from inferpace.errors import Status, UnverifiedFile
from inferpace.metrics import DRIFT_MAX_ABS, DRIFT_SCORE, METRICS
from inferpace.results.outcome import Outcome, execution
from inferpace.verdicts import Change, Verdict
from inferpace.workers.trial import Trial

NARROWED = "narrowed"


class Finding(StrEnum):
    """What happened to a cell, speed and memory aside."""

    STOPPED = "stopped running"
    NEW_FAULT = "new fault"
    SHARED_FAULT = "shared fault"
    KNOWN = "known issue"
    MENDED = "mended"
    STARTED = "started running"
    MOVED = "drift moved"
    NOT_RUN = "not run"
    NOT_COMPARED = "not compared"
    ADDED = "added"
    REMOVED = "removed"


@dataclass(frozen=True)
class Pair:
    cell: Cell
    base: Outcome | None
    head: Outcome | None
    """None: that side's suite has no such cell."""
    changes: dict[str, Change] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    narrowings: tuple[str, ...] = ()
    """The ways in which the head checks less than the base, if they were not accepted."""
    shares_drift: bool = False
    """Both sides drift, and the head is wrong only where the base is."""
    unlike_jobs: str | None = None
    """Why the sides could not be given the same work to time, if so."""

    @property
    def finding(self) -> Finding | None:
        base, head = self.base, self.head
        if head is None:
            return Finding.REMOVED
        if base is None:
            if head.status is Status.KNOWN:
                return Finding.KNOWN
            return Finding.NEW_FAULT if head.status.is_fault else Finding.ADDED
        if breakage := self._breakage(base, head):
            return breakage
        if self.obstacle:
            return Finding.NOT_COMPARED
        if head.status is Status.KNOWN:
            return Finding.KNOWN
        if head.status.is_fault:
            return Finding.SHARED_FAULT
        if not head.ran:
            return Finding.NOT_RUN
        if not base.ran:
            return Finding.MENDED if base.status.is_fault else Finding.STARTED
        if base.status in (Status.DRIFTED, Status.KNOWN):
            return Finding.MENDED if head.is_right else None
        before, after = base.trial.drift, head.trial.drift
        return Finding.MOVED if before and after and has_moved(before, after) else None

    @property
    def device(self) -> str:
        """With what must stand beside either side's figures."""
        labels = (label for side in (self.head, self.base) if side for label in side.labels)
        return self.cell.device + "".join(f" ({label})" for label in dict.fromkeys(labels))

    @property
    def is_broken(self) -> bool:
        return self.finding in (Finding.STOPPED, Finding.NEW_FAULT)

    @property
    def got_worse(self) -> bool:
        return self.is_broken or bool(self.metrics_that_are(Verdict.WORSE))

    @property
    def failed(self) -> bool:
        return self.got_worse or bool(self.narrowings)

    @property
    def open_questions(self) -> list[str]:
        """The metrics whose being `unsure` leaves the gate without an answer."""
        unsure = [name for name, change in self.changes.items() if is_open(name, change)]
        return [] if self.got_worse else unsure

    @property
    def is_undecided(self) -> bool:
        """Whether it does not fail, and yet has not earned a pass."""
        return self.summary in (Finding.NOT_COMPARED, Status.UNCHECKED, Verdict.UNSURE)

    @property
    def summary(self) -> str:
        """The one thing to know."""
        finding = self.finding
        if self.head is None:
            return Finding.REMOVED
        if self.is_broken:
            return self.head.status
        if self.got_worse:
            return Verdict.WORSE
        if self.narrowings:
            return NARROWED
        if finding is Finding.NOT_COMPARED:
            return finding
        if self.head.status is Status.UNCHECKED:
            return Status.UNCHECKED
        if self.open_questions:
            return Verdict.UNSURE
        if finding not in (None, Finding.MOVED):
            return str(finding)
        known = (
            v for v in (Verdict.BETTER, Verdict.SAME, Verdict.UNSURE) if self.metrics_that_are(v)
        )
        return next(known, Verdict.SAME)

    def metrics_that_are(self, verdict: Verdict) -> list[str]:
        return [name for name, change in self.changes.items() if change.verdict is verdict]

    def remarks(self) -> Iterator[str]:
        """A sentence for each thing that is not simply as it was."""
        if finding := self.finding:
            yield f"{finding}: {self._story(finding)}"
        for narrowing in self.narrowings:
            yield f"{NARROWED}: {narrowing}; if that is intended, pass --accept-baseline"
        for name, change in self.changes.items():
            if change.verdict in (Verdict.WORSE, Verdict.BETTER) or name in self.open_questions:
                yield (
                    f"{name} is {change.verdict}: {units.percent(change.ratio)}"
                    f"{units.interval(change.low, change.high)} over {change.pairs} pairs, "
                    f"against a threshold of {100 * change.threshold:.3g}%"
                )
        before, after = (execution(side.trial) if side else None for side in (self.base, self.head))
        if before and after and before != after:
            yield f"execution changed: {_executed(before)} → {_executed(after)}"
        if self.base and self.head:
            yield from _changed_settings(self.base.trial, self.head.trial)
        sides = [note for side in (self.base, self.head) if side for note in side.notes]
        yield from (f"note: {note}" for note in dict.fromkeys([*self.notes, *sides]))

    def to_json(self, machine: str) -> dict[str, Any]:
        base = self.base.to_json(machine) if self.base else None
        gone = {"status": Status.UNAVAILABLE, "reason": "removed from the suite", "metrics": {}}
        head = self.head.to_json(machine) if self.head else (base or {}) | gone
        return {
            **head,
            **asdict(self.cell),
            "base_status": base and base["status"],
            "changes": {name: asdict(change) for name, change in self.changes.items()},
            "finding": self.finding,
            "summary": self.summary,
            "failed": self.failed,
            "narrowings": self.narrowings,
            "remarks": list(self.remarks()),
            "base": base,
        }

    def _breakage(self, base: Outcome, head: Outcome) -> Finding | None:
        """How the head is more broken than the base, if it is."""
        if head.status is Status.KNOWN or isinstance(head.trial.failure, UnverifiedFile):
            return None
        got_further = base.ran or (base.trial.has_worked and not head.trial.has_worked)
        if got_further and not head.ran and base.cell.backend == head.cell.backend:
            return Finding.STOPPED
        if not head.status.is_fault:
            return None
        if head.ran:
            # Beyond a known issue's bound, a fault is a new one.
            is_shared = self.shares_drift and base.status is not Status.KNOWN
        elif head.trial.has_worked:
            is_shared = base.trial.has_worked and not base.ran  # Both leave no evidence.
        else:
            is_shared = base.status is head.status
        return None if is_shared else Finding.NEW_FAULT

    @property
    def obstacle(self) -> str | None:
        """Why there is no comparison of two sides that could have had one."""
        base, head = self.base, self.head
        if not (base and head) or (head.status is Status.KNOWN and not head.ran):
            return None
        for role, side in (("base", base), ("head", head)):
            if isinstance(side.trial.failure, UnverifiedFile):
                return f"at the {role}, {side.reason}"
            if side.trial.has_worked and not side.ran:
                return (
                    f"the {role} worked and then failed ({side.status}: {side.reason}); try again, "
                    "or leave out the part that fails with --only"
                )
        if base.ran and head.ran and not (self.changes or head.trial.drift):
            return self.unlike_jobs or "it gave no figure to compare"
        return self.unlike_jobs

    def _story(self, finding: Finding) -> str:
        base, head = self.base, self.head
        if head is None:
            return "it is not in the head's suite"
        if finding is Finding.KNOWN:
            return str(head.reason)
        if finding is Finding.NOT_COMPARED:
            return str(self.obstacle)
        if finding is Finding.NEW_FAULT and base and base.status is head.status is Status.DRIFTED:
            return f"the base drifts too, but less or in other places; the head's {head.reason}"
        if finding is Finding.MOVED and base:
            name = next(m.name for m in (DRIFT_MAX_ABS, DRIFT_SCORE) if m.name in head.figures)
            before, after = (side.figures[name].value for side in (base, head))
            return f"the largest error went from {before:.2g} to {after:.2g}, within tolerance"
        if base and finding in (Finding.MENDED, Finding.STARTED):
            return f"the base is {base.status}: {base.reason}"
        if head.ran and not head.status.is_fault:
            return "it has no base to compare with"
        return f"{head.status}: {head.reason}"


def is_open(metric: str, change: Change) -> bool:
    """Whether the gate needs a verdict that it lacks. Compile and memory only if they look bad."""
    gate = METRICS[metric].gate
    return change.verdict is Verdict.UNSURE and bool((gate and gate.decisive) or change.looks_worse)


def _executed(found: dict[str, Any]) -> str:
    return f"{found['nodes']} nodes, {found['reorders']} reorders ({', '.join(found['kernels'])})"


def _changed_settings(base: Trial, head: Trial) -> Iterator[str]:
    """They are part of the change that is judged, and can hide a slower model."""
    if not (base.entry and head.entry and base.cell.backend == head.cell.backend):
        return
    old, new = (
        {"threads": job.threads, "requests": job.requests, **job.options}
        for job in (base.entry.job, head.entry.job)
    )
    if changed := [name for name in old | new if old.get(name) != new.get(name)]:
        moves = (f"{n} {old.get(n, 'not set')} → {new.get(n, 'not set')}" for n in changed)
        yield f"settings changed: {', '.join(moves)}"
