"""Pairing the cells of two sides by name, and deciding whose pins judge them."""

from dataclasses import dataclass

from inferpace.cells import Cell
from inferpace.drift.baseline import compare_baselines
from inferpace.errors import CellFailure, InputError
from inferpace.suite.checks import Parity
from inferpace.suite.thresholds import Thresholds
from inferpace.workers.trial import Trial
from inferpace.workflows.sides import Side
from inferpace.workflows.subjects import Subject


@dataclass(frozen=True)
class Match:
    cell: Cell
    base: Trial | None
    head: Trial | None
    """None: that side has no such cell."""
    thresholds: tuple[Thresholds, ...]
    """The most specific first."""
    budget: float
    notes: tuple[str, ...] = ()

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial in (self.base, self.head) if trial]


def match_sides(base: Side, head: Side, judge: Side | None) -> list[Match]:
    """`judge`'s pins, tolerances and thresholds hold for both sides. None: each has its own."""
    matches = []
    for model in dict.fromkeys([*head.selection.models, *base.selection.models]):
        terms = _own(judge, model)
        before, after = _trials(base, model, terms), _trials(head, model, terms)
        notes = _repinning(_own(base, model), _own(head, model), accepted=judge is None)
        ruling = next(s for s in (judge, head, base) if s and model in s.selection.models)
        matches += [
            Match(cell, before.get(cell), after.get(cell), *_limits(ruling, model), notes)
            for cell in after | before
        ]
    return matches


def match_models(side: Side, base: str, head: str) -> list[Match]:
    """Two models of one side against each other, under the head's name."""
    return [
        Match(after.cell, before, after, *_limits(side, base))
        for before, after in zip(side.trials(base), side.trials(head), strict=True)
    ]


def match_backends(side: Side, parity: Parity) -> list[Match]:
    """Each model on two backends, the head held to the base's outputs.

    Without a bound of its own, `parity` gives way to the suite's for the same two backends.
    """
    matches = []
    for model in side.selection.models:
        if subject := _own(side, model):
            same = [p for p in subject.parity if (p.base, p.head) == (parity.base, parity.head)]
            subject = subject.with_parity(same[:1] if same and parity.max_abs is None else [parity])
        for device in side.selection.devices:
            base, head = (
                side.having(b).trial(Cell(model, b, device), subject)
                for b in (parity.base, parity.head)
            )
            matches.append(Match(head.cell, base, head, *_limits(side, model)))
    return matches


def _limits(side: Side, model: str) -> tuple[tuple[Thresholds, ...], float]:
    selection = side.selection
    suite = selection.project.suite
    spec = suite.models[model]
    thresholds = (selection.thresholds, spec.threshold, suite.threshold)
    return thresholds, selection.budget or spec.budget or suite.budget


def _own(side: Side | None, model: str) -> Subject | None:
    """The side's own model, if it has it and it can be had."""
    try:
        return side.subjects.get(model) if side and model in side.selection.models else None
    except CellFailure:
        return None


def _trials(side: Side, model: str, terms: Subject | None) -> dict[Cell, Trial]:
    if model not in side.selection.models:
        return {}
    subject = _own(side, model)
    if subject and terms and subject is not terms:
        try:
            subject = side.subjects.held_to(model, terms)
        except InputError as error:
            raise InputError(
                f"{error}\nAt {side.label} it cannot run on the base's inputs. If that is "
                "intended, pin it anew and pass --accept-baseline."
            ) from None
    return {cell: side.trial(cell, subject) for cell in side.selection.cells(model)}


def _repinning(base: Subject | None, head: Subject | None, *, accepted: bool) -> tuple[str, ...]:
    """What the head changed about the way in which the model is judged."""
    if not (base and head and base.expectation and base.expectation.baseline.pinned):
        return ()
    before, after, changes = base.expectation, head.expectation, []
    if not (after and after.baseline.pinned):
        changes.append("has no pin")
    else:
        old, new = before.baseline, after.baseline
        if old.manifest.outputs_sha256 != new.manifest.outputs_sha256:
            changes.append(f"has a new pin, which {compare_baselines(old, new)}")
        if (before.rules, before.precision, before.task) != (
            after.rules,
            after.precision,
            after.task,
        ):
            changes.append("has other tolerances")
    if (base.known, base.parity) != (head.known, head.parity):
        changes.append("has other known issues or parity")
    ending = "accepted" if accepted else "judged by the base's; --accept-baseline takes the head's"
    return (f"the head {' and '.join(changes)} ({ending})",) if changes else ()
