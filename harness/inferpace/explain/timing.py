"""Profiling one cell, or two that take turns, in several fresh processes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from time import monotonic
from typing import Any

from inferpace.backends.base import Layer
from inferpace.errors import CellFailure, unavailable
from inferpace.explain.profiles import Profile, Shifts, shifts
from inferpace.runner.cell_run import CellPlan
from inferpace.runner.process import Worker
from inferpace.runner.rounds import tables
from inferpace.verdicts import FEWEST_PAIRS

_PROCESSES = 3
_MOST_PAIRS = 32
_TURN_SECONDS = 0.05
_UNTIMED = "the runtime has no profiler for this device, or every layer is too quick for it"


@dataclass
class Timing:
    entry: CellPlan
    profiles: list[Profile] = field(default_factory=list)
    """One for each process."""
    version: str | None = None
    failure: CellFailure | None = None
    """Why there are no profiles."""


def profile(
    timings: Sequence[Timing], budget: float, on_round: Callable[[str], object]
) -> Shifts | None:
    """Fills in `timings`. With two, goes on until it is known what changed or `budget` is spent."""
    deadline, found = monotonic() + budget, None
    for done in range(1, _MOST_PAIRS + 1):
        on_round(f"process {done}")
        live = [timing for timing in timings if not timing.failure]
        for table in tables(live[:: 1 if done % 2 else -1]):
            _play(table)
        paired = len(timings) == 2 and not any(timing.failure for timing in timings)
        found = shifts(timings[0].profiles, timings[1].profiles) if paired else None
        enough = done >= FEWEST_PAIRS and found.are_settled if found else done >= _PROCESSES
        if enough or monotonic() > deadline:
            break
    return found


def _play(timings: Sequence[Timing]) -> None:
    with ExitStack() as stack:
        seats = [(timing, stack.enter_context(_start(timing.entry))) for timing in timings]
        for timing, worker in seats:
            timing.version = _ask(timing, worker, "version")
            _ask(timing, worker, "load", asdict(timing.entry.job), str(timing.entry.inputs))
            _ask(timing, worker, "effective")
        there, back = (
            [_ask(timing, worker, "profile", _TURN_SECONDS) for timing, worker in order]
            for order in (seats, seats[::-1])
        )
    for timing, first, second in zip(timings, there, reversed(back), strict=True):
        if first and second:
            timing.profiles.append(_faster(first, second))
        else:
            timing.failure = timing.failure or unavailable(_UNTIMED)


def _start(entry: CellPlan) -> Worker:
    return Worker(entry.python, entry.cell.backend, entry.timeout)


def _ask(timing: Timing, worker: Worker, command: str, *arguments: object) -> Any:
    try:
        return None if timing.failure else worker.ask(command, *arguments)
    except CellFailure as failure:
        timing.failure = failure
        return None


def _faster(*turns: list[dict[str, Any]]) -> Profile:
    """The less disturbed of a process's turns. Their layers' names need not match."""
    quickest = min(turns, key=lambda layers: sum(layer["seconds"] for layer in layers))
    return [Layer(**layer) for layer in quickest]
