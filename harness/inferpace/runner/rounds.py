"""One round of measuring: which readings are taken from the cells' processes, and in what order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferpace import metrics
from inferpace.metrics import Metric
from inferpace.runner.cell_run import CellRun
from inferpace.runner.session import WorkerSession
from inferpace.runner.turns import Turns, take_turns
from inferpace.worker.probe import Probe
from inferpace.worker.workloads import WORKLOADS
from inferpace.worker.workloads.base import Workload


@dataclass(frozen=True)
class Pace:
    """The seconds that a process spends on each kind of timing."""

    warm_up: float
    window: float
    """Each of two uninterrupted stretches, which give the absolute figures."""
    turns: float
    """All the short turns together, which give the ratios between cells."""
    loaded_turns: float = 0
    """The same with several requests in flight."""


def play_round(
    runs: Sequence[CellRun], wanted: Collection[Metric], pace: Pace, cache: Path
) -> None:
    """Measure each run in one fresh process. Drift is judged in a run's first round."""

    def steps(turns: Turns) -> None:
        is_judged = metrics.BROKEN in wanted and not turns.sessions[0].run.rounds
        for workload in WORKLOADS.values():
            if any(metric in wanted for metric in workload.statistics):
                _time_workload(turns, workload, pace)
        if metrics.LATENCY_RUNTIME in wanted:
            turns.each(WorkerSession.read_own_clock)
        if is_judged:
            turns.each(lambda session: session.save(Probe.save_outputs))
        turns.each(lambda session: session.read(wanted))
        if is_judged or metrics.THROUGHPUT_ASYNC in wanted:
            turns.each(WorkerSession.open_pipeline)
        if metrics.THROUGHPUT_ASYNC in wanted:
            _time_several_in_flight(turns, pace)
        if is_judged:
            turns.each(lambda session: session.save(Probe.save_loaded_outputs))

    take_turns(runs, steps, wanted, cache)


def _time_workload(everyone: Turns, workload: Workload, pace: Pace) -> None:
    everyone.each(lambda session: session.select(workload))
    turns = Turns([session for session in everyone.sessions if workload.name in session.workloads])
    if not turns.sessions:
        return
    turns.each(lambda session: session.time_calls(pace.warm_up))
    turns.there_and_back(lambda session: session.window(pace.window))
    turns.alternate(WorkerSession.turn, pace.turns)


def _time_several_in_flight(turns: Turns, pace: Pace) -> None:
    turns.each(lambda session: session.worker.call(Probe.time_pipeline, pace.warm_up))
    turns.there_and_back(lambda session: session.pipeline_window(pace.window))
    turns.alternate(WorkerSession.pipeline_turn, pace.loaded_turns)
