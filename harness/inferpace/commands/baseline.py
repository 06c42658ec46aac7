"""`inferpace baseline pin` and `status`."""

from collections.abc import Sequence
from dataclasses import replace

from inferpace import units
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.evidence import weigh
from inferpace.drift.judging import explain_nan
from inferpace.drift.pins import Pin
from inferpace.drift.repinning import distance
from inferpace.errors import CellFailure, InputError, about
from inferpace.inputs.samples import Samples
from inferpace.plan.baselines import doubts
from inferpace.plan.checks import check_of_original
from inferpace.plan.preparing import PreparedModels
from inferpace.progress import Progress
from inferpace.results.maintenance import BaselineResult, PinReport, PinState
from inferpace.suite.project import Project, require_models
from inferpace.system import machine
from inferpace.system.files import sha256
from inferpace.system.scratch import scratch_folder


def pin(project: Project, names: Sequence[str], progress: Progress) -> BaselineResult:
    """Compute and store the baselines of these models, or of all."""
    reports: dict[str, PinReport] = {}
    computed: dict[str, tuple[Baseline, Samples]] = {}
    originals = _originals(project, names)
    with machine.exclusively(progress.announce), scratch_folder() as scratch:
        models = PreparedModels(project, scratch, progress)
        progress.expect(len(originals))
        for name in originals:
            progress.announce(f"Computing the baseline of {name}")
            try:
                with about(name):
                    original = models.baselines.with_texts(models.read(name))
                    graph, samples = original.graph, original.samples
                    baseline = models.baselines.of_original(original)
                    accuracy_check = check_of_original(project, original, baseline)
                    if undefined := accuracy_check.undefined():
                        raise InputError(f"It cannot be pinned: {explain_nan(min(undefined))}.")
            except CellFailure as failure:
                reports[name] = PinReport(name, PinState.UNAVAILABLE, [failure.reason])
            else:
                computed[name] = baseline, samples
                evidence = weigh(accuracy_check, samples.path)
                details = [
                    _described(baseline),
                    *doubts(graph, baseline),
                    *evidence.unchecked,
                    *evidence.notes,
                    *samples.notes,
                    *_move(Pin(project, name), accuracy_check, samples),
                ]
                reports[name] = PinReport(name, PinState.PINNED, details)
            progress.advance()
        # Only now, so that a mistake in any model leaves every pin as it was.
        for name, (baseline, samples) in computed.items():
            Pin(project, name).write(baseline, samples, models.new_folder())
    return BaselineResult(list(reports.values()))


def status(project: Project, names: Sequence[str]) -> BaselineResult:
    """Say whether the pins of these models, or of all, still fit them."""
    with scratch_folder() as scratch:
        models = PreparedModels(project, scratch, Progress())
        return BaselineResult([_status(models, name) for name in _originals(project, names)])


def _status(models: PreparedModels, name: str) -> PinReport:
    stored = Pin(models.project, name)
    try:
        if not (baseline := stored.read()):
            return PinReport(name, PinState.MISSING, [f"run {stored.command}"])
        graph = models.read(name, baseline).graph
    except InputError as error:
        return PinReport(name, PinState.INVALID, [str(error)])
    except CellFailure as failure:
        return PinReport(name, PinState.UNAVAILABLE, [failure.reason])
    if sha256(*graph.files) == baseline.manifest.model_sha256:
        return PinReport(name, PinState.PINNED, [_described(baseline)])
    note = "the pin is of an earlier file, and today's is judged by it"
    return PinReport(name, PinState.MODEL_CHANGED, [_described(baseline), note])


def _originals(project: Project, names: Sequence[str]) -> list[str]:
    require_models(names, project)
    return project.suite.pinnable(names or project.suite.models)


def _described(baseline: Baseline) -> str:
    manifest = baseline.manifest
    samples = units.count(manifest.samples, "sample")
    if manifest.source:
        return f"{samples}, from {manifest.runtime}"
    audit = manifest.audit or "of an earlier release, and so not audited; pin it anew"
    return f"{samples}, by {manifest.runtime} on {manifest.cpu}, {audit}"


def _move(stored: Pin, new: AccuracyCheck, samples: Samples) -> list[str]:
    """How far the new baseline is from the one that it replaces."""
    try:
        old = stored.read()
    except InputError:
        return ["replaces a damaged pin"]
    if not old:
        return []
    is_alike = old.manifest.outputs.keys() == new.baseline.manifest.outputs.keys()
    check = replace(new, baseline=old) if is_alike else AccuracyCheck(old, old.manifest.precision)
    return [f"the new pin {distance(check, new.baseline, samples.path)}"]
