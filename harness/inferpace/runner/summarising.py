"""From a cell's raw readings to its result: its status, figures and notes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from msgspec import UNSET

from inferpace import metrics, units
from inferpace.backends.registry import PYTORCH, runtime_of
from inferpace.backends.types import Effective
from inferpace.cells import Device, Precision
from inferpace.drift.baseline import Manifest
from inferpace.drift.findings import TASK, Drift, Fault
from inferpace.errors import Status
from inferpace.estimates import estimate, tails
from inferpace.metrics import METRICS
from inferpace.results.cell import (
    BaselineIdentity,
    CellResult,
    DriftSummary,
    Execution,
    Figure,
    InputOrigin,
    WhatRan,
)
from inferpace.results.records import ProcessTimings
from inferpace.runner.cell_run import CellRun
from inferpace.runner.plans import CellPlan
from inferpace.suite.checks import KnownIssue
from inferpace.system import machine
from inferpace.system.serialising import digest
from inferpace.worker.workloads.generation import PROMPT

_RARE_FACTS = ("cache", "adapter_memory", "cuda_share")
_SATURATION = (
    "this CPU lacks VNNI, so products of 8-bit activations and signed 8-bit weights can saturate; "
    "to rule that out, quantise with 7-bit weights (reduce_range) or with unsigned ones"
)


@dataclass(frozen=True, eq=False)
class Measurement:
    """A cell's result together with the run that it was made from."""

    result: CellResult
    run: CellRun

    def changed(self, **changes: object) -> "Measurement":
        """The same measurement, with these fields of its result replaced."""
        return replace(self, result=self.result.recast(CellResult, **changes))

    def judged_as(self, checked: "Measurement") -> "Measurement":
        """This timing, with what another process of the same cell showed of its outputs."""
        other = checked.run
        run = replace(self.run, plan=other.plan, drift=other.drift, quality=other.quality)
        return summarise(run, self.result.machine).changed(busy=self.result.busy)

    def timings(self) -> list[ProcessTimings]:
        """Its raw timings, as the records keep them."""
        return [
            ProcessTimings.thinned(
                one.calls, {name: [turn.value for turn in own] for name, own in one.turns.items()}
            )
            for one in self.run.rounds
        ]

    def record_line(self, commit: str | None) -> tuple[CellResult, dict[str, object]]:
        """What a record keeps of it, in the history of that commit or of none."""
        return self.result, {"commit": commit, "processes": self.timings()}


def summarise(run: CellRun, machine_name: str = "") -> Measurement:
    """Make the result of a run that has ended."""
    drift = None if run.failure else run.drift
    status, reason = _status(run)
    figures, notes = ({}, []) if run.failure else (_figures(run), list(_notes(run)))
    issues = run.known_issues()
    if status is Status.OK and drift:
        notes += [f"the known issue '{issue.reason}' no longer shows" for issue in issues]
    elif issue := next((one for one in issues if _explains(one, status, drift)), None):
        seen = drift.symptom if drift and drift.fault else reason
        status, reason = Status.KNOWN, f"{issue.reason} ({status}: {seen})"
    result = CellResult(
        model=run.cell.model,
        backend=run.cell.backend,
        device=run.cell.device,
        machine=machine_name,
        status=status,
        reason=reason,
        notes=tuple(notes),
        effective=_what_ran(run),
        metrics=figures,
        overload=_overload(run) or UNSET,
        drift=_drift_summary(drift) if drift else None,
        quality=None if run.failure else run.quality,
        execution=None if run.kernels is None else Execution.of(run.kernels),
    )
    return Measurement(_with_provenance(result, run.plan) if run.plan else result, run)


def _status(run: CellRun) -> tuple[Status, str | None]:
    if run.failure:
        return run.failure.status, run.failure.reason
    if run.drift and run.drift.fault:
        return Status.DRIFTED, _with_advice(run.drift, run.plan)
    if run.drift and run.drift.unchecked:
        return Status.UNCHECKED, run.drift.unchecked[0]
    return Status.OK, None


def _overload(run: CellRun) -> str | None:
    if run.failure or not (run.overload and run.plan):
        return None
    requests = run.plan.config.requests
    return f"{requests} requests in flight do not fit; lower `requests` ({run.overload.reason})"


def _with_advice(drift: Drift, plan: CellPlan | None) -> str:
    words = [str(drift.symptom)]
    if (
        plan
        and drift.fault in (Fault.VALUES, Fault.NOT_FINITE, Fault.ANSWERS)
        and plan.cell.backend != PYTORCH
        and not plan.generation
    ):
        words.append(f"to find the cause, run `{plan.explain_command}`")
    if drift.fault is Fault.MISSING:
        words.append("if it only has a new name, say so with the model's `rename`")
    if rule := drift.near_miss:
        words.append(f"if it proves to be rounding, add {rule} to the model's `tolerance`")
    return "; ".join(words)


def _explains(issue: KnownIssue, status: Status, drift: Drift | None) -> bool:
    if issue.max_abs is None:
        return status.is_fault or status is Status.UNSUPPORTED
    if not (drift and drift.mismatches):
        return False
    is_elementwise = all(m.fault is Fault.VALUES and m.output != TASK for m in drift.mismatches)
    largest = drift.figures.get(metrics.DRIFT_MAX_ABS.name)
    return is_elementwise and largest is not None and largest.value <= issue.max_abs


