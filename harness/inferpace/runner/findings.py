"""What happened to a cell between two sides, speed and memory aside."""

from enum import StrEnum

from inferpace.drift.shifts import has_moved
from inferpace.errors import Status, UnverifiedFile
from inferpace.metrics import DRIFT_MAX_ABS, DRIFT_SCORE
from inferpace.results.cell import Outcome


class Finding(StrEnum):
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


Found = tuple[Finding, str]
"""A finding, and the words that explain it."""


def find(
    base: Outcome | None, head: Outcome | None, *, shares_drift: bool, obstacle: str | None
) -> Found | None:
    """None if all is as it was. See `CellComparison` for the two keywords."""
    if head is None:
        return Finding.REMOVED, "it is not in the head's suite"
    if base is None:
        return _added(head)
    if head.status is Status.KNOWN and not head.ran:
        return Finding.KNOWN, str(head.reason)
    if breakage := _breakage(base, head, shares_drift):
        return breakage
    if why := _missing_evidence("base", base) or _missing_evidence("head", head) or obstacle:
        return Finding.NOT_COMPARED, why
    return _no_worse(base, head)


def _added(head: Outcome) -> Found:
    if head.status is Status.KNOWN:
        return Finding.KNOWN, str(head.reason)
    if head.status.is_fault:
        return Finding.NEW_FAULT, _state(head)
    return Finding.ADDED, "it has no base to compare with" if head.ran else _state(head)


def _breakage(base: Outcome, head: Outcome, shares_drift: bool) -> Found | None:
    """How the head is more broken than the base, if it is."""
    if isinstance(head.trial.failure, UnverifiedFile):
        return None
    base_got_further = base.ran or (base.trial.has_worked and not head.trial.has_worked)
    if base_got_further and not head.ran and base.cell.backend == head.cell.backend:
        return Finding.STOPPED, _state(head)
    if not head.status.is_fault or _has_the_fault_too(base, head, shares_drift):
        return None
    if base.status is head.status is Status.DRIFTED:
        words = f"the base drifts too, but its errors do not cover the head's, whose {head.reason}"
        return Finding.NEW_FAULT, words
    return Finding.NEW_FAULT, _state(head)


def _has_the_fault_too(base: Outcome, head: Outcome, shares_drift: bool) -> bool:
    if head.ran:
        # A drift that has outgrown its known issue is a new one.
        return shares_drift and base.status is not Status.KNOWN
    if head.trial.has_worked:
        return base.trial.has_worked and not base.ran
    return base.status is head.status


def _missing_evidence(role: str, side: Outcome) -> str | None:
    """Why the side's failure says nothing about its commit, if so."""
    if isinstance(side.trial.failure, UnverifiedFile):
        return f"at the {role}, {side.reason}"
    if side.trial.has_worked and not side.ran:
        return (
            f"the {role} worked and then failed ({_state(side)}); try again, or leave out the "
            "part that fails with --only"
        )
    return None


def _no_worse(base: Outcome, head: Outcome) -> Found | None:
    if head.status is Status.KNOWN:
        return Finding.KNOWN, str(head.reason)
    if head.status.is_fault:
        return Finding.SHARED_FAULT, _state(head)
    if not head.ran:
        return Finding.NOT_RUN, _state(head)
    if not base.ran:
        finding = Finding.MENDED if base.status.is_fault else Finding.STARTED
        return finding, f"the base is {_state(base)}"
    if base.status in (Status.DRIFTED, Status.KNOWN):
        return (Finding.MENDED, f"the base is {_state(base)}") if head.is_right else None
    if base.trial.drift and head.trial.drift and has_moved(base.trial.drift, head.trial.drift):
        name = next(m.name for m in (DRIFT_MAX_ABS, DRIFT_SCORE) if m.name in head.figures)
        before, after = (side.figures[name].value for side in (base, head))
        words = f"the largest error went from {before:.2g} to {after:.2g}, within tolerance"
        return Finding.MOVED, words
    return None


def _state(side: Outcome) -> str:
    return f"{side.status}: {side.reason}"
