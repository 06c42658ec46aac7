"""One round of measuring: a fresh process for each cell, all loaded at once and taking turns."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, harmonic_mean, median
from time import monotonic

import psutil

from inferpace import metrics
from inferpace.backends.protocol import Concurrency, Effective
from inferpace.cells import Device, Precision
from inferpace.errors import CellFailure
from inferpace.metrics import METRICS, Metric
from inferpace.workers.trial import Entry, Readings, Trial
from inferpace.workers.worker import Worker

_BURST_SECONDS = 0.02
_FEWEST_CALLS = 3
_SYNC = (metrics.LATENCY, metrics.THROUGHPUT_SYNC)
_RUNTIME_BYTES = 300 * 2**20
_COPIES_OF_WEIGHTS = 3


@dataclass(frozen=True)
class Pace:
    """The seconds that a process spends on each kind of timing."""

    warm_up: float
    window: float
    """Each of two uninterrupted stretches, which give the absolute figures."""
    bursts: float
    """All the short turns together, which give the ratios between cells."""
    loaded_bursts: float = 0
    """The same with several requests in flight."""


def play_round(
    trials: Sequence[Trial], wanted: Collection[Metric], pace: Pace, cache: Path
) -> None:
    """Add one process's readings to each trial that has not failed, or make it fail.

    Drift is judged in a trial's first round. `cache` must be the same folder in every round.
    """
    seats = [
        _Seat(trial, trial.entry, cache / str(number))
        for number, trial in enumerate(trials)
        if trial.entry and not trial.failure
    ]
    if seats:
        cache.mkdir(parents=True, exist_ok=True)
        # Whoever starts first may be favoured by where its memory lands, so that rotates.
        first = len(seats[0].trial.rounds) % len(seats)
        for table in _tables(seats[first:] + seats[:first]):
            _Round(table, wanted, pace).play()


class _Seat:
    """One trial's process in one round."""

    def __init__(self, trial: Trial, entry: Entry, folder: Path) -> None:
        self.trial, self.entry, self.folder = trial, entry, folder
        self.readings = Readings()
        self.results: list[Path] = []
        self._loaded: list[tuple[float, float]] = []

    def start(self) -> Worker:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.worker = Worker(self.entry.python, self.entry.cell.backend, self.entry.timeout)
        return self.worker

    def greet(self) -> None:
        self.trial.version = self.worker.ask("version")

    def load(self) -> None:
        job, inputs = asdict(self.entry.job), str(self.entry.inputs)
        self.readings.values |= self.worker.ask("load", job, inputs)
        self.trial.effective = Effective(**self.worker.ask("effective"))

    def time_calls(self, seconds: float) -> list[float]:
        return [ns / 1e9 for ns in self.worker.ask("time_calls", seconds, _FEWEST_CALLS)]

    def window(self, seconds: float) -> None:
        calls = self.readings.calls
        calls += self.time_calls(seconds)
        self.readings.values[metrics.LATENCY.name] = median(calls)
        self.readings.values[metrics.THROUGHPUT_SYNC.name] = fmean(calls)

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

    def save(self, command: str, scratch: Path) -> None:
        if self.entry.expectation:
            self.results.append(scratch / f"{self.folder.name}-{command}.npz")
            self.worker.ask(command, str(self.results[-1]))

    def finish(self, wanted: Collection[Metric]) -> None:
        if self.results and self.entry.expectation and self.trial.effective:
            computed_in = Precision(self.trial.effective.precision or Precision.F32)
            self.trial.drift = self.entry.expectation.judge(
                self.results, self.entry.inputs, computed_in
            )
        values = self.readings.values
        self.readings.values = {name: values[name] for name in values if METRICS[name] in wanted}
        self.trial.rounds.append(self.readings)

    def _add_turn(self, metric: Metric, value: float) -> None:
        self.readings.turns.setdefault(metric.name, []).append(value)


class _Round:
    def __init__(self, seats: list[_Seat], wanted: Collection[Metric], pace: Pace) -> None:
        self._seats, self._wanted, self._pace = seats, wanted, pace

    def play(self) -> None:
        wanted = self._wanted
        judging = not self._seats[0].trial.rounds and metrics.BROKEN in wanted
        with tempfile.TemporaryDirectory(dir=self._seats[0].folder.parent) as name:
            with ExitStack() as workers:
                for seat in self._seats:
                    workers.enter_context(seat.start())
                self._each(_Seat.greet)
                self._each(_Seat.load)
                if any(metric in wanted for metric in _SYNC):
                    self._time_one_at_a_time()
                if judging:
                    self._each(lambda seat: seat.save("save_outputs", Path(name)))
                if metrics.COMPILE_CACHED in wanted:
                    self._each(_Seat.time_cached_compile)
                if judging or metrics.THROUGHPUT_ASYNC in wanted:
                    self._each(_Seat.open_pipeline)
                if metrics.THROUGHPUT_ASYNC in wanted:
                    self._time_several_in_flight()
                if judging:
                    self._each(lambda seat: seat.save("save_loaded_outputs", Path(name)))
            self._each(lambda seat: seat.finish(wanted))

    def _time_one_at_a_time(self) -> None:
        pace = self._pace
        self._each(lambda seat: seat.time_calls(pace.warm_up))
        self._there_and_back(lambda seat: seat.window(pace.window))
        self._take_turns(_Seat.burst, pace.bursts)

    def _time_several_in_flight(self) -> None:
        pace = self._pace
        self._each(lambda seat: seat.worker.ask("time_pipeline", pace.warm_up))
        self._there_and_back(lambda seat: seat.pipeline_window(pace.window))
        self._take_turns(_Seat.pipeline_burst, pace.loaded_bursts)

    def _take_turns(self, burst: Callable[[_Seat], object], seconds_each: float) -> None:
        end = monotonic() + seconds_each * len(self._seats)
        while monotonic() < end and sum(not seat.trial.failure for seat in self._seats) > 1:
            self._there_and_back(burst)

    def _there_and_back(self, step: Callable[[_Seat], object]) -> None:
        """A B B A, so that a steady change in the machine's speed falls on all alike."""
        self._each(step, self._seats + self._seats[::-1])

    def _each(self, step: Callable[[_Seat], object], order: list[_Seat] | None = None) -> None:
        for seat in order or self._seats:
            if not seat.trial.failure:
                try:
                    step(seat)
                except CellFailure as failure:
                    seat.trial.failure = failure


def _tables(seats: list[_Seat]) -> Iterator[list[_Seat]]:
    """Who can be loaded together. A suspended process keeps its memory, an accelerator's too."""
    on_cpu = [seat for seat in seats if Device.parse(seat.entry.cell.device).is_cpu]
    needed = sum(_footprint(seat.entry) for seat in on_cpu)
    together = on_cpu if needed < psutil.virtual_memory().available else []
    if together:
        yield together
    yield from ([seat] for seat in seats if seat not in together)


def _footprint(entry: Entry) -> int:
    return _RUNTIME_BYTES + entry.model_bytes * (_COPIES_OF_WEIGHTS + entry.job.requests)
