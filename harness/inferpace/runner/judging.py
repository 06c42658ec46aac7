"""Giving a run its drift and its quality, from the outputs that one of its processes saved."""

from dataclasses import replace
from pathlib import Path

from inferpace.drift.shifts import DriftedOutputs
from inferpace.runner.cell_run import CellRun
from inferpace.runner.checking import check_outputs
from inferpace.runner.quality import has_original, judge_quality

_WRONG_FROM_CACHE = "it is right after a cold start, and wrong from the runtime's cache"


def judge_run(run: CellRun, outputs: list[Path], folder: Path) -> None:
    """Judge these outputs, and move them to the folder if they drift.

    If the run has been judged before, they come from a cache, and count only if they drift.
    """
    plan, version = run.plan, run.version
    assert plan and plan.accuracy_check and version
    check = plan.accuracy_check.under(run.computed_in, lambda rule: rule.holds(run.cell, version))
    if has_original(plan, run.computed_in):
        check = replace(check, labels_decide=check.judges_answers)
    if not run.drift:
        run.drift = check_outputs(plan, check, outputs)
        if plan.quality and not run.drift.is_malformed:
            run.quality, run.drift = judge_quality(plan, check, run.computed_in, run.drift)
    elif (warm := check_outputs(replace(plan, batched=(), peers=()), check, outputs)).fault:
        run.drift = warm
        run.notes.append(_WRONG_FROM_CACHE)
    if run.drift.fault:
        kept = [path.rename(folder / path.name) for path in outputs]
        run.drifted_outputs = DriftedOutputs(run.drift, check, plan.inputs, kept)