def _figures(run: CellRun) -> dict[str, Figure]:
    estimates = {name: estimate(samples) for name in METRICS if (samples := run.samples(name))}
    if metrics.LATENCY.name in estimates:
        estimates |= tails([call for readings in run.rounds for call in readings.calls])
    figures = {
        name: Figure(unit=METRICS[name].unit, **vars(found)) for name, found in estimates.items()
    }
    for name, error in run.drift.figures.items() if run.drift else ():
        figures[name] = Figure(
            unit=METRICS[name].unit,
            value=error.value,
            low=error.low,
            high=error.high,
            tolerance=error.harmless,
        )
    return figures


def _what_ran(run: CellRun) -> WhatRan:
    if run.failure or not run.effective:
        return WhatRan(version=run.version)
    labels = tuple(run.effective.labels)
    if Device.parse(run.cell.device).is_virtual:
        labels += (f"on {run.effective.device}",)
    rare = {name: getattr(run.effective, name) or UNSET for name in _RARE_FACTS}
    facts: dict[str, Any] = asdict(run.effective) | rare
    return WhatRan(**facts, labels=labels, concurrency=run.concurrency)


def _drift_summary(drift: Drift) -> DriftSummary:
    return DriftSummary(
        drift.fault,
        drift.precision,
        drift.used,
        drift.unchecked,
        drift.conclusive,
        drift.symptom,
        drift.answers,
    )


def _with_provenance(result: CellResult, plan: CellPlan) -> CellResult:
    inputs = [PROMPT] if plan.generation else plan.config.shapes
    return result.recast(
        CellResult,
        options=plan.config.options,
        shapes=plan.config.shapes,
        file=plan.file,
        model_sha256=plan.model_sha256,
        baseline=plan.accuracy_check and BaselineIdentity.of(plan.accuracy_check.baseline),
        inputs=InputOrigin(
            made_up=plan.made_up,
            given=tuple(name for name in inputs if name not in plan.made_up),
            timed=len(plan.timed) if _is_timed(result) else None,
        ),
        generation=plan.generation,
        setting=plan.setting,
        fingerprint=with_release(plan.fingerprint, result),
    )


def with_release(fingerprint: str, result: CellResult) -> str:
    """A plan's fingerprint with the release that ran, which requirements may leave open."""
    return digest(fingerprint, result.effective.version)


def _is_timed(result: CellResult) -> bool:
    return any(METRICS[name].is_decisive for name in result.metrics)


def _notes(run: CellRun) -> Iterator[str]:
    assert run.plan and run.effective
    config, effective = run.plan.config, run.effective
    yield from (*run.plan.notes, *run.notes, *(run.drift.notes if run.drift else ()))
    if config.threads and effective.threads not in (None, config.threads):
        threads = units.count(effective.threads or 0, "thread")
        yield f"ran on {threads}, not the {config.threads} asked for"
    yield from _device_notes(Device.parse(run.cell.device), effective)
    if run.why_apart:
        yield f"it took no turns with the other cells, which is noisier: {run.why_apart}"
    if (
        0 < (cold := len(run.samples(metrics.FIRST_RESULT.name))) < len(run.rounds)
        and run.can_start_warm
    ):
        yield f"it is slow to compile, so {cold} of its {len(run.rounds)} processes started cold"
    error = run.drift.figures.get(metrics.DRIFT_MAX_ABS.name) if run.drift else None
    if run.drift and run.plan.accuracy_check and error and error.value:
        yield from _as_rounding(error.value, run.drift, run.plan.accuracy_check.baseline.manifest)
    if error and error.value and _may_saturate(run.plan):
        yield _SATURATION
    if run.concurrency and run.samples(metrics.THROUGHPUT_ASYNC.name):
        taken = run.concurrency.requests
        if taken < config.requests:
            yield f"this device takes {taken} request at a time, not {config.requests}"


def _as_rounding(error: float, drift: Drift, manifest: Manifest) -> Iterator[str]:
    """The answer to the question that any difference from a model's source raises."""
    used = max(drift.used.values(), default=0)
    if manifest.source and drift.precision is Precision.F32 and not drift.mismatches:
        yield (
            f"{units.error(error)} from {manifest.runtime} is rounding: it is "
            f"{math.ceil(100 * used)}% of what the model's own noise allows"
        )


def _may_saturate(plan: CellPlan) -> bool:
    return (
        plan.can_saturate
        and runtime_of(plan.cell.backend) in ("onnxruntime", "openvino")
        and Device.parse(plan.cell.device).is_cpu
        and machine.lacks_vnni()
    )


def _device_notes(asked: Device, effective: Effective) -> Iterator[str]:
    if effective.software:
        yield f"{effective.adapter} is software on the CPU: these are no GPU's figures"
    if effective.emulated:
        precision = asked.precision or effective.precision
        instead = "" if precision == effective.precision else f", and ran in {effective.precision}"
        yield f"{precision} is emulated: this device has no instructions for it{instead}"
    if effective.cpu_share:
        yield f"{100 * effective.cpu_share:.3g}% of the nodes fell back to the CPU"
    if effective.hidden_fallback and not effective.software:
        yield f"{asked.hardware} may leave layers to the CPU without the runtime telling"
