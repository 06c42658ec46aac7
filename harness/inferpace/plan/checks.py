"""What a model's outputs are held to, from its baseline and its keys in the suite."""

from dataclasses import replace

from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.generation import GenerationCheck
from inferpace.drift.recognising import recognise, with_defaults
from inferpace.inputs.export_folder import TOKENIZER
from inferpace.models.functions import Script
from inferpace.plan.originals import Original
from inferpace.suite.project import Project
from inferpace.suite.schema import Model
from inferpace.tensors import read_series


def check_of_original(project: Project, original: Original, baseline: Baseline) -> AccuracyCheck:
    """An original's check. Labels imply a task, and the user's own inputs let one be assumed."""
    # An original keeps the precision of the file that was pinned. Otherwise, swapping in a
    # quantised file would widen its own tolerance.
    precision = baseline.manifest.precision
    if original.samples.prompts:
        check = GenerationCheck(baseline, precision, tokenizer=original.export.file(TOKENIZER))
        return as_stated(project, check, original.spec)
    plain, classes = AccuracyCheck(baseline, precision), len(original.classes)
    # A fleet gets made-up inputs as files, so only the pin knows what they were.
    made_up = original.samples.made_up or baseline.manifest.made_up
    if replace(original.samples, made_up=made_up).are_own:
        outputs = next(read_series(baseline.outputs))
        assumption = recognise(outputs, classes) if original.export.has_one_answer else None
        plain = replace(plain, on_own_inputs=True, assumption=assumption)
    spec = original.spec.model_copy(update={"task": original.spec.task or original.implied_task})
    return as_stated(project, plain, spec, classes)


def as_stated(
    project: Project, plain: AccuracyCheck, spec: Model, classes: int = 0
) -> AccuracyCheck:
    """The check with the model's own precision, tolerances and task."""
    rules, precision = (*plain.rules, *spec.tolerance), spec.precision or plain.precision
    check = replace(plain, precision=precision, rules=rules)
    if not spec.task:
        return check
    task = with_defaults(spec.task, next(read_series(plain.baseline.outputs)), classes)
    script = Script.of(project, task.function) if task.function else None
    return replace(check, task=task, script=script, assumption=None)
