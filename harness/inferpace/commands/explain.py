"""`inferpace explain`: the nodes behind a drift, and the layers behind a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from inferpace import metrics
from inferpace.cells import Cell, Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.errors import CellFailure, InputError, Status, about
from inferpace.explain.diagnosis import Cause, Culprit, Diagnosis, ModelWithSamples
from inferpace.explain.explanation import Account, Explanation, Finding
from inferpace.explain.network import Network
from inferpace.explain.profiles import breakdown
from inferpace.explain.reproducer import require_vacant, write_reproducer
from inferpace.explain.subgraph_runner import Runner
from inferpace.explain.timing import Timing, profile
from inferpace.metrics import MetricGroup
from inferpace.models import onnx_format
from inferpace.plan.baselines import FOR_ONNX, compute_baseline
from inferpace.plan.resolving import Options
from inferpace.plan.side_pairs import Sides, arranged
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.cell import Outcome
from inferpace.runner.cell_run import CellPlan, CellRun
from inferpace.runner.measuring import measure
from inferpace.runner.process import Interpreter
from inferpace.system import machine

_PARTS = (MetricGroup.DRIFT, MetricGroup.LATENCY)


@dataclass(frozen=True)
class _Case:
    """A cell, with its trial on each side: the base's first, if there are two."""

    trials: Sequence[CellRun]
    labels: Sequence[str | None]


def explain(
    request: Options, base: list[str], head: list[str], reproducer: Path | None, progress: Progress
) -> Explanation:
    request = replace(request, only=request.only or ",".join(_PARTS))
    parts = {metric.group for metric in request.wanted()}
    if not parts <= set(_PARTS):
        raise InputError("explain knows drift and latency. Give --only one of these, or both.")
    if len(request.models) not in ((1,) if base or head else (1, 2)):
        raise InputError("Name one model, with --base and --head or without; or else two models.")
    if reproducer:
        if MetricGroup.DRIFT not in parts:
            raise InputError("--reproducer is about drift. Add drift to --only.")
        require_vacant(reproducer)
    with arranged(request, base, head, progress.announce) as sides:
        side, cases = sides.common, _cases(sides)
        progress.expect(len(cases) * (1 + request.judged))
        accounts = []
        for case in cases:
            with about(case.trials[-1].cell.model):
                accounts.append(_account(case, side, parts, progress))
            progress.advance()
        explanation = Explanation(accounts, _unanswered(accounts, request, parts))
        return _with_reproducer(explanation, cases, reproducer) if reproducer else explanation


def _cases(sides: Sides) -> list[_Case]:
    side, selection = sides.common, sides.common.selection
    if parity := sides.parity:
        # Each is held to the baseline alone: between two that differ, it tells which is wrong.
        backends = (parity.base, parity.head)
        return [
            _Case([side.having(b).trial(Cell(model, b, device)) for b in backends], [None, None])
            for model, device in product(selection.models, selection.devices)
        ]
    if sides.base is sides.head:
        return [_Case([trial], [None]) for m in selection.models for trial in sides.head.trials(m)]
    labels, matches = (sides.base.label, sides.head.label), sides.matches()
    for match in matches:
        match.trials[-1].notes += match.notes
    return [_Case(match.trials, labels[-len(match.trials) :]) for match in matches]


def _account(case: _Case, side: Side, parts: set[MetricGroup], progress: Progress) -> Account:
    for trial in case.trials:
        if trial.entry:
            # To excuse a known issue is the gate's business. Here it is what was asked about.
            trial.entry = replace(trial.entry, known=())
    if MetricGroup.DRIFT in parts:
        for trial in case.trials:
            _mend_baseline(trial, side)
        measure(list(case.trials), [metrics.BROKEN], progress)
    timings = {
        place: Timing(trial.entry)
        for place, trial in enumerate(case.trials)
        if trial.entry and not trial.failure and MetricGroup.LATENCY in parts
    }
    shifts = None
    if timings:
        cell = case.trials[-1].cell
        progress.announce(f"Profiling {cell}")
        shifts = profile(list(timings.values()), _budget(side, cell.model), progress.detail)
    findings = []
    for place, (trial, label) in enumerate(zip(case.trials, case.labels, strict=True)):
        finding = _finding(trial, label, timings.get(place))
        if trial.entry and MetricGroup.DRIFT in parts:
            finding = _diagnosed(finding, trial, trial.entry, side, progress)
        findings.append(finding)
    return Account(findings[-1], findings[0] if len(findings) > 1 else None, shifts)


def _budget(side: Side, model: str) -> float:
    return side.suite.models[model].budget or side.suite.budget


def _mend_baseline(trial: CellRun, side: Side) -> None:
    """The reference runtime refuses a file in which nodes share a name, but not a renamed copy."""
    if not (entry := trial.entry) or entry.accuracy_check:
        return
    subject = side.subjects.get(side.suite.original_of(trial.cell.model))
    if subject.graph.is_ir or not (network := Network(subject.graph.path)).has_namesakes:
        return
    copy = onnx_format.save(network.model, folder := side.subjects.new_folder())
    try:
        baseline = compute_baseline(
            onnx_format.inspect(copy), subject.samples, folder, entry.timeout
        )
    except CellFailure:
        return
    accuracy_check = AccuracyCheck(baseline, side.subjects.get(trial.cell.model).graph.arithmetic)
    trial.entry = replace(entry, accuracy_check=accuracy_check, notes=tuple(accuracy_check.notes()))


