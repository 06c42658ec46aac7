"""One round of measuring: which readings are taken from the cells' processes, and in what order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferpace import metrics
from inferpace.metrics import Metric
from inferpace.runner.cell_run import CellRun
from inferpace.runner.rhythm import Rhythm, StepRhythm
from inferpace.runner.session import WorkerSession
from inferpace.runner.turns import Turns, take_turns
from inferpace.worker.probe import Probe
from inferpace.worker.workloads import WORKLOADS, measurable
from inferpace.worker.workloads.base import Workload

_WAVES_IN_A_STEADY_TURN = 3
"""A slow model's steady state lies between one wave of ramp-up and one of drain."""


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
    calls: int = 2
    """The fewest calls in all the turns together, however long they take."""
    waves: int = 0
    """What a slow model gets in place of `loaded_turns`, in calls of each request."""


def play_round(
    runs: Sequence[CellRun],
    wanted: Collection[Metric],
    pace: Pace,
    cache: Path,
    *,
    cold: bool = False,
) -> None:
    """Measure each run in one fresh process. Drift is judged in a run's first round."""

    def steps(turns: Turns) -> None:
        workloads = {name for session in turns.sessions for name in session.workloads}
        own = measurable(wanted, workloads)
        is_judged = metrics.BROKEN in own and not turns.sessions[0].run.rounds
        timed = [one for one in WORKLOADS.values() if any(m in own for m in one.statistics)]
        if timed or metrics.THROUGHPUT_ASYNC in own:
            turns.each(WorkerSession.hold_samples)
        rhythm = _rhythm_of(turns)
        for workload in timed:
            _time_workload(turns, workload, pace, rhythm)
        if metrics.LATENCY_RUNTIME in own:
            turns.each(WorkerSession.read_own_clock)
        if is_judged:
            turns.each(lambda session: session.save(Probe.save_outputs))
        turns.each(WorkerSession.save_if_cache_is_unproven)
        turns.each(lambda session: session.read(own))
        able = (one for one in turns.sessions if one.plan.main_workload.takes_requests)
        loaded = Turns([one for one in able if not one.run.overload])
        if is_judged or metrics.THROUGHPUT_ASYNC in own:
            loaded.each(WorkerSession.open_pipeline)
        if metrics.THROUGHPUT_ASYNC in own:
            _time_several_in_flight(loaded, pace, rhythm)
        if is_judged:
            loaded.each(lambda session: session.save(Probe.save_loaded_outputs))

    take_turns(runs, steps, wanted, cache, cold=cold)


def _rhythm_of(turns: Turns) -> Rhythm:
    plans = [session.plan for session in turns.sessions]
    calls = [one.run.call_seconds for one in turns.sessions if one.run.call_seconds] or [1]
    return Rhythm(
        min(calls),
        max(calls),
        max(len(plan.timed) for plan in plans),
        any(-1 in shape for plan in plans for shape in plan.config.shapes.values()),
    )


def _time_workload(everyone: Turns, workload: Workload, pace: Pace, rhythm: Rhythm) -> None:
    everyone.each(lambda session: session.select(workload))
    turns = Turns([session for session in everyone.sessions if workload.name in session.workloads])
    if steps := max((workload.steps(one.plan.config.shapes) for one in turns.sessions), default=0):
        turns.each(WorkerSession.try_steps)
        seconds = [one.unit_seconds for one in turns.sessions if one.unit_seconds] or [1]
        rhythm = StepRhythm(min(seconds), max(seconds), steps)
    if warm_up := rhythm.warm_up(pace.warm_up):
        turns.each(lambda session: session.time_calls(warm_up))
    fewest = rhythm.turns_for(pace.calls)
    if rhythm.is_slow:
        turns.there_and_back(lambda session: session.turn(rhythm), fewest)
    else:
        turns.there_and_back(lambda session: session.window(rhythm, pace.window))
        turns.alternate(lambda session: session.turn(rhythm), pace.turns, fewest)


def _time_several_in_flight(turns: Turns, pace: Pace, rhythm: Rhythm) -> None:
    if rhythm.warm_up(pace.warm_up):
        turns.each(lambda session: session.time_pipeline(rhythm, pace.warm_up))
    if not rhythm.is_slow:
        turns.there_and_back(lambda session: session.pipeline_window(rhythm, pace.window))
        turns.alternate(lambda session: session.pipeline_turn(rhythm), pace.loaded_turns)
    elif pace.waves and _fill_and_drain_alike(turns):
        # Steady turns of a slow model lie too far apart to share the machine's swings.
        turns.each(lambda session: session.pipeline_turn(rhythm))
        turns.there_and_back(WorkerSession.wave_turn, pace.waves)
    else:
        count = max(2, pace.waves // _WAVES_IN_A_STEADY_TURN)
        turns.there_and_back(lambda session: session.pipeline_turn(rhythm), count)


def _fill_and_drain_alike(turns: Turns) -> bool:
    """Whether ramp-up and drain cost all sides the same share, and so leave their ratios true."""
    opened = filter(None, (session.run.concurrency for session in turns.sessions))
    layouts = {(one.requests, one.streams, one.threads) for one in opened}
    return len(turns.sessions) > 1 and len(layouts) == 1
