"""What a choice of threads means on this machine's cores."""

import os
from functools import cache
from pathlib import Path

from inferpace.cells import Threads
from inferpace.system import machine

_PERFORMANCE_CAPACITY = 0.75
"""On ARM, the share of the strongest core's capacity from which a core is a big one."""


def thread_count(threads: Threads) -> int | None:
    """The count to give a runtime, or None to leave the choice to it."""
    if threads == "auto":
        return None
    if threads != "performance":
        return threads
    cpus = Path("/sys/devices/system/cpu")
    cores = {
        (cpus / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in performance_cpus()
    }
    return min(len(cores), machine.usable_cores()) or machine.usable_cores()


@cache
def performance_cpus(root: Path = Path("/")) -> frozenset[int]:
    """The usable CPUs of a hybrid processor's stronger kind. Empty if Linux tells of no weaker."""
    devices = root / "sys/devices"
    capacities = {
        int(path.parent.name.removeprefix("cpu")): int(path.read_text())
        for path in devices.glob("system/cpu/cpu[0-9]*/cpu_capacity")
    }
    if (intel := devices / "cpu_core/cpus").exists():
        spans = (part.split("-") for part in intel.read_text().split(","))
        strong = {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
    elif capacities:
        least = _PERFORMANCE_CAPACITY * max(capacities.values())
        strong = {cpu for cpu, capacity in capacities.items() if capacity >= least}
    else:
        return frozenset()
    usable = os.sched_getaffinity(0)
    return frozenset(strong & usable if usable - strong else ())