def _finding(trial: CellRun, label: str | None, timing: Timing | None) -> Finding:
    status, reason, notes = Status.OK, None, trial.entry.notes if trial.entry else ()
    if trial.failure or trial.rounds:
        outcome = Outcome.of(trial)
        status, reason, notes = outcome.status, outcome.reason, outcome.notes
    version, time = trial.version, None
    if timing and timing.failure:
        if trial.rounds and not timing.failure.status.is_fault:
            notes += (f"no layer was timed: {timing.failure.reason}",)
        elif status in (Status.OK, Status.UNCHECKED):
            status, reason = timing.failure.status, timing.failure.reason
    elif timing:
        version, time = timing.version, breakdown(timing.profiles)
    judged = trial.drift is not None and trial.drift.conclusive
    return Finding(trial.cell, label, version, status, reason, judged, time=time, notes=notes)


def _diagnosed(
    finding: Finding, trial: CellRun, entry: CellPlan, side: Side, progress: Progress
) -> Finding:
    def unplaced(why: str) -> Finding:
        culprit = Culprit(Cause.UNKNOWN, why) if finding.status.is_fault else None
        return replace(finding, culprit=culprit)

    if finding.status is Status.UNAVAILABLE:
        return finding
    if not entry.accuracy_check:
        return unplaced("The reference runtime cannot run the model, so nothing can feed a cut.")
    if entry.accuracy_check.undefined():
        return unplaced("The baseline itself holds NaN, so no runtime can be judged by it.")
    suite, name = side.suite, trial.cell.model
    subject, original = (side.subjects.get(model) for model in (name, suite.original_of(name)))
    baseline = entry.accuracy_check.baseline
    replaced = baseline.pinned and baseline.manifest.model_sha256 != original.sha256
    if subject.graph.is_ir:
        change = " The model file has changed since it was pinned." * replaced
        return unplaced(f"Cutting needs the model as ONNX, and this one is OpenVINO IR.{change}")
    if original.graph.precision is not Precision.F32 and finding.judged:
        hint = "to rank its layers by their error, name its FP32 original before it"
        finding = replace(finding, notes=(*finding.notes, hint))
    computed_in, version = trial.computed_in, trial.version or ""
    backend, options = FOR_ONNX
    plain = replace(entry.job, device="CPU", threads=machine.usable_cores(), options=options)
    progress.announce(f"Examining {trial.cell}")
    with (
        Runner(entry.python, trial.cell.backend, entry.job, entry.timeout) as runtime,
        Runner(Interpreter(), backend, plain, entry.timeout) as reference,
    ):
        diagnosis = Diagnosis(
            ModelWithSamples(subject.graph, subject.samples),
            None if original is subject else ModelWithSamples(original.graph, original.samples),
            replaced,
            entry.accuracy_check.under(computed_in, lambda rule: rule.holds(trial.cell, version)),
            computed_in,
            trial.failure,
            runtime,
            reference,
            _budget(side, name),
            progress.detail,
        )
        try:
            if finding.status not in (Status.OK, Status.UNCHECKED):
                finding = _blaming(finding, diagnosis.culprit())
            return replace(finding, ranking=diagnosis.ranking)
        except CellFailure as failure:
            why = f"the model could not be taken apart: {failure.reason}"
            finding = replace(finding, notes=(*finding.notes, why))
            return finding if finding.culprit else unplaced("No cut could be tried.")


def _blaming(finding: Finding, culprit: Culprit) -> Finding:
    if finding.status is not Status.UNSUPPORTED:
        return replace(finding, culprit=culprit)
    if not culprit.evidence:
        return finding
    # A rejection turns out to be drift where it comes of an earlier node's wrong shape.
    return replace(finding, culprit=culprit, status=culprit.evidence.status)


def _unanswered(
    accounts: Sequence[Account], request: Options, parts: set[MetricGroup]
) -> list[str]:
    def answers(finding: Finding) -> bool:
        told = finding.judged if MetricGroup.DRIFT in parts else finding.time is not None
        return told or finding.status.is_fault

    groups: dict[str, list[Account]] = {}
    for account in accounts:
        cell = account.head.cell
        named = [cell.backend] * bool(request.backends) + [cell.device] * bool(request.devices)
        groups.setdefault(" / ".join([cell.model, *named]), []).append(account)
    return [
        f"{subject} could not be {'judged' if MetricGroup.DRIFT in parts else 'profiled'}"
        for subject, group in groups.items()
        if not any(all(map(answers, account.findings)) for account in group)
    ]


def _with_reproducer(explanation: Explanation, cases: Sequence[_Case], folder: Path) -> Explanation:
    """For the first fault that a cut shows, or else the first rejection."""
    seen = [
        pair
        for account, case in zip(explanation.accounts, cases, strict=True)
        for pair in zip(account.findings, case.trials, strict=True)
    ]
    for wanted in (*explanation.faulty, *(finding for finding, _ in seen)):
        trial = next(trial for finding, trial in seen if finding is wanted)
        if trial.entry and wanted.culprit and (evidence := wanted.culprit.evidence):
            made = write_reproducer(folder, evidence, trial, wanted.version)
            return replace(explanation, reproducer=made)
    why = "no cut shows a fault of the runtime" if explanation.faulty else "no drift was found"
    return replace(explanation, no_reproducer=why)
