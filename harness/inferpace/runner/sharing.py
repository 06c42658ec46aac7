"""Which cells can be loaded together, and so take turns. A suspended process keeps its memory."""

from collections.abc import Sequence

import psutil

from inferpace.errors import OutOfMemory
from inferpace.runner.cell_run import CellRun
from inferpace.system.limits import memory_limit
from inferpace.units import megabytes

_RUNTIME_BYTES = 300 * 2**20
_COPIES_OF_WEIGHTS = 3
_USABLE_SHARE = 0.8
"""Of an accelerator's memory. Some drivers swap in silence when it runs short."""


def loaded_together(runs: Sequence[CellRun]) -> list[CellRun]:
    """Those of the runs that take turns in the next round. Each of the others runs alone."""
    on_cpu = [run for run in runs if run.is_on_cpu]
    choices = [list(runs), on_cpu] if _share_accelerators(runs) else [on_cpu]
    room = min(psutil.virtual_memory().available, memory_limit())
    return next((group for group in choices if sum(map(_footprint, group)) < room), [])


def begin_apart(runs: Sequence[CellRun]) -> bool:
    """Whether the first round is spent on learning what each needs of an accelerator."""
    return sum(not (run.is_on_cpu or run.failure) for run in runs) > 1


def were_crowded(runs: Sequence[CellRun]) -> bool:
    """Whether one failed for sharing an accelerator. If so, that is undone, and they are parted.

    Each has run alone before, so only a lack of memory or a refusal to start is the others' doing.
    """
    accelerated = [run for run in runs if not run.is_on_cpu]
    victims = [
        run
        for run in accelerated
        if isinstance(run.failure, OutOfMemory) or (run.failure and not run.failure.status.is_fault)
    ]
    if len(accelerated) < 2 or not victims:
        return False
    for run in accelerated:
        run.why_apart = f"one failed beside the others: {victims[0].failure}"
    for run in victims:
        run.failure = None
    return True


def _share_accelerators(runs: Sequence[CellRun]) -> bool:
    """Whether the runs on accelerators fit there together.

    Backends name one card differently, so all that run on any card are counted against each.
    """
    accelerated = [run for run in runs if not run.is_on_cpu]
    if len(accelerated) < 2:
        return True
    if not all(run.has_worked for run in accelerated):
        return False
    needed = sum(run.device_use.added if run.device_use else _footprint(run) for run in accelerated)
    for run in accelerated:
        run.why_apart = run.why_apart or _lack_of_room(run, needed)
    return not any(run.why_apart for run in accelerated)


def _lack_of_room(run: CellRun, needed: int) -> str | None:
    if not (memory := run.effective and run.effective.adapter_memory):
        return "the runtime does not tell how much memory its device has"
    free = memory - (run.device_use.before if run.device_use else 0)
    if needed > _USABLE_SHARE * free:
        return f"together they need {megabytes(needed)} of its device's {megabytes(free)}"
    return None


def _footprint(run: CellRun) -> int:
    assert run.plan
    return _RUNTIME_BYTES + run.plan.file.bytes * (_COPIES_OF_WEIGHTS + run.plan.config.requests)
