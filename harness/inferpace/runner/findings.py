"""What happened to a cell between two sides, speed and memory aside."""

from typing import NamedTuple

from inferpace.cells import Precision
from inferpace.drift.shifts import has_moved
from inferpace.errors import Status, UnverifiedFile
from inferpace.metrics import DRIFT_MAX_ABS, DRIFT_SCORE
from inferpace.results.cell import CellResult, Finding
from inferpace.runner.summarising import Measurement


class Found(NamedTuple):
    """A finding, and the words that explain it."""

    finding: Finding
    explanation: str


def find(
    base: Measurement | None,
    head: Measurement | None,
    *,
    shares_drift: bool,
    obstacle: str | None,
    may_be_rejected: bool = False,
) -> Found | None:
    """What happened to the cell, or None if all is as it was. A side that is None lacks the cell.

    `shares_drift`: both sides drift, and the head is wrong only where the base is.
    `obstacle`: why the sides could not be compared, though both ran.
    `may_be_rejected`: see `ComparisonPlan`.
    """
    if head is None:
        return Found(Finding.REMOVED, "it is not in the head's suite")
    if base is None:
        return _added(head.result)
    if head.result.status is Status.KNOWN and not head.result.ran:
        return Found(Finding.KNOWN, str(head.result.reason))
    if may_be_rejected and head.result.status is Status.UNSUPPORTED:
        return Found(Finding.NOT_RUN, _state(head.result))
    if breakage := _breakage(base, head, shares_drift):
        return breakage
    if why := _missing_evidence("base", base) or _missing_evidence("head", head) or obstacle:
        return Found(Finding.NOT_COMPARED, why)
    return _change_of_status(base.result, head.result) or _moved_drift(base, head)


def _added(head: CellResult) -> Found:
    if head.status is Status.KNOWN:
        return Found(Finding.KNOWN, str(head.reason))
    if head.status.is_fault:
        return Found(Finding.NEW_FAULT, _state(head))
    return Found(Finding.ADDED, "it has no base to compare with" if head.ran else _state(head))


def _breakage(base: Measurement, head: Measurement, shares_drift: bool) -> Found | None:
    """How the head is more broken than the base, if it is."""
    before, after = base.result, head.result
    if isinstance(head.run.failure, UnverifiedFile):
        return None
    base_got_further = before.ran or (base.run.has_worked and not head.run.has_worked)
    if base_got_further and not after.ran and before.backend == after.backend:
        return Found(Finding.STOPPED, _state(after))
    if not after.status.is_fault or _has_the_fault_too(base, head, shares_drift):
        return None
    if before.status is after.status is Status.DRIFTED:
        words = f"the base drifts too, but its errors do not cover the head's: {after.reason}"
        return Found(Finding.NEW_FAULT, words)
    return Found(Finding.NEW_FAULT, _state(after))


def _has_the_fault_too(base: Measurement, head: Measurement, shares_drift: bool) -> bool:
    if head.result.ran:
        # A drift that has outgrown its known issue is a new one.
        return shares_drift and base.result.status is not Status.KNOWN
    if head.run.has_worked:
        return base.run.has_worked and not base.result.ran
    return base.result.status is head.result.status


def _missing_evidence(role: str, side: Measurement) -> str | None:
    """Why the side's failure says nothing about its commit, if so."""
    if isinstance(side.run.failure, UnverifiedFile):
        return f"at the {role}, {side.result.reason}"
    if side.run.has_worked and not side.result.ran:
        return (
            f"the {role} worked and then failed ({_state(side.result)}); try again, or leave out "
            "the part that fails with --only"
        )
    return None


def _change_of_status(base: CellResult, head: CellResult) -> Found | None:
    """The finding that the two statuses give, for a head that is no worse than its base."""
    if head.status is Status.KNOWN:
        return Found(Finding.KNOWN, str(head.reason))
    if head.status.is_fault:
        return Found(Finding.SHARED_FAULT, _state(head))
    if not head.ran:
        return Found(Finding.NOT_RUN, _state(head))
    if not base.ran:
        finding = Finding.MENDED if base.status.is_fault else Finding.STARTED
        return Found(finding, f"the base is {_state(base)}")
    if base.status in (Status.DRIFTED, Status.KNOWN) and head.is_right:
        return Found(Finding.MENDED, f"the base is {_state(base)}")
    return None


def _moved_drift(base: Measurement, head: Measurement) -> Found | None:
    old, new = base.run.drift, head.run.drift
    if not (old and new) or old.fault or not new.conclusive or not has_moved(old, new):
        return None
    if new.precision is Precision.INT8 is not old.precision:
        return None  # That is what quantising does, and its answers say what it cost.
    shared = old.figures.keys() & new.figures.keys()
    name = next((m.name for m in (DRIFT_MAX_ABS, DRIFT_SCORE) if m.name in shared), None)
    if not name:
        return None
    sizes = f"from {old.figures[name].value:.2g} to {new.figures[name].value:.2g}"
    return Found(Finding.MOVED, f"the largest error went {sizes}, within tolerance")


def _state(side: CellResult) -> str:
    return f"{side.status}: {side.reason}"
