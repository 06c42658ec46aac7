"""One cell on two sides: what changed, and whether that fails the gate."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from inferpace import units
from inferpace.cells import Cell
from inferpace.drift.shifts import has_moved, is_shared
from inferpace.errors import Status
from inferpace.metrics import DRIFT_MAX_ABS, DRIFT_SCORE, METRICS
from inferpace.results.outcome import Outcome, execution
from inferpace.verdicts import Change, Verdict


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

    @property
    def finding(self) -> Finding | None:
        base, head = self.base, self.head
        if head is None:
            return Finding.REMOVED
        if head.status is Status.KNOWN:
            return Finding.KNOWN
        if base is None:
            return Finding.NEW_FAULT if head.status.is_fault else Finding.ADDED
        if base.ran and not head.ran and base.cell.backend == head.cell.backend:
            return Finding.STOPPED
        if head.status.is_fault:
            return Finding.SHARED_FAULT if _share_fault(base, head) else Finding.NEW_FAULT
        if not head.ran:
            return Finding.NOT_RUN
        if base.status is not Status.OK:
            return Finding.MENDED if base.ran or base.status.is_fault else Finding.STARTED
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
    def failed(self) -> bool:
        return self.is_broken or bool(self.metrics_that_are(Verdict.WORSE))

    @property
    def open_questions(self) -> list[str]:
        """The metrics whose being `unsure` leaves the gate without an answer."""
        return [n for n, change in self.changes.items() if is_open(n, change) and not self.failed]

    @property
    def summary(self) -> str:
        """The one thing to know."""
        if self.is_broken and self.head:
            return self.head.status
        if self.failed:
            return Verdict.WORSE
        if self.open_questions:
            return Verdict.UNSURE
        if self.finding not in (None, Finding.MOVED):
            return str(self.finding)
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
            "remarks": list(self.remarks()),
            "base": base,
        }

    def _story(self, finding: Finding) -> str:
        base, head = self.base, self.head
        if head is None:
            return "it is not in the head's suite"
        if finding is Finding.KNOWN:
            return str(head.reason)
        if finding is Finding.MOVED and base:
            name = next(m.name for m in (DRIFT_MAX_ABS, DRIFT_SCORE) if m.name in head.figures)
            before, after = (side.figures[name].value for side in (base, head))
            return f"the largest error went from {before:.2g} to {after:.2g}, within tolerance"
        if base and finding in (Finding.MENDED, Finding.STARTED):
            return f"the base is {base.status}: {base.reason}"
        return f"{head.status}: {head.reason}" if head.reason else "it has no base to compare with"


def is_open(metric: str, change: Change) -> bool:
    """Whether the gate needs a verdict that it lacks. Compile and memory only if they look bad."""
    gate = METRICS[metric].gate
    return change.verdict is Verdict.UNSURE and bool((gate and gate.decisive) or change.looks_worse)


def _executed(found: dict[str, Any]) -> str:
    return f"{found['nodes']} nodes, {found['reorders']} reorders ({', '.join(found['kernels'])})"


def _share_fault(base: Outcome, head: Outcome) -> bool:
    before, after = base.trial.drift, head.trial.drift
    if base.ran and head.ran and before and after:
        return is_shared(before, after)
    return base.status is head.status
