"""Finding inputs on which two sides can be timed when each is judged on its own."""

from contextlib import suppress
from dataclasses import replace

from inferpace.errors import InputError
from inferpace.inputs.samples import Samples
from inferpace.plan.models import ModelFile
from inferpace.plan.reference_runs import backend_config
from inferpace.plan.sides import Side
from inferpace.runner.plans import CellPlan, CommonInputs, PlannedCell
from inferpace.suite.shapes import format_shapes


def common_inputs(
    base: Side, old: PlannedCell | None, head: Side, new: PlannedCell | None
) -> CommonInputs | None:
    """How to time one cell on both sides, or None if they have the same inputs anyway."""
    if not (isinstance(old, CellPlan) and isinstance(new, CellPlan)):
        return None
    before, after = _file(base, old).samples, _file(head, new).samples
    if before.hashes == after.hashes:
        return None
    for role, giver, samples in (("head", new, after), ("base", old, before)):
        with suppress(InputError):
            plans = _fed(base, old, samples, giver), _fed(head, new, samples, giver)
            which = "prompt" if samples.prompts else f"inputs, {format_shapes(samples.shapes)}"
            return CommonInputs(plans, f"both sides were timed on the {role}'s {which}")
    if _sizes(before) == _sizes(after):  # Only their names or types differ.
        return CommonInputs((old, new), "each side was timed on its own inputs, of the same shapes")
    return CommonInputs(
        (),
        f"the base takes {format_shapes(before.shapes)} and the head "
        f"{format_shapes(after.shapes)}, and neither takes the other's inputs, so their speed "
        "cannot be compared; pass --only drift to judge the outputs alone",
    )


def _file(side: Side, plan: CellPlan) -> ModelFile:
    return side.models.get(plan.cell.model).planned_file(plan.cell.backend)


def _fed(side: Side, plan: CellPlan, samples: Samples, giver: CellPlan) -> CellPlan:
    """The plan on the giver's samples. Raises InputError if its model cannot take them."""
    graph, own = _file(side, plan).graph, plan.config
    samples = side.models.adapted(samples, graph)
    staged = giver.optional_workloads
    return replace(
        plan,
        config=backend_config(graph, samples, own.device, own.threads, own.requests, own.options),
        inputs=samples.path,
        timed=giver.timed,
        generation=giver.generation,
        optional_workloads={n: staged[n] for n in plan.optional_workloads if n in staged},
    )


def _sizes(samples: Samples) -> list[list[tuple[int, ...]]]:
    return [sorted(array.shape for array in sample.values()) for sample in samples]
