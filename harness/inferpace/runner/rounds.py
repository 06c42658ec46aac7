"""One round of measuring: a fresh process for each cell, all loaded at once and taking turns."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Protocol, TypeVar

import psutil

from inferpace import metrics
from inferpace.cells import Device
from inferpace.errors import CellFailure
from inferpace.metrics import Metric
from inferpace.runner.cell_run import CellPlan, CellRun
from inferpace.runner.session import WorkerSession
from inferpace.system.limits import memory_limit

_SYNC = (metrics.LATENCY, metrics.THROUGHPUT_SYNC)
_RUNTIME_BYTES = 300 * 2**20
_COPIES_OF_WEIGHTS = 3


class _Seated(Protocol):
    entry: CellPlan


S = TypeVar("S", bound=_Seated)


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
    trials: Sequence[CellRun], wanted: Collection[Metric], pace: Pace, cache: Path
) -> None:
    """Add one process's readings to each trial that has not failed, or make it fail.

    Drift is judged in a trial's first round. `cache` must be the same folder in every round.
    """
    seats = [
        WorkerSession(trial, trial.entry, cache / str(number))
        for number, trial in enumerate(trials)
        if trial.entry and not trial.failure
    ]
    if seats:
        cache.mkdir(parents=True, exist_ok=True)
        # Whoever starts first may be favoured by where its memory lands, so that rotates.
        first = len(seats[0].trial.rounds) % len(seats)
        for table in tables(seats[first:] + seats[:first]):
            _Round(table, wanted, pace).play()


class _Round:
    def __init__(self, seats: list[WorkerSession], wanted: Collection[Metric], pace: Pace) -> None:
        self._seats, self._wanted, self._pace = seats, wanted, pace

    def play(self) -> None:
        wanted = self._wanted
        judging = not self._seats[0].trial.rounds and metrics.BROKEN in wanted
        with tempfile.TemporaryDirectory(dir=self._seats[0].folder.parent) as name:
            with ExitStack() as workers:
                for seat in self._seats:
                    workers.enter_context(seat.start())
                self._each(WorkerSession.greet)
                self._each(WorkerSession.load)
                if any(metric in wanted for metric in _SYNC):
                    self._time_one_at_a_time()
                if metrics.END_TO_END in wanted:
                    self._time_end_to_end()
                if judging:
                    self._each(lambda seat: seat.save("save_outputs", Path(name)))
                if metrics.COMPILE_CACHED in wanted:
                    self._each(WorkerSession.time_cached_compile)
                if judging or metrics.THROUGHPUT_ASYNC in wanted:
                    self._each(WorkerSession.open_pipeline)
                if metrics.THROUGHPUT_ASYNC in wanted:
                    self._time_several_in_flight()
                if judging:
                    self._each(lambda seat: seat.save("save_loaded_outputs", Path(name)))
            self._each(lambda seat: seat.finish(wanted))

    def _time_one_at_a_time(self) -> None:
        pace = self._pace
        self._each(lambda seat: seat.time_calls(pace.warm_up))
        self._there_and_back(lambda seat: seat.window(pace.window))
        self._take_turns(WorkerSession.burst, pace.bursts)
        if metrics.LATENCY_RUNTIME in self._wanted:
            self._each(WorkerSession.read_own_clock)

    def _time_end_to_end(self) -> None:
        self._each(WorkerSession.stage_end_to_end)
        if any(seat.staged for seat in self._seats):
            self._there_and_back(lambda seat: seat.end_to_end_window(self._pace.window))
            self._take_turns(WorkerSession.end_to_end_burst, self._pace.bursts)

    def _time_several_in_flight(self) -> None:
        pace = self._pace
        self._each(lambda seat: seat.worker.ask("time_pipeline", pace.warm_up))
        self._there_and_back(lambda seat: seat.pipeline_window(pace.window))
        self._take_turns(WorkerSession.pipeline_burst, pace.loaded_bursts)

    def _take_turns(self, burst: Callable[[WorkerSession], object], seconds_each: float) -> None:
        end = monotonic() + seconds_each * len(self._seats)
        while monotonic() < end and sum(not seat.trial.failure for seat in self._seats) > 1:
            self._there_and_back(burst)

    def _there_and_back(self, step: Callable[[WorkerSession], object]) -> None:
        """A B B A, so that a steady change in the machine's speed falls on all alike."""
        self._each(step, self._seats + self._seats[::-1])

    def _each(
        self, step: Callable[[WorkerSession], object], order: list[WorkerSession] | None = None
    ) -> None:
        for seat in order or self._seats:
            if not seat.trial.failure:
                try:
                    step(seat)
                except CellFailure as failure:
                    seat.trial.failure = failure


def tables(seats: Sequence[S]) -> Iterator[list[S]]:
    """Who can be loaded together. A suspended process keeps its memory, an accelerator's too."""
    on_cpu = [seat for seat in seats if Device.parse(seat.entry.cell.device).is_cpu]
    needed = sum(_footprint(seat.entry) for seat in on_cpu)
    fits = needed < min(psutil.virtual_memory().available, memory_limit())
    if fits and on_cpu:
        yield on_cpu
    yield from (
        [seat] for seat in seats if not (fits and Device.parse(seat.entry.cell.device).is_cpu)
    )


def _footprint(entry: CellPlan) -> int:
    return _RUNTIME_BYTES + entry.model_bytes * (_COPIES_OF_WEIGHTS + entry.job.requests)
