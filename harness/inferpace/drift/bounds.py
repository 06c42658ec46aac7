"""Holding the gathered errors of one output, or of a task, to the bounds of its tolerance."""

import sys
from collections.abc import Iterable, Iterator
from typing import Protocol

from inferpace.cells import Precision
from inferpace.drift import slices
from inferpace.drift.answers import Answers, judge_answers
from inferpace.drift.findings import TASK, Drift, ErrorFigure, Fault, Mismatch
from inferpace.drift.gathering import Errors
from inferpace.drift.tolerance import Tolerance
from inferpace.tensors import Tensors

_NEGLIGIBLE = 0.2
"""Errors below this share of the bound on a relative error, as an absolute size, never fail it."""
_FEWEST_FOR_A_DIRECTION = 16

_Check = tuple[Mismatch, float]
"""An error that is gated, as the mismatch that it would be, and its ratio to its bound."""


class TaskErrors(Protocol):
    """A task's errors, gathered over the samples, under the names of a `Tolerance`'s bounds."""

    @property
    def detail(self) -> str:
        """The counts behind the errors, in words."""

    @property
    def answers(self) -> Answers:
        """How many answers there are, and what became of them."""

    def unordered(self, expected: Tensors) -> Iterable[str]:
        """The outputs that the task judges instead of their elements being compared."""

    def add(self, expected: Tensors, actual: Tensors) -> None:
        """Add a sample's errors. Raises ValueError or LookupError if `actual` makes no sense."""

    def figures(self, tolerance: Tolerance) -> dict[str, ErrorFigure]:
        """The errors by metric name."""

    def weakness(self, baseline: Iterable[Tensors]) -> str | None:
        """The reason why agreeing with this baseline proves little, if there is one."""


def judge_output(name: str, errors: Errors, precision: Precision) -> Drift:
    """The bounds that an output's errors exceed, or the reason why they cannot be judged."""
    drift = _drift(name, list(_output_checks(name, errors)))
    failed = drift.mismatches
    # At a near tie, two logits can point anywhere.
    may_be_chance = precision is Precision.INT8 and errors.count < _FEWEST_FOR_A_DIRECTION
    if failed and may_be_chance and all(one.is_of_direction for one in failed):
        reason = (
            f"'{name}' {failed[0].words}, but so few values cannot tell a fault from "
            "quantisation; give more samples"
        )
    elif not failed and (place := _too_faint(errors)):
        reason = (
            f"'{name}' is wrong in {place}, but its values there are so small that "
            "quantisation may explain it; give inputs on which they are larger"
        )
    else:
        return drift
    return Drift(used=drift.used, unchecked=(reason,))


def judge_task(errors: TaskErrors, tolerance: Tolerance) -> Drift:
    """The bounds that a task's errors exceed."""
    checks = [
        _check(TASK, aspect, size, bound, errors.detail)
        for aspect, bound in tolerance.bounds().items()
        if (size := getattr(errors, aspect, None)) is not None
    ]
    if tolerance.flips is None and tolerance.kl is None:
        return _drift(TASK, checks)
    return judge_answers(errors.answers, tolerance).joined(_drift(TASK, checks))


def _drift(name: str, checks: list[_Check]) -> Drift:
    failed = tuple(mismatch for mismatch, _ in checks if mismatch.size > mismatch.bound)
    used = max((ratio for _, ratio in checks), default=0.0)
    return Drift(mismatches=failed, used={name: min(used, sys.float_info.max)})


def _check(name: str, aspect: str, size: float, bound: float, detail: str = "") -> _Check:
    return Mismatch(name, Fault.VALUES, aspect, size, bound, detail), size / bound if bound else 0.0


def _output_checks(name: str, errors: Errors) -> Iterator[_Check]:
    items = errors.items
    sizes = {"cosine": items.cosine, "length": items.length, "disagreement": errors.disagreement}
    for aspect, bound in errors.tolerance.bounds().items():
        if aspect == "max_abs":
            yield _check_of_elements(name, errors)
        elif aspect == "relative_error":
            size, place = errors.by_slice.worst(errors.tolerance, _NEGLIGIBLE * bound)
            yield _check(name, aspect, size, bound, place and f"in {place}")
        elif aspect in sizes:
            yield _check(name, aspect, sizes[aspect], bound)


def _check_of_elements(name: str, errors: Errors) -> _Check:
    jumps = errors.tolerance.jumps
    are_few = jumps and errors.beyond <= jumps.share * errors.count
    if not errors.beyond or (jumps and are_few and errors.largest_beyond <= jumps.size):
        return Mismatch(name, Fault.VALUES, "max_abs"), errors.used_within
    detail = f"{errors.beyond} of {errors.count} elements"
    if place := slices.describe(errors.places_beyond):
        detail += f", in {place}"
    sizes = errors.largest_beyond, errors.bound_at_largest_beyond
    return Mismatch(name, Fault.VALUES, "max_abs", *sizes, detail), errors.used


def _too_faint(errors: Errors) -> str:
    """Where a group of slices is wrong by little, if no bound on its elements judges it."""
    bound = errors.tolerance.relative_error
    if bound is None or errors.tolerance.max_abs is not None:
        return ""
    size, place = errors.by_slice.worst(errors.tolerance, negligible=0)
    return place if size > bound else ""
