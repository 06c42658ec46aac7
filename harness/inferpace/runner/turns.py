"""A fresh process for each cell, all loaded at once where they fit, and taking turns."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from inferpace.errors import CellFailure
from inferpace.metrics import Metric
from inferpace.runner.cell_run import CellRun
from inferpace.runner.session import WorkerSession
from inferpace.runner.sharing import loaded_together, were_crowded

Step = Callable[[WorkerSession], object]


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
    runs: Sequence[CellRun],
    steps: Callable[[Turns], None],
    wanted: Collection[Metric],
    cache: Path,
    *,
    cold: bool = False,
) -> None:
    """Add one process's readings to each run that has not failed, or make it fail.

    `steps` gets the sessions once they are loaded. `cache` must be the same folder every time.
    With `cold`, even a model that is slow to compile starts without its cache.
    """
    folders = {run: cache / str(number) for number, run in enumerate(runs) if run.plan}

    def play(group: list[CellRun]) -> None:
        turns = Turns([WorkerSession(run, folders[run], wanted, cold=cold) for run in group])
        with ExitStack() as workers:
            for session in turns.sessions:
                session.start(workers)
            turns.each(WorkerSession.greet)
            turns.each(WorkerSession.load)
            steps(turns)
            turns.each(WorkerSession.read_device_use)
        if were_crowded(group):
            play_all(group)
            return
        for session in turns.sessions:
            session.excuse_overload()
        company = object()
        turns.each(lambda session: session.finish(company))

    def play_all(candidates: Iterable[CellRun]) -> None:
        if not (alive := [run for run in candidates if not run.failure]):
            return
        # Whoever starts first may be favoured by where its memory lands, so that rotates.
        first = len(alive[0].rounds) % len(alive)
        in_order = alive[first:] + alive[:first]
        together = loaded_together(in_order)
        for group in filter(None, [together, *([run] for run in in_order if run not in together)]):
            play(group)

    play_all(folders)
