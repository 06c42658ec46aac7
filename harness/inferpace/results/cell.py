"""One cell's result, as tables show it and as `--json` and the records store it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from inferpace import metrics
from inferpace.backends.base import Effective
from inferpace.cells import Cell, Device
from inferpace.drift.findings import TASK, Drift, Fault, without_advice
from inferpace.errors import Status
from inferpace.estimates import Estimate, estimate, tails
from inferpace.metrics import METRICS, Metric
from inferpace.results.stored import StoredCell
from inferpace.runner.cell_run import CellRun
from inferpace.suite.checks import KnownIssue

FORMAT = 1


@dataclass(frozen=True)
class Outcome:
    trial: CellRun
    status: Status
    reason: str | None
    figures: dict[str, Estimate]
    """By metric name. A cell that did not run to the end has none."""
    notes: tuple[str, ...]
    fastest: bool = False
    tied: bool = False
    """Not shown to be slower than the fastest."""
    recommended: tuple[str, ...] = ()
    """The aims for which a sweep found its setting the best."""

    @classmethod
    def of(cls, trial: CellRun) -> Self:
        issues = trial.known_issues()
        if trial.failure:
            plain = cls(trial, trial.failure.status, trial.failure.reason, {}, ())
        else:
            plain = cls(trial, *_judgement(trial.drift), _figures(trial), _notes(trial))
        if plain.is_right:
            stale = [f"the known issue '{issue.reason}' no longer shows" for issue in issues]
            return replace(plain, notes=(*plain.notes, *stale))
        for issue in filter(plain._is_explained_by, issues):
            seen = without_advice(plain.reason)
            return replace(
                plain, status=Status.KNOWN, reason=f"{issue.reason} ({plain.status}: {seen})"
            )
        return plain

    @property
    def ran(self) -> bool:
        return not self.trial.failure

    @property
    def cell(self) -> Cell:
        return self.trial.cell

    @property
    def is_right(self) -> bool:
        """Judged, and found within tolerance."""
        return self.status is Status.OK and self.trial.drift is not None

    @property
    def labels(self) -> list[str]:
        """What must stand beside its figures."""
        return self.trial.effective.labels if self.ran and self.trial.effective else []

    def to_json(self, machine: str) -> dict[str, Any]:
        trial, drift = self.trial, self.trial.drift if self.ran else None
        accuracy_check = trial.entry and trial.entry.accuracy_check
        return {
            **asdict(self.cell),
            "machine": machine,
            "status": self.status,
            "reason": self.reason,
            "notes": self.notes,
            "fastest": self.fastest,
            "tied": self.tied,
            "effective": self._effective(),
            "metrics": {name: self._figure(name) for name in self.figures},
            "drift": drift
            and {
                "fault": drift.fault,
                "precision": drift.precision,
                "tolerance_used": drift.used,
                "unchecked": drift.unchecked,
                "conclusive": drift.conclusive,
            },
            "execution": execution(trial),
            "options": trial.entry and trial.entry.job.options,
            "shapes": trial.entry and trial.entry.job.shapes,
            "model_sha256": trial.entry and trial.entry.model_sha256,
            "baseline": accuracy_check and accuracy_check.baseline.identity(),
            "setting": trial.setting and asdict(trial.setting),
            "recommended": self.recommended,
        }

    def an_item(self, metric: Metric) -> float:
        """The figure, shared among the items of a batch."""
        return self.figures[metric.name].value / self.trial.batch

    def stored(self) -> StoredCell:
        return StoredCell.of(self.to_json(machine=""))

    def _figure(self, name: str) -> dict[str, Any]:
        drift = self.trial.drift and self.trial.drift.figures.get(name)
        keys = asdict(self.figures[name]) | {"tolerance": drift and drift.harmless}
        given = {key: value for key, value in keys.items() if value not in (None, ())}
        return {"unit": METRICS[name].unit} | given

    def _is_explained_by(self, issue: KnownIssue) -> bool:
        if issue.max_abs is None:
            return self.status.is_fault or self.status is Status.UNSUPPORTED
        mismatches = self.trial.drift.mismatches if self.trial.drift else ()
        elementwise = all(
            mismatch.fault is Fault.VALUES and mismatch.output != TASK for mismatch in mismatches
        )
        size = self.figures.get(metrics.DRIFT_MAX_ABS.name)
        return bool(mismatches and elementwise and size and size.value <= issue.max_abs)

    def _effective(self) -> dict[str, Any]:
        trial = self.trial
        if not (self.ran and trial.effective):
            return {"version": trial.version, "device": None, "precision": None, "threads": None}
        return asdict(trial.effective) | {
            "labels": trial.effective.labels,
            "async": trial.concurrency and asdict(trial.concurrency),
        }


def execution(trial: CellRun) -> dict[str, Any] | None:
    """What the runtime made of an operator case."""
    if trial.kernels is None:
        return None
    reorders = sum("reorder" in kernel.partition(" ")[0].lower() for kernel in trial.kernels)
    return {"kernels": trial.kernels, "nodes": len(trial.kernels), "reorders": reorders}


def _judgement(drift: Drift | None) -> tuple[Status, str | None]:
    """The status of a cell that ran, and its reason."""
    if drift and drift.fault:
        return Status.DRIFTED, drift.reason
    if drift and drift.unchecked:
        return Status.UNCHECKED, drift.unchecked[0]
    return Status.OK, None


def _figures(trial: CellRun) -> dict[str, Estimate]:
    figures = {name: estimate(samples) for name in METRICS if (samples := trial.samples(name))}
    if metrics.LATENCY.name in figures:
        figures |= tails([call for readings in trial.rounds for call in readings.calls])
    if trial.drift:
        figures |= {name: Estimate(figure.value) for name, figure in trial.drift.figures.items()}
    return figures


def _notes(trial: CellRun) -> tuple[str, ...]:
    assert trial.entry and trial.effective
    notes, asked, effective = (
        [*trial.entry.notes, *trial.notes],
        trial.entry.job.threads,
        trial.effective,
    )
    notes += trial.drift.notes if trial.drift else ()
    if effective.threads not in (None, asked):
        notes.append(f"ran on {effective.threads} threads, not the {asked} asked for")
    notes += _device_notes(Device.parse(trial.cell.device), effective)
    loaded, requests = trial.concurrency, trial.entry.job.requests
    if loaded and loaded.requests < requests and trial.samples(metrics.THROUGHPUT_ASYNC.name):
        notes.append(f"this device takes {loaded.requests} request at a time, not {requests}")
    return tuple(notes)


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
