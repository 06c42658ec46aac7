"""What the commands share in storing their results."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from inferpace import units
from inferpace.errors import about
from inferpace.metrics import Metric
from inferpace.plan.options import Options
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.comparison import ComparisonResult, Interrupted
from inferpace.results.history_writer import HistoryWriter, RunScope
from inferpace.results.identity import Identity
from inferpace.results.inconclusive import saving, uncompared
from inferpace.results.records import RecordWriter, SideInfo, SidesInfo
from inferpace.runner.comparing import compare_cell
from inferpace.runner.plans import ComparisonPlan
from inferpace.suite.project import Project
from inferpace.system.git import Commit
from inferpace.verdicts import count_tests
from inferpace.worker.workloads import measurable


def history_writer(side: Side) -> HistoryWriter:
    """The writer of a run's history. Call this once the models are prepared."""
    resolved, options = side.resolved, side.resolved.options
    models = filter(None, map(side.models.find, resolved.models))
    scope = RunScope(
        cells={cell for name in resolved.models for cell in resolved.cells(name)},
        wanted=options.wanted,
        departures=resolved.departures,
        unhashed=[path for model in models for path in model.unhashed],
        unpinned=side.models.first_unpinned(resolved.models) if options.is_judged else None,
    )
    return HistoryWriter(resolved.project, scope)


def run_record(side: Side, history: HistoryWriter, machine: Identity, **more: str) -> RecordWriter:
    """The writer of the record of a run or a sweep."""
    resolved, options = side.resolved, side.resolved.options
    call = {"quick": options.quick, "arguments": options.overrides, "files": resolved.files}
    return RecordWriter(resolved.project.results, machine, head=history.head, **call, **more)


def comparison_record(
    project: Project, options: Options, command: str, head: str | None = None
) -> RecordWriter:
    """The writer of the record of one or several comparisons. `head` is checked out."""
    machine = Identity.here(project.results, options.machine)
    call = {"command": command, "arguments": options.overrides, "head": head}
    return RecordWriter(project.results, machine, **call)


def compare_sides(
    base: Side,
    head: Side,
    plans: Sequence[ComparisonPlan],
    record: RecordWriter,
    progress: Progress,
    *,
    wanted: Collection[Metric] = (),
    notes: Sequence[str] = (),
    commits: Sequence[Commit] = (),
    commit_url: str | None = None,
) -> ComparisonResult:
    """Compare and record one cell after another. `wanted` replaces the call's own metrics."""
    options, machine = head.resolved.options, record.machine.name
    wanted = wanted or options.wanted
    tests = _number_of_tests(plans, wanted)
    sides = SidesInfo(SideInfo(base.label, base.commit), SideInfo(head.label, head.commit))
    result = ComparisonResult(base.label, head.label, [], [], machine, record.path, tuple(notes))
    result = replace(result, commits=commits, commit_url=commit_url)
    progress.expect(len(plans))
    try:
        for plan in plans:
            progress.announce(f"Comparing {plan.cell}")
            with about(plan.cell.model):
                cell, old, new = compare_cell(plan, wanted, tests, progress, machine)
            more = {
                "sides": sides,
                "processes": new.timings() if new else [],
                "base_processes": old.timings() if old else [],
            }
            with saving(result.unanswered):
                record.append([(cell, more)])
            result.cells.append(cell)
            progress.advance()
    except KeyboardInterrupt:
        done = units.some_of(len(result.cells), len(plans), "cell")
        result.unanswered.append(f"it was interrupted after {done}")
        raise Interrupted(replace(result, incomplete=True)) from None
    result.unanswered.extend(uncompared(result.cells, options.devices))
    return replace(result, notes=(*notes, *_on_unchanged(plans, wanted)))


def _on_unchanged(plans: Sequence[ComparisonPlan], wanted: Collection[Metric]) -> list[str]:
    count = sum(plan.is_unchanged for plan in plans)
    if not (count and any(metric.gate for metric in wanted)):
        return []
    unchanged = units.some_of(count, len(plans), "cell")
    return [f"{unchanged} did not change, and so went untimed; --all times every cell"]


def _number_of_tests(plans: Sequence[ComparisonPlan], wanted: Collection[Metric]) -> int:
    """The verdicts of one report share its chance of a false alarm."""
    contested = [p.runnable for p in plans if len(p.runnable) == 2 and not p.is_unchanged]
    workloads = ({name for side in sides for name in side.workloads} for sides in contested)
    return sum(count_tests(measurable(wanted, own)) for own in workloads)
