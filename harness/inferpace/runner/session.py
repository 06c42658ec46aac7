"""One trial's process in one round: what can be asked of it, and where the answers go."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, harmonic_mean, median

from inferpace import metrics
from inferpace.backends.base import Concurrency, Effective
from inferpace.drift.findings import Drift
from inferpace.drift.shifts import DriftedOutputs
from inferpace.errors import CellFailure, Status
from inferpace.metrics import METRICS, Metric
from inferpace.runner.cell_run import CellPlan, CellRun, Readings
from inferpace.runner.checking import check
from inferpace.runner.process import Worker
from inferpace.runner.untimed import patience_for

_BURST_SECONDS = 0.02
_FEWEST_CALLS = 3
_NO_BASELINE = "it has no baseline to judge its drift by"


class WorkerSession:
    def __init__(self, trial: CellRun, entry: CellPlan, folder: Path) -> None:
        self.trial, self.entry, self.folder = trial, entry, folder
        self.readings = Readings()
        self.results: list[Path] = []
        self.staged = False
        self._whole_calls: list[float] = []
        self._loaded: list[tuple[float, float]] = []

    def start(self) -> Worker:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.worker = Worker(self.entry.python, self.entry.cell.backend, self.entry.timeout)
        return self.worker

    def greet(self) -> None:
        self.trial.version = self.worker.ask("version")
        for issue in self.trial.known_issues():
            if not issue.run:
                raise CellFailure(Status.KNOWN, f"{issue.reason} (not run)")

    def load(self) -> None:
        job, inputs = asdict(self.entry.job), str(self.entry.inputs)
        self.readings.values |= self.worker.ask("load", job, inputs)
        self.trial.effective = Effective(**self.worker.ask("effective"))
        if self.entry.inspected and not self.trial.rounds:
            self.trial.kernels = self.worker.ask("kernels")

    def time_calls(self, seconds: float) -> list[float]:
        return [ns / 1e9 for ns in self.worker.ask("time_calls", seconds, _FEWEST_CALLS)]

    def window(self, seconds: float) -> None:
        calls = self.readings.calls
        calls += self.time_calls(seconds)
        self.readings.values[metrics.LATENCY.name] = median(calls)
        self.readings.values[metrics.THROUGHPUT_SYNC.name] = fmean(calls)

    def read_own_clock(self) -> None:
        values = self.readings.values
        if share := self.worker.ask("own_share", _BURST_SECONDS):
            values[metrics.LATENCY_RUNTIME.name] = share * values[metrics.LATENCY.name]

    def burst(self) -> None:
        calls = self.time_calls(_BURST_SECONDS)
        self._add_turn(metrics.LATENCY, median(calls))
        self._add_turn(metrics.THROUGHPUT_SYNC, fmean(calls))

    def time_cached_compile(self) -> None:
        (cache := self.folder / "compiled").mkdir(exist_ok=True)
        if seconds := self.worker.ask("time_cached_compile", str(cache)):
            self.readings.values[metrics.COMPILE_CACHED.name] = seconds

    def open_pipeline(self) -> None:
        self.trial.concurrency = Concurrency(**self.worker.ask("open_pipeline"))

    def pipeline_window(self, seconds: float) -> None:
        self._loaded.append(self.worker.ask("time_pipeline", seconds))
        times, latencies = zip(*self._loaded, strict=True)
        self.readings.values[metrics.THROUGHPUT_ASYNC.name] = harmonic_mean(times)
        self.readings.values[metrics.LATENCY_LOADED.name] = median(latencies)

    def pipeline_burst(self) -> None:
        each, _ = self.worker.ask("time_pipeline", _BURST_SECONDS)
        self._add_turn(metrics.THROUGHPUT_ASYNC, each)

    def stage_end_to_end(self) -> None:
        if self.entry.images:
            self.staged = self.worker.ask("stage_end_to_end", str(self.entry.images))
            if not self.staged and not self.trial.rounds:
                self.trial.notes.append("end_to_end needs Pillow in that interpreter")

    def end_to_end_window(self, seconds: float) -> None:
        if self.staged:
            self._whole_calls += self.time_calls(seconds)
            self.readings.values[metrics.END_TO_END.name] = median(self._whole_calls)

    def end_to_end_burst(self) -> None:
        if self.staged:
            self._add_turn(metrics.END_TO_END, median(self.time_calls(_BURST_SECONDS)))

    def save(self, command: str, scratch: Path) -> None:
        if self.entry.accuracy_check and not self.trial.drift:
            (folder := scratch / self.folder.name).mkdir(exist_ok=True)
            self.results.append(folder / f"{command}.npz")
            self.worker.ask(
                command, str(self.results[-1]), patience=patience_for(self.entry.inputs)
            )

    def finish(self, wanted: Collection[Metric]) -> None:
        trial, effective = self.trial, self.trial.effective
        if self.results and self.entry.accuracy_check and effective:
            accuracy_check = self.entry.accuracy_check.under(
                trial.computed_in,
                lambda rule: rule.holds(trial.cell, effective.version),
            )
            trial.drift = check(self.entry, accuracy_check, self.results)
            if trial.drift.fault:
                kept = [path.rename(self.folder / path.name) for path in self.results]
                trial.drifted_outputs = DriftedOutputs(
                    trial.drift, accuracy_check, self.entry.inputs, kept
                )
        elif metrics.BROKEN in wanted and not self.entry.accuracy_check:
            trial.drift = Drift(unchecked=(_NO_BASELINE,), conclusive=False)
        values = self.readings.values
        self.readings.values = {name: values[name] for name in values if METRICS[name] in wanted}
        self.trial.rounds.append(self.readings)

    def _add_turn(self, metric: Metric, value: float) -> None:
        self.readings.turns.setdefault(metric.name, []).append(value)
