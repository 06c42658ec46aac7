"""Taking one cell's model apart, if that is possible, to find the cause of its fault."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import Fault
from inferpace.drift.quantised import own_check
from inferpace.errors import CellFailure, Status
from inferpace.explain.diagnosis import Cause, Culprit, Diagnosis, ModelWithSamples
from inferpace.explain.result import SideExplanation
from inferpace.models import onnx_format
from inferpace.models.formats import ONNX
from inferpace.models.onnx_network import Network
from inferpace.plan.baselines import compute_baseline
from inferpace.plan.reference_runs import reference_for
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.runner.cell_run import CellRun
from inferpace.runner.plans import CellPlan, PlannedCell
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.runner.untimed import UntimedRunner


def ready_to_examine(plan: PlannedCell, side: Side) -> PlannedCell:
    """The plan without its known issues, and with a baseline if one can be had after all."""
    if not isinstance(plan, CellPlan):
        return plan
    # To excuse a known issue is the gate's business. Here it is what was asked about.
    plan = replace(plan, known=())
    name = side.suite.original_of(plan.cell.model)
    original, spec = side.models.get(name).main, side.suite.models[name]
    if spec.expected or spec.pytorch:
        return plan
    if plan.accuracy_check or not side.resolved.options.is_judged or original.format is not ONNX:
        return plan
    # The reference runtime refuses a file in which nodes share a name, but not a renamed copy.
    if (network := Network.load(original.graph.path)).has_duplicate_names:
        folder = side.models.new_folder()
        copy = onnx_format.inspect(onnx_format.save(network.model, folder))
        with suppress(CellFailure):
            baseline = compute_baseline(copy, original.samples, folder, plan.timeout, Progress())
            check = AccuracyCheck(baseline, side.models.get(plan.cell.model).main.graph.arithmetic)
            return replace(plan, accuracy_check=check, notes=())
    return plan


def examined(
    found: SideExplanation, run: CellRun, side: Side, budget: float, progress: Progress
) -> SideExplanation:
    """The explanation, with the nodes that cause its fault and the layers that add error."""
    plan, name = run.plan, run.cell.model
    if not plan or found.status is Status.UNAVAILABLE:
        return found
    if not (check := plan.accuracy_check):
        why = "The reference runtime cannot run the model, so nothing can feed a subgraph."
        return _unplaced(found, why)
    if check.undefined():
        return _unplaced(found, "The baseline itself holds NaN, so no runtime can be judged by it.")
    original = side.models.get(side.suite.original_of(name)).main
    is_replaced = check.baseline.pinned and check.baseline.manifest.model_sha256 != original.sha256
    file = next(one for one in side.models.get(name).files if one.sha256 == plan.model_sha256)
    if file.format is not ONNX:
        why = f"Extracting subgraphs needs the model as ONNX, and this one is {file.format.title}."
        change = " The model file has changed since it was pinned." if is_replaced else ""
        return _unplaced(found, why + change)
    if plan.unreadable:
        return found
    if original.graph.precision is not Precision.F32 and found.judged:
        hint = "to rank its layers by their error, name its FP32 original before it"
        found = replace(found, notes=(*found.notes, hint))
    if plan.own_baseline and run.drift and run.drift.fails_own_check:
        check, original, is_replaced = own_check(check, plan.own_baseline), file, False
    check = replace(check, on_own_inputs=False)  # One sample at a time cannot judge answers.
    progress.announce(f"Examining {run.cell}")
    reference, reference_config = reference_for(file.graph, file.samples, plan.timeout)
    with reference, UntimedRunner(plan.python, run.cell.backend, plan.timeout) as runtime:
        diagnosis = Diagnosis(
            ModelWithSamples(file.graph, file.samples),
            None if original is file else ModelWithSamples(original.graph, original.samples),
            is_replaced,
            check.under(run.computed_in, lambda rule: rule.holds(run.cell, run.version or "")),
            run.computed_in,
            run.failure,
            SubgraphRunner(runtime, plan.config),
            SubgraphRunner(reference, reference_config),
            budget,
            progress.detail,
        )
        of_answers = (
            run.drift and run.drift.fault is Fault.ANSWERS and not run.drift.fails_own_check
        )
        return _diagnosed(
            found, diagnosis, diagnosis.culprit_of_answers if of_answers else diagnosis.culprit
        )


def _diagnosed(
    found: SideExplanation, diagnosis: Diagnosis, culprit: Callable[[], Culprit]
) -> SideExplanation:
    try:
        if found.status not in (Status.OK, Status.UNCHECKED):
            found = _blaming(found, culprit())
        return replace(found, ranking=diagnosis.ranking)
    except CellFailure as failure:
        why = f"the model could not be taken apart: {failure.reason}"
        found = replace(found, notes=(*found.notes, why))
        return found if found.culprit else _unplaced(found, "No subgraph could be tried.")


def _unplaced(found: SideExplanation, why: str) -> SideExplanation:
    return replace(found, culprit=Culprit(Cause.UNKNOWN, why) if found.status.is_fault else None)


def _blaming(found: SideExplanation, culprit: Culprit) -> SideExplanation:
    if found.status is not Status.UNSUPPORTED:
        return replace(found, culprit=culprit)
    if not culprit.evidence:
        return found
    # A rejection turns out to be drift where it comes of an earlier node's wrong shape.
    return replace(found, culprit=culprit, status=culprit.evidence.status)
