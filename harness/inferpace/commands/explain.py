"""`inferpace explain`: the nodes behind a drift, and the layers behind a time."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from inferpace.cells import Cell
from inferpace.errors import InputError, Status, about
from inferpace.explain.examining import examined, ready_to_examine
from inferpace.explain.profiles import breakdown
from inferpace.explain.reproducer import has_script, require_vacant, write_reproducer
from inferpace.explain.result import CellExplanation, ExplainResult, SideExplanation
from inferpace.explain.timing import profile, profiles_of
from inferpace.metrics import BROKEN, MetricGroup
from inferpace.plan.cells import plan_model, plan_on_any_runtime
from inferpace.plan.options import Options
from inferpace.plan.side_pairs import SidePair, side_pair
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.inconclusive import without_answer
from inferpace.runner.cell_run import CellRun
from inferpace.runner.measuring import measure
from inferpace.runner.pacing import DEFAULT_BUDGET
from inferpace.runner.plans import CellPlan, PlannedCell
from inferpace.runner.summarising import summarise

_GROUPS = (MetricGroup.DRIFT, MetricGroup.LATENCY)

_Case = list[tuple[str | None, PlannedCell]]
"""One cell's label and plan on each side, the base first."""


def explain(
    options: Options,
    base: tuple[str, ...],
    head: tuple[str, ...],
    reproducer: Path | None,
    progress: Progress,
) -> ExplainResult:
    """Explain the cells of one model, on one side or two, or those of two models."""
    options = replace(options, only=options.only or _GROUPS)
    if not set(options.only) <= set(_GROUPS):
        raise InputError("explain knows drift and latency. Give --only one of these, or both.")
    if len(options.models) not in ((1,) if base or head else (1, 2)):
        raise InputError("Name one model, with --base and --head or without; or else two models.")
    if reproducer:
        if not options.is_judged:
            raise InputError("--reproducer is about drift. Add drift to --only.")
        require_vacant(reproducer)
    with side_pair(options, base, head, progress) as sides:
        cases = _cases(sides)
        progress.expect(len(cases) * (2 if options.is_judged else 1))
        cells, runs = [], []
        for case in cases:
            with about(case[-1][1].cell.model):
                cell, own_runs = _explain_cell(case, sides.common, progress)
            cells.append(cell)
            runs += own_runs
            progress.advance()
        result = ExplainResult(cells, _unanswered(cells, options))
        return _with_reproducer(result, runs, reproducer) if reproducer else result


def _cases(sides: SidePair) -> list[_Case]:
    side, resolved = sides.common, sides.common.resolved
    if parity := sides.parity:
        # Each is held to the baseline alone: between two that differ, it tells which is wrong.
        backends = (parity.base, parity.head)
        return [
            [(None, plan_on_any_runtime(side, Cell(model, b, device))) for b in backends]
            for model, device in product(resolved.models, resolved.devices)
        ]
    if sides.base is sides.head:
        return [[(None, plan)] for m in resolved.models for plan in plan_model(sides.head, m)]
    cases: list[_Case] = []
    for comparison in sides.plans():
        base, head = comparison.base, comparison.head
        if isinstance(head, CellPlan):
            head = replace(head, notes=head.notes + comparison.notes)
        labelled = ((sides.base.label, base), (sides.head.label, head))
        cases.append([(label, plan) for label, plan in labelled if plan])
    return cases


def _explain_cell(
    case: _Case, side: Side, progress: Progress
) -> tuple[CellExplanation, list[CellRun]]:
    options, cell = side.resolved.options, case[-1][1].cell
    budget = side.suite.models[cell.model].budget or side.suite.budget or DEFAULT_BUDGET
    if any(isinstance(plan, CellPlan) and plan.generation for _, plan in case):
        raise InputError(
            "explain takes one call apart, and this model generates. Give the call with --shape, "
            "as in --shape batch_size=1,sequence_length=1,past_sequence_length=32. One call "
            "cannot show a fault in how the file uses its cache or positions."
        )
    plans = [ready_to_examine(plan, side) for _, plan in case]
    if options.is_judged:
        runs = [measured.run for measured in measure(plans, [BROKEN], progress)]
    else:
        runs = [CellRun.of(plan) for plan in plans]
    is_timed = MetricGroup.LATENCY in options.only
    timed = [CellRun(run.cell, run.plan) if is_timed and not run.failure else None for run in runs]
    shifts = None
    if any(timed):
        progress.announce(f"Profiling {cell}")
        shifts = profile([run for run in timed if run], budget, progress)
    found = list(map(_observed, [label for label, _ in case], runs, timed))
    if options.is_judged:
        found = [examined(*one, side, budget, progress) for one in zip(found, runs, strict=True)]
    return CellExplanation(found[-1], found[0] if len(found) > 1 else None, shifts), runs


def _observed(label: str | None, run: CellRun, timed: CellRun | None) -> SideExplanation:
    """What judging and profiling a side showed, before its model is taken apart."""
    status, reason, notes = Status.OK, None, run.plan.notes if run.plan else ()
    if run.failure or run.rounds:
        result = summarise(run).result
        status, reason, notes = result.status, result.reason, result.notes
    version, time = run.version, None
    if timed and timed.failure:
        if run.rounds and not timed.failure.status.is_fault:
            notes += (f"no layer was timed: {timed.failure.reason}",)
        elif status in (Status.OK, Status.UNCHECKED):
            status, reason = timed.failure.status, timed.failure.reason
    elif timed:
        version, time = timed.version, breakdown(profiles_of(timed))
    symptom = (run.drift and run.drift.symptom) or reason
    judged = run.drift is not None and run.drift.conclusive
    return SideExplanation(
        run.cell, label, version, status, reason, symptom, judged, time=time, notes=notes
    )


def _unanswered(cells: Sequence[CellExplanation], options: Options) -> list[str]:
    def subject(cell: Cell) -> str:
        named = ((cell.backend, options.backends), (cell.device, options.devices))
        return " / ".join([cell.model, *(name for name, was_named in named if was_named)])

    def answers(side: SideExplanation) -> bool:
        return side.status.is_fault or (side.judged if options.is_judged else bool(side.time))

    lacking = without_answer((subject(c.head.cell), all(map(answers, c.sides))) for c in cells)
    verb = "judged" if options.is_judged else "profiled"
    return [f"{one} could not be {verb}" for one in lacking]


def _with_reproducer(result: ExplainResult, runs: Sequence[CellRun], folder: Path) -> ExplainResult:
    """Write one for the first fault that a subgraph shows, or else for the first rejection."""
    sides = [side for cell in result.explained for side in cell.sides]
    run_of = {id(side): run for side, run in zip(sides, runs, strict=True)}
    why = "no subgraph shows a fault of the runtime" if result.faulty else "no drift was found"
    for side in (*result.faulty, *sides):
        if side.culprit and side.culprit.evidence:
            if has_script(side.cell.backend):
                evidence, run = side.culprit.evidence, run_of[id(side)]
                return replace(result, reproducer=write_reproducer(folder, evidence, run))
            why = f"there is no script for the backend {side.cell.backend}"
    return replace(result, no_reproducer=why)
