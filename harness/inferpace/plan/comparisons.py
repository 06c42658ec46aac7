"""Pairing the cells of two sides, and deciding on which inputs and by whose pins they run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from inferpace.backends import READING_IR
from inferpace.cells import Cell
from inferpace.errors import InputError
from inferpace.models.interface import interface_losses
from inferpace.plan.common_inputs import CommonInputs, common_inputs
from inferpace.plan.models import PreparedModel
from inferpace.plan.renames import renames
from inferpace.plan.sides import Side
from inferpace.runner.cell_run import CellRun
from inferpace.suite.checks import Parity
from inferpace.suite.thresholds import Thresholds


@dataclass(frozen=True)
class ComparisonPlan:
    cell: Cell
    base: CellRun | None
    head: CellRun | None
    """None: that side has no such cell."""
    thresholds: tuple[Thresholds, ...]
    """The most specific first."""
    budget: float
    notes: tuple[str, ...] = ()
    narrowings: tuple[str, ...] = ()
    """The ways in which the head checks less than the base, if they were not accepted."""
    common: CommonInputs | None = None
    """None: the sides are judged on the same inputs, and timed on those."""
    is_built_anew: bool = False
    """A function builds the model for a commit, and does not give the one that was pinned."""

    @property
    def trials(self) -> list[CellRun]:
        return [trial for trial in (self.base, self.head) if trial]


def match_sides(base: Side, head: Side, judge: Side | None) -> list[ComparisonPlan]:
    """`judge`'s pins, tolerances and thresholds hold for both sides. None: each has its own."""
    new_names = renames(base, head)
    old_names = {new: old for old, new in new_names.items()}
    judges_names = renames(base, judge) if judge else {}
    asked = [*head.selection.models, *(new_names.get(m, m) for m in base.selection.models)]
    matches: list[ComparisonPlan] = []
    for new in dict.fromkeys(asked):
        old = old_names.get(new, new)
        matches += _match_model(base, old, head, new, judge, judges_names.get(old, old))
    return matches


def match_models(side: Side, base: str, head: str) -> list[ComparisonPlan]:
    """Two models of one side against each other, under the head's name."""
    backends, notes = side.selection.backends, []
    if (old := side.subject(base)) and (new := side.subject(head)):
        notes += [f"the head {loss}" for loss in interface_losses(old.graph, new.graph)]
        if (old.graph.is_ir or new.graph.is_ir) and not READING_IR.issuperset(backends):
            left_out = ", ".join(backend for backend in backends if backend not in READING_IR)
            if not (backends := [backend for backend in backends if backend in READING_IR]):
                raise InputError(f"{left_out} cannot read OpenVINO IR. Give --backend openvino.")
            notes.append(f"left out, since they cannot read OpenVINO IR: {left_out}")
    side = replace(side, selection=replace(side.selection, backends=backends))
    return [
        ComparisonPlan(after.cell, before, after, *_limits(side, base), tuple(notes))
        for before, after in zip(side.trials(base), side.trials(head), strict=True)
    ]


def match_backends(side: Side, parity: Parity) -> list[ComparisonPlan]:
    """Each model on two backends, the head held to the base's outputs.

    Without a bound of its own, `parity` gives way to the suite's for the same two backends.
    """
    matches = []
    for model in side.selection.models:
        if subject := side.subject(model):
            same = [p for p in subject.parity if (p.base, p.head) == (parity.base, parity.head)]
            subject = subject.with_parity(same[:1] if same and parity.max_abs is None else [parity])
        for device in side.selection.devices:
            base, head = (
                side.having(b).trial(Cell(model, b, device), subject)
                for b in (parity.base, parity.head)
            )
            matches.append(ComparisonPlan(head.cell, base, head, *_limits(side, model)))
    return matches


def _match_model(
    base: Side, old: str, head: Side, new: str, judge: Side | None, judged_as: str
) -> Iterator[ComparisonPlan]:
    """`old`, `new` and `judged_as` are one model's names on the three sides."""
    terms = judge.subject(judged_as) if judge else None
    before, after = _trials(base, old, terms), _trials(head, new, terms)
    rulers = ((judge, judged_as), (head, new), (base, old))
    limits = next(_limits(s, name) for s, name in rulers if s and name in s.suite.models)
    notes = (f"renamed from {old}",) if old != new else ()
    common = None if terms else common_inputs(base, old, head, new)
    anew = bool(base.commit) and _is_built_anew(head, new, terms)
    for place in after | before:
        trials = before.get(place), after.get(place)
        yield ComparisonPlan(
            Cell(new, *place), *trials, *limits, notes, common=common, is_built_anew=anew
        )


def _is_built_anew(side: Side, model: str, terms: PreparedModel | None) -> bool:
    if not (own := side.subject(model)):
        return False
    spec, accuracy_check = side.suite.models[model], (terms or own).accuracy_check
    if not (spec.build and accuracy_check and accuracy_check.baseline.pinned) or spec.variant_of:
        return False
    return own.sha256 != accuracy_check.baseline.manifest.model_sha256


def _limits(side: Side, model: str) -> tuple[tuple[Thresholds, ...], float]:
    selection, spec = side.selection, side.suite.models[model]
    thresholds = (selection.thresholds, spec.threshold, side.suite.threshold)
    return thresholds, selection.budget or spec.budget or side.suite.budget


def _trials(side: Side, model: str, terms: PreparedModel | None) -> dict[tuple[str, str], CellRun]:
    """By backend and device."""
    if model not in side.suite.models:
        return {}
    subject = side.subject(model)
    if subject and terms and subject is not terms:
        try:
            subject = side.subjects.held_to(model, terms)
        except InputError as error:
            raise InputError(
                f"{error}\nAt {side.label} it cannot run on the base's inputs. If that is "
                "intended, pin it anew and pass --accept-baseline."
            ) from None
    cells = side.selection.cells(model)
    return {(cell.backend, cell.device): side.trial(cell, subject) for cell in cells}
