"""One cell's worker in one round: what can be asked of it, and where the answers go."""

import math
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from statistics import fmean, median
from time import monotonic

from inferpace import metrics
from inferpace.drift.findings import Drift
from inferpace.errors import CellFailure, OutOfMemory, Status, unavailable, unsupported
from inferpace.estimates import Turn
from inferpace.metrics import METRICS, Metric
from inferpace.runner.cell_run import CellRun, Readings
from inferpace.runner.compile_cache import (
    SLOW_COMPILE,
    WORTHWHILE_SHARE,
    CompileCache,
    driver_variables,
)
from inferpace.runner.judging import judge_run
from inferpace.runner.process import Worker
from inferpace.runner.rhythm import TURN_SECONDS, Burst, Rhythm
from inferpace.worker.probe import READINGS, Probe
from inferpace.worker.rates import SteadyState
from inferpace.worker.workloads.base import Workload

_PROFILED_TURN_SECONDS = 0.05
_UNDER_LOAD = (metrics.THROUGHPUT_ASYNC, metrics.LATENCY_LOADED)
_NO_BASELINE = "it has no baseline to judge its drift by"
_NO_PROFILE = "the runtime has no profiler for this device, or every layer is too quick for it"


class WorkerSession:
    """Takes one process's readings for a run. Its methods may raise CellFailure."""

    def __init__(
        self, run: CellRun, folder: Path, wanted: Collection[Metric], *, cold: bool = False
    ) -> None:
        """`folder` is the same for all the processes of the run."""
        assert run.plan
        self.run, self.plan, self.folder, self._wanted = run, run.plan, folder, wanted
        run.compile_cache = self._cache = run.compile_cache or CompileCache(folder / "compiled")
        self._is_warm = run.can_start_warm and not cold
        self._has_worked_before, self._is_under_load = run.has_worked, False
        self.workloads = run.plan.workloads
        """The plan's workloads, less those that turn out not to apply."""
        self.unit_seconds: float | None = None
        """About how long a unit of the selected workload takes."""
        self._readings = Readings()
        self._calls: list[float] = []
        self._loaded_windows: list[SteadyState] = []
        self._outputs: list[Path] = []

    def start(self, life: ExitStack) -> None:
        """Start the process, which ends with `life`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        plan, kept = self.plan, self._cache.drivers if self._is_warm else None
        self._drivers = kept or self._cache.new_driver_cache()
        life.callback(self._cache.release, self._drivers)
        variables = driver_variables(self._drivers)
        worker = Worker(plan.python, plan.cell.backend, plan.timeout, variables, plan.cpus)
        self.worker = life.enter_context(worker)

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
        config = replace(self.plan.config, driver_cache=str(self._drivers))
        if self._is_warm and self._cache.has_model:
            config = replace(config, model_cache=str(self._cache.models))
        with self._loading():
            start = self.worker.load(config, self.plan.inputs)
            self.run.effective = self.worker.call(Probe.effective)
        if not self._is_warm:
            self._readings.values |= start
            self.run.cold_seconds = start[metrics.FIRST_RESULT.name]
            self._cache_if_slow(start[metrics.COMPILE.name])
        if not self.run.rounds:
            self.run.notes += [f"the runtime warns: {words}" for words in self.worker.warnings()]
        if self.plan.records_kernels and not self.run.rounds:
            self.run.kernels = self.worker.call(Probe.kernels)

    def hold_samples(self) -> None:
        """Have the samples that are timed read into memory, and learn how long a call takes."""
        first, samples = self.worker.call(Probe.hold_samples, self.plan.timed), len(self.plan.timed)
        if samples == 1:
            self.run.call_seconds = first
        elif not self.run.rounds:
            # The others may take far longer than the first, and longer still when they are new.
            passes = [self.time_calls(Burst(0, samples, lead_in=False)) for _ in range(2)]
            self.run.call_seconds = fmean(passes[-1])

    def select(self, workload: Workload) -> None:
        """Make `window` and `turn` time this workload, if the cell has it."""
        if workload.name not in self.workloads:
            return
        folder = self.workloads[workload.name]
        is_ranked = self.plan.main_workload.speed in workload.statistics
        self._workload, self._calls = workload, self._readings.calls if is_ranked else []
        self.unit_seconds = self.run.call_seconds
        self._turn_numbers = count()
        if lack := self.worker.call(Probe.select_workload, workload.name, folder):
            del self.workloads[workload.name]
            if not self.run.rounds:
                self.run.notes.append(f"{workload.name} needs {lack}")

    def try_steps(self) -> None:
        """Learn how long a unit of the selected workload takes, which is not a call of its own."""
        self.unit_seconds = min(self.time_calls(Burst(0, 2, lead_in=False)))

    def time_calls(self, burst: Burst) -> list[float]:
        """The seconds of each call of a burst."""
        return [ns / 1e9 for ns in self.worker.call(Probe.time_calls, *burst)]

    def window(self, rhythm: Rhythm, seconds: float) -> None:
        """Time an uninterrupted stretch of calls, for the absolute figures."""
        assert self.unit_seconds
        self._add_window(self.time_calls(rhythm.window(seconds, self.unit_seconds)))

    def turn(self, rhythm: Rhythm) -> None:
        """Time a short turn, for the ratios between cells. A slow model's is a window too."""
        calls = self.time_calls(rhythm.turn(next(self._turn_numbers)))
        for name, value in self._statistics(calls).items():
            self._readings.turns.setdefault(name, []).append(Turn(value, len(calls)))
        if rhythm.is_slow:
            self._add_window(calls)

    def read_own_clock(self) -> None:
        """Find how much of the latency the runtime's own clock covers."""
        values = self._readings.values
        if share := self.worker.call(Probe.own_share, TURN_SECONDS):
            values[metrics.LATENCY_RUNTIME.name] = share * values[metrics.LATENCY.name]

    def read(self, wanted: Collection[Metric]) -> None:
        """Take those of the probe's single readings that are wanted."""
        for metric, method in READINGS.items():
            is_due = metric in wanted and metric.name not in self._readings.values
            if is_due and not (self._is_warm and metric.is_cold):
                with self._loading():
                    value = self.worker.call(method, self._cache.models)
                if value is not None:
                    self._readings.values[metric.name] = value

    def read_device_use(self) -> None:
        """Learn what it needs of an accelerator, in its first process, which has that to itself."""
        if not (self.run.is_on_cpu or self._has_worked_before):
            self.run.device_use = self.worker.call(Probe.device_use)

    def profile_turn(self) -> None:
        """Time each layer for a short turn."""
        if not (layers := self.worker.call(Probe.profile, _PROFILED_TURN_SECONDS)):
            raise unavailable(_NO_PROFILE)
        self._readings.profiles.append(layers)

    def open_pipeline(self) -> None:
        """Switch to several requests in flight."""
        self._is_under_load = True
        with self._loading():
            self.run.concurrency = self.worker.call(Probe.open_pipeline)

    def time_pipeline(self, rhythm: Rhythm, seconds: float, number: int = 0) -> SteadyState:
        """Keep all the requests in flight for about so long."""
        burst = rhythm.loaded(seconds, self.plan.config.requests, number)
        return self.worker.call(Probe.time_pipeline, *burst)

    def pipeline_window(self, rhythm: Rhythm, seconds: float) -> None:
        """Time an uninterrupted stretch with several requests in flight."""
        self._add_loaded_window(self.time_pipeline(rhythm, seconds, len(self._loaded_windows)))

    def pipeline_turn(self, rhythm: Rhythm) -> None:
        """Time a short turn with several requests in flight. A slow model's is a window too."""
        turns = self._readings.turns.setdefault(metrics.THROUGHPUT_ASYNC.name, [])
        steady = self.time_pipeline(rhythm, TURN_SECONDS, len(turns))
        turns.append(Turn(steady.each, steady.inferences))
        if rhythm.is_slow:
            self._add_loaded_window(steady)

    def wave_turn(self) -> None:
        """Time one call of every request: a turn that includes ramp-up and drain."""
        turns = self._readings.turns.setdefault(metrics.THROUGHPUT_ASYNC.name, [])
        assert self.run.concurrency
        requests = self.run.concurrency.requests
        turns.append(Turn(self.worker.call(Probe.time_wave, len(turns)) / requests, requests))

    def save(self, method: Callable[[Probe, Path], None]) -> None:
        """Have the outputs written, if there is a baseline and they have not been judged yet."""
        if not self.run.drift:
            self._save(method)

    def save_if_cache_is_unproven(self) -> None:
        """Have the outputs of the first warm start written, if those of the cold one were right."""
        run = self.run
        if self._is_warm and run.drift and not (run.drift.fault or run.is_judged_warm):
            self._save(Probe.save_outputs)

    def excuse_overload(self) -> None:
        """That so many requests do not fit in memory says nothing against one at a time."""
        run, failure = self.run, self.run.failure
        if not (self._is_under_load and isinstance(failure, OutOfMemory)):
            return
        if self.plan.setting:
            run.failure = unavailable(failure.reason)
            return
        run.overload, run.failure, run.concurrency = failure, None, None
        for readings, metric in product([*run.rounds, self._readings], _UNDER_LOAD):
            readings.values.pop(metric.name, None)

    def finish(self, company: object) -> None:
        """Once the process has ended, judge its outputs and add its readings to the run."""
        wanted, self._readings.company = self._wanted, company
        if self._outputs:
            judge_run(self.run, self._outputs, self.folder)
            self.run.is_judged_warm = self._is_warm
            shutil.rmtree(self.folder / "outputs")
        elif metrics.BROKEN in wanted and not self.plan.accuracy_check:
            self.run.drift = Drift(unchecked=(_NO_BASELINE,), conclusive=False)
        values = self._readings.values
        self._readings.values = {name: values[name] for name in values if METRICS[name] in wanted}
        self.run.rounds.append(self._readings)

    def _save(self, method: Callable[[Probe, Path], None]) -> None:
        if self.plan.accuracy_check:
            (folder := self.folder / "outputs").mkdir(exist_ok=True)
            self.worker.save(method, self.plan.inputs, path := folder / f"{method.__name__}.npz")
            self._outputs.append(path)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        start = monotonic()
        yield
        self.run.seconds_loading += monotonic() - start

    def _cache_if_slow(self, compile_seconds: float) -> None:
        """Spare later processes a slow compile, unless the start is all that they are to time."""
        cache, worker = self._cache, self.worker
        is_due = any(metric.is_decisive for metric in self._wanted) and not cache.was_tried
        if is_due and worker.call(Probe.seconds_compiling) >= SLOW_COMPILE:
            self.read([metrics.COMPILE_CACHED])
            cached = self._readings.values.get(metrics.COMPILE_CACHED.name, math.inf)
            cache.keep(self._drivers, has_model=cached < WORTHWHILE_SHARE * compile_seconds)
        if cache.has_model:
            worker.call(Probe.use_model_cache, cache.models)

    def _statistics(self, calls: list[float]) -> dict[str, float]:
        return {metric.name: of(calls) for metric, of in self._workload.statistics.items()}

    def _add_window(self, calls: list[float]) -> None:
        self._calls += calls
        self._readings.values |= self._statistics(self._calls)

    def _add_loaded_window(self, steady: SteadyState) -> None:
        windows, values = self._loaded_windows, self._readings.values
        windows.append(steady)
        seconds, inferences = sum(w.seconds for w in windows), sum(w.inferences for w in windows)
        values[metrics.THROUGHPUT_ASYNC.name] = seconds / inferences
        values[metrics.LATENCY_LOADED.name] = median(window.latency for window in windows)
