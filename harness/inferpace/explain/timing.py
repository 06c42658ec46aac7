"""Profiling one cell, or two that take turns, in several fresh processes."""

from collections.abc import Sequence
from time import monotonic

from inferpace.explain.profiles import Profile, Shifts, shifts
from inferpace.progress import Progress
from inferpace.runner.cell_run import CellRun
from inferpace.runner.session import WorkerSession
from inferpace.runner.turns import Turns, take_turns
from inferpace.system.scratch import temporary_folder
from inferpace.verdicts import FEWEST_PAIRS

_PROCESSES = 3
_MOST_PAIRS = 32


def profile(runs: Sequence[CellRun], budget: float, progress: Progress) -> Shifts | None:
    """Add profiles to the runs. With two, go on until it is known what changed, or time is up."""

    def steps(turns: Turns) -> None:
        turns.there_and_back(WorkerSession.profile_turn)

    deadline = monotonic() + budget
    with temporary_folder() as cache:
        for done in range(1, _MOST_PAIRS + 1):
            progress.detail(f"process {done}")
            take_turns(runs, steps, (), cache)
            is_pair = len(runs) == 2 and not any(run.failure for run in runs)
            found = shifts(*map(profiles_of, runs)) if is_pair else None
            enough = (done >= FEWEST_PAIRS and found.are_settled) if found else done >= _PROCESSES
            if enough or monotonic() > deadline:
                break
    return found


def profiles_of(run: CellRun) -> list[Profile]:
    """The less disturbed turn of each process. The layers' names in two turns need not match."""
    return [
        min(readings.profiles, key=lambda layers: sum(layer.seconds for layer in layers))
        for readings in run.rounds
    ]
