"""One cell's worker in one round: what can be asked of it, and where the answers go."""

import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import harmonic_mean, median

from inferpace import metrics
from inferpace.drift.findings import Drift
from inferpace.drift.shifts import DriftedOutputs
from inferpace.errors import CellFailure, Status, unavailable, unsupported
from inferpace.metrics import METRICS, Metric
from inferpace.runner.cell_run import CellRun, Readings
from inferpace.runner.checking import check_outputs
from inferpace.runner.plans import CellPlan
from inferpace.runner.process import Worker
from inferpace.worker.probe import READINGS, Probe
from inferpace.worker.workloads.base import Workload

_TURN_SECONDS = 0.02
_PROFILED_TURN_SECONDS = 0.05
_FEWEST_CALLS = 3
_NO_BASELINE = "it has no baseline to judge its drift by"
_NO_PROFILE = "the runtime has no profiler for this device, or every layer is too quick for it"


class WorkerSession:
    """Takes one process's readings for a run. Its methods may raise CellFailure."""

    def __init__(self, run: CellRun, plan: CellPlan, folder: Path) -> None:
        """`folder` is the same for all the processes of the run."""
        self.run, self.plan, self.folder = run, plan, folder
        self.workloads = plan.workloads
        """The plan's workloads, less those that turn out not to apply."""
        self._readings = Readings()
        self._calls: list[float] = []
        self._loaded_windows: list[tuple[float, float]] = []
        self._outputs: list[Path] = []

    def start(self) -> Worker:
        """Start the process. The caller ends it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.worker = Worker(self.plan.python, self.plan.cell.backend, self.plan.timeout)
        return self.worker

    def greet(self) -> None:
        """Learn the runtime's release, and stop if a known issue says not to run it."""
        self.run.version = self.worker.call(Probe.version)
        for issue in self.run.known_issues():
            if not issue.run:
                raise CellFailure(Status.KNOWN, f"{issue.reason} (not run)")

    def load(self) -> None:
        """Load the model, and learn what it really runs on."""
        if self.plan.unreadable:
            raise unsupported(self.plan.unreadable)
        self._readings.values |= self.worker.call(Probe.load, self.plan.config, self.plan.inputs)
        self.run.effective = self.worker.call(Probe.effective)
        if not self.run.rounds:
            self.run.notes += [f"the runtime warns: {words}" for words in self.worker.warnings()]
        if self.plan.records_kernels and not self.run.rounds:
            self.run.kernels = self.worker.call(Probe.kernels)

    def select(self, workload: Workload) -> None:
        """Make `window` and `turn` time this workload, if the cell has it."""
        if workload.name not in self.workloads:
            return
        folder, is_main = self.workloads[workload.name], workload.name == self.plan.config.workload
        self._workload, self._calls = workload, self._readings.calls if is_main else []
        if lack := self.worker.call(Probe.select_workload, workload.name, folder):
            del self.workloads[workload.name]
            if not self.run.rounds:
                self.run.notes.append(f"{workload.name} needs {lack}")

    def time_calls(self, seconds: float) -> list[float]:
        """The seconds of each call in a stretch of about this length."""
        return [ns / 1e9 for ns in self.worker.call(Probe.time_calls, seconds, _FEWEST_CALLS)]

    def window(self, seconds: float) -> None:
        """Time an uninterrupted stretch of calls, for the absolute figures."""
        self._calls += self.time_calls(seconds)
        self._readings.values |= self._statistics(self._calls)

    def turn(self) -> None:
        """Time a short turn, for the ratios between cells."""
        self._add_turn(self._statistics(self.time_calls(_TURN_SECONDS)))

    def read_own_clock(self) -> None:
        """Find how much of the latency the runtime's own clock covers."""
        values = self._readings.values
        if share := self.worker.call(Probe.own_share, _TURN_SECONDS):
            values[metrics.LATENCY_RUNTIME.name] = share * values[metrics.LATENCY.name]

    def read(self, wanted: Collection[Metric]) -> None:
        """Take those of the probe's single readings that are wanted."""
        for metric, method in READINGS.items():
            if metric in wanted and (value := self.worker.call(method, self.folder)) is not None:
                self._readings.values[metric.name] = value

    def profile_turn(self) -> None:
        """Time each layer for a short turn."""
        if not (layers := self.worker.call(Probe.profile, _PROFILED_TURN_SECONDS)):
            raise unavailable(_NO_PROFILE)
        self._readings.profiles.append(layers)

    def open_pipeline(self) -> None:
        """Switch to several requests in flight."""
        self.run.concurrency = self.worker.call(Probe.open_pipeline)

    def pipeline_window(self, seconds: float) -> None:
        """As `window`, with several requests in flight."""
        self._loaded_windows.append(self.worker.call(Probe.time_pipeline, seconds))
        times, latencies = zip(*self._loaded_windows, strict=True)
        self._readings.values[metrics.THROUGHPUT_ASYNC.name] = harmonic_mean(times)
        self._readings.values[metrics.LATENCY_LOADED.name] = median(latencies)

    def pipeline_turn(self) -> None:
        """As `turn`, with several requests in flight."""
        each, _ = self.worker.call(Probe.time_pipeline, _TURN_SECONDS)
        self._add_turn({metrics.THROUGHPUT_ASYNC.name: each})

    def save(self, method: Callable[[Probe, Path], None]) -> None:
        """Have the outputs written, if there is a baseline and they have not been judged yet."""
        if self.plan.accuracy_check and not self.run.drift:
            (folder := self.folder / "outputs").mkdir(exist_ok=True)
            self._outputs.append(folder / f"{method.__name__}.npz")
            self.worker.save(method, self.plan.inputs, self._outputs[-1])

    def finish(self, wanted: Collection[Metric]) -> None:
        """Once the process has ended, judge its outputs and add its readings to the run."""
        if self._outputs:
            self._judge()
        elif metrics.BROKEN in wanted and not self.plan.accuracy_check:
            self.run.drift = Drift(unchecked=(_NO_BASELINE,), conclusive=False)
        values = self._readings.values
        self._readings.values = {name: values[name] for name in values if METRICS[name] in wanted}
        self.run.rounds.append(self._readings)

    def _judge(self) -> None:
        run, version = self.run, self.run.version
        assert self.plan.accuracy_check and version
        accuracy_check = self.plan.accuracy_check.under(
            run.computed_in, lambda rule: rule.holds(run.cell, version)
        )
        run.drift = check_outputs(self.plan, accuracy_check, self._outputs)
        if run.drift.fault:
            kept = [path.rename(self.folder / path.name) for path in self._outputs]
            run.drifted_outputs = DriftedOutputs(run.drift, accuracy_check, self.plan.inputs, kept)
        shutil.rmtree(self.folder / "outputs")

    def _statistics(self, calls: list[float]) -> dict[str, float]:
        return {metric.name: of(calls) for metric, of in self._workload.statistics.items()}

    def _add_turn(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._readings.turns.setdefault(name, []).append(value)
