"""A fresh process for each cell, all loaded at once and taking turns."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import psutil

from inferpace.cells import Device
from inferpace.errors import CellFailure
from inferpace.metrics import Metric
from inferpace.runner.cell_run import CellRun
from inferpace.runner.plans import CellPlan
from inferpace.runner.session import WorkerSession
from inferpace.system.limits import memory_limit

Step = Callable[[WorkerSession], object]

_RUNTIME_BYTES = 300 * 2**20
_COPIES_OF_WEIGHTS = 3


@dataclass(frozen=True)
class Turns:
    """Sessions that are loaded together. One whose step fails takes no further step."""

    sessions: list[WorkerSession]

    def each(self, step: Step) -> None:
        """Let each session take the step once."""
        for session in self.sessions:
            if not session.run.failure:
                try:
                    step(session)
                except CellFailure as failure:
                    session.run.failure = failure

    def there_and_back(self, step: Step, at_least: int = 2) -> None:
        """Go A B B A, so that a steady change in the machine's speed falls on all alike."""
        for _ in range(0, at_least, 2):
            Turns(self.sessions + self.sessions[::-1]).each(step)

    def alternate(self, step: Step, seconds_each: float, at_least: int = 0) -> None:
        """Go there and back for so long and so many turns, if there is anyone to alternate with."""
        end, taken = monotonic() + seconds_each * len(self.sessions), 0
        while sum(not one.run.failure for one in self.sessions) > 1:
            if monotonic() >= end and taken >= at_least:
                return
            self.there_and_back(step)
            taken += 2


def take_turns(
    runs: Sequence[CellRun], steps: Callable[[Turns], None], wanted: Collection[Metric], cache: Path
) -> None:
    """Add one process's readings to each run that has not failed, or make it fail.

    `steps` gets the sessions once they are loaded. `cache` must be the same folder every time.
    """
    sessions = [
        WorkerSession(run, run.plan, cache / str(number))
        for number, run in enumerate(runs)
        if run.plan and not run.failure
    ]
    if not sessions:
        return
    # Whoever starts first may be favoured by where its memory lands, so that rotates.
    first = len(sessions[0].run.rounds) % len(sessions)
    for turns in _fitting_together(sessions[first:] + sessions[:first]):
        with ExitStack() as workers:
            for session in turns.sessions:
                workers.enter_context(session.start())
            turns.each(WorkerSession.greet)
            turns.each(WorkerSession.load)
            steps(turns)
        turns.each(lambda session: session.finish(wanted))


def _fitting_together(sessions: list[WorkerSession]) -> Iterator[Turns]:
    """A suspended process keeps its memory, and an accelerator's too."""
    together = [one for one in sessions if Device.parse(one.plan.cell.device).is_cpu]
    needed = sum(_footprint(one.plan) for one in together)
    if needed >= min(psutil.virtual_memory().available, memory_limit()):
        together = []
    if together:
        yield Turns(together)
    yield from (Turns([one]) for one in sessions if one not in together)


def _footprint(plan: CellPlan) -> int:
    return _RUNTIME_BYTES + plan.file.bytes * (_COPIES_OF_WEIGHTS + plan.config.requests)
