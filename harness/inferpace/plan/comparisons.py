"""Pairing the cells of two sides, and deciding on which inputs and by whose pins they run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from inferpace.backends.registry import all_backends
from inferpace.cells import Cell, Precision
from inferpace.errors import InputError
from inferpace.models.interface import interface_losses
from inferpace.plan.cells import plan_cell, plan_model, plan_on_any_runtime
from inferpace.plan.common_inputs import common_inputs
from inferpace.plan.models import PreparedModel
from inferpace.plan.renames import renames
from inferpace.plan.sides import Side
from inferpace.runner.plans import ComparisonPlan, PlannedCell
from inferpace.suite.checks import Parity
from inferpace.suite.thresholds import Thresholds


class _Listed(NamedTuple):
    """A model under the name that it has on one side."""

    side: Side
    name: str

    @property
    def model(self) -> PreparedModel | None:
        return self.side.models.find(self.name)


def plan_sides(base: Side, head: Side, judge: Side | None) -> list[ComparisonPlan]:
    """Compare each cell of two sides.

    `judge`'s pins, tolerances and thresholds hold for both. With None, each side has its own.
    """
    new_names = renames(base, head)
    old_names = {new: old for old, new in new_names.items()}
    judges_names = renames(base, judge) if judge else {}
    asked = [*head.resolved.models, *(new_names.get(name, name) for name in base.resolved.models)]
    plans: list[ComparisonPlan] = []
    for new in dict.fromkeys(asked):
        old = old_names.get(new, new)
        judged_as = _Listed(judge, judges_names.get(old, old)) if judge else None
        plans += _plan_model_on_both(_Listed(base, old), _Listed(head, new), judged_as)
    return plans


def plan_files(side: Side, base: str, head: str) -> list[ComparisonPlan]:
    """Compare two models of one side with each other, under the head's name."""
    old, new, notes = side.models.find(base), side.models.find(head), []
    side, is_for_some = side.without_pytorch(), False
    if old and new:
        notes += [f"the head {loss}" for loss in interface_losses(old.main.graph, new.main.graph)]
        side, left_out = _on_backends_that_read(side, old, new)
        notes += left_out
        # Each runtime has its own operators for a decoder's quantised weights.
        is_for_some = _is_quantised_decoder(new) and not _is_quantised_decoder(old)
    is_named = side.resolved.options.backends or "backends" in side.suite.model_fields_set
    plan = partial(ComparisonPlan, notes=tuple(notes), may_be_rejected=is_for_some and not is_named)
    return [
        plan(after.cell, before, after, *_limits(side, base))
        for before, after in zip(plan_model(side, base), plan_model(side, head), strict=True)
    ]


def plan_versions(base: Side, head: Side, cell: Cell) -> ComparisonPlan:
    """Compare one cell of two commits, each judged by its own pin."""
    for side in (base, head):
        if cell.model not in side.suite.models:
            raise InputError(f"The suite of {side.label} has no model {cell.model}.")
    old, new = plan_cell(base, cell), plan_cell(head, cell)
    common = common_inputs(base, old, head, new)
    plan = ComparisonPlan(cell, old, new, *_limits(head, cell.model), common_inputs=common)
    return sparing_unchanged(plan)


def sparing_unchanged(plan: ComparisonPlan) -> ComparisonPlan:
    """The plan, which times nothing if both sides have the same fingerprint."""
    fingerprints = [side.fingerprint for side in plan.runnable]
    return replace(plan, is_unchanged=len(fingerprints) == 2 and len(set(fingerprints)) == 1)


def plan_backends(side: Side, parity: Parity) -> list[ComparisonPlan]:
    """Compare each model on two backends, the head held to the base's outputs.

    Without a bound of its own, `parity` gives way to the suite's for the same two backends.
    """
    plans, backends = [], (parity.base, parity.head)
    for name in side.resolved.models:
        if model := side.models.find(name):
            stated = [one for one in model.parity if (one.base, one.head) == backends]
            model = model.with_parity(stated[:1] if stated and parity.max_abs is None else [parity])
        for device in side.resolved.devices:
            base, head = (plan_on_any_runtime(side, Cell(name, b, device), model) for b in backends)
            plans.append(ComparisonPlan(head.cell, base, head, *_limits(side, name)))
    return plans


def _is_quantised_decoder(model: PreparedModel) -> bool:
    return bool(model.main.samples.prompts) and model.main.graph.precision is Precision.INT8


def _on_backends_that_read(side: Side, *models: PreparedModel) -> tuple[Side, list[str]]:
    """The side without the backends that cannot read all these models, and a note if any can't."""

    def reading_all(backends: list[str]) -> list[str]:
        return [backend for backend in backends if all(m.file_for(backend) for m in models)]

    asked = side.resolved.backends
    kept = reading_all(asked)
    if not (left_out := ", ".join(backend for backend in asked if backend not in kept)):
        return side, []
    unread = {m.main.format.title for m in models if not all(map(m.file_for, asked))}
    formats = " and ".join(sorted(unread))
    if kept:
        return side.on(kept), [f"left out, since they cannot read {formats}: {left_out}"]
    if readers := reading_all(list(all_backends())):
        raise InputError(f"{left_out} cannot read {formats}. Give --backend {readers[0]}.")
    raise InputError(
        "No backend reads both files. In a suite, list the second under the first one's "
        "`converted`, and compare their backends with --base and --head."
    )


def _plan_model_on_both(
    base: _Listed, head: _Listed, judge: _Listed | None
) -> Iterator[ComparisonPlan]:
    rules = judge.model if judge else None
    before, after = _plans_by_place(base, rules), _plans_by_place(head, rules)
    ruler = next(one for one in (judge, head, base) if one and one.name in one.side.suite.models)
    notes = (f"renamed from {base.name}",) if base.name != head.name else ()
    is_built_anew = bool(base.side.commit) and _is_built_anew(head, rules)
    for place in after | before:
        old, new = before.get(place), after.get(place)
        yield ComparisonPlan(
            Cell(head.name, *place),
            old,
            new,
            *_limits(*ruler),
            notes,
            common_inputs=None if rules else common_inputs(base.side, old, head.side, new),
            is_built_anew=is_built_anew,
        )


def _is_built_anew(listed: _Listed, rules: PreparedModel | None) -> bool:
    if not (own := listed.model):
        return False
    spec, check = listed.side.suite.models[listed.name], (rules or own).accuracy_check
    if spec.variant_of or not (spec.build and check and check.baseline.pinned):
        return False
    return own.main.sha256 != check.baseline.manifest.model_sha256


def _limits(side: Side, name: str) -> tuple[tuple[Thresholds, ...], float | None]:
    options, spec = side.resolved.options, side.suite.models[name]
    thresholds = (options.thresholds, spec.threshold, side.suite.threshold)
    return thresholds, options.budget or spec.budget or side.suite.budget


def _plans_by_place(
    listed: _Listed, rules: PreparedModel | None
) -> dict[tuple[str, str], PlannedCell]:
    """A model's plans by backend and device, on the inputs and with the checks of `rules`."""
    (side, name), model = listed, listed.model
    if name not in side.suite.models:
        return {}
    if model and rules and model is not rules:
        try:
            model = side.models.held_to(name, rules)
        except InputError as error:
            raise InputError(
                f"{error}\nAt {side.label} it cannot run on the base's inputs. If that is "
                "intended, pin it anew and pass --accept-baseline."
            ) from None
    cells = side.resolved.cells(name)
    return {(cell.backend, cell.device): plan_cell(side, cell, model) for cell in cells}
