"""How much of the machine other processes use."""

import os
from contextlib import suppress
from time import monotonic

import psutil

_BUSY_SHARE = 0.15


class LoadGauge:
    """A gauge of the CPU time that others have used since it was made."""

    def __init__(self) -> None:
        self._started, self._before = monotonic(), _others_seconds()

    def busy(self) -> float | None:
        """Their share of all the CPUs, if that is enough to disturb a measurement.

        Our own workers count as others until they have ended.
        """
        capacity = (monotonic() - self._started) * (psutil.cpu_count() or 1)
        share = (_others_seconds() - self._before) / capacity
        return min(1.0, round(share, 2)) if share > _BUSY_SHARE else None


def _others_seconds() -> float:
    times = psutil.cpu_times()._asdict()
    # What a hypervisor steals is gone too. Interrupts are mostly of our own making.
    used: float = sum(times.get(kind, 0) for kind in ("user", "nice", "system", "steal"))
    return used - sum(os.times()[:4])


def cpu_seconds(pid: int) -> float:
    """The CPU time that a process and all that it started have used so far."""
    seconds = 0.0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for one in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                times = one.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
