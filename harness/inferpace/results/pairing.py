"""One cell on two sides: what changed, and whether that fails the gate."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from inferpace import units
from inferpace.cells import Cell
from inferpace.errors import Status
from inferpace.metrics import METRICS
from inferpace.results.cell import Outcome, execution
from inferpace.runner.cell_run import CellRun
from inferpace.runner.findings import Finding, Found, find
from inferpace.verdicts import Change, Verdict

NARROWED = "narrowed"


@dataclass(frozen=True)
class CellComparison:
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
    obstacle: str | None = None
    """Why the sides could not be compared, though both ran."""

    @cached_property
    def found(self) -> Found | None:
        return find(self.base, self.head, shares_drift=self.shares_drift, obstacle=self.obstacle)

    @property
    def finding(self) -> Finding | None:
        return self.found[0] if self.found else None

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
        if self.found:
            yield ": ".join(self.found)
        for narrowing in self.narrowings:
            yield f"{NARROWED}: {narrowing}; if that is intended, pass --accept-baseline"
        for name, change in self.changes.items():
            if change.verdict in (Verdict.WORSE, Verdict.BETTER) or name in self.open_questions:
                yield (
                    f"{name} is {change.verdict}: {units.percent(change.ratio)}"
                    f"{units.interval(change.low, change.high)} over {units.pairs(change.pairs)}, "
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


def is_open(metric: str, change: Change) -> bool:
    """Whether the gate needs a verdict that it lacks. Compile and memory only if they look bad."""
    gate = METRICS[metric].gate
    return change.verdict is Verdict.UNSURE and bool((gate and gate.decisive) or change.looks_worse)


def _executed(found: dict[str, Any]) -> str:
    return f"{found['nodes']} nodes, {found['reorders']} reorders ({', '.join(found['kernels'])})"


def _changed_settings(base: CellRun, head: CellRun) -> Iterator[str]:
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
