"""This machine: its name, its cores, and the right to measure on it."""

import fcntl
import math
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import psutil

from inferpace.errors import InputError
from inferpace.system import cgroups
from inferpace.system.load import LoadGauge

LOCK_VARIABLE = "INFERPACE_LOCK"
_LOCK = "/tmp/inferpace.lock"
"""Not under TMPDIR, which CI and Slurm set anew for each job."""


def describe(name: str | None = None) -> dict[str, str]:
    """The machine's name and hardware as asv knows them, so that both drivers use one name."""
    from asv.machine import Machine, MachineCollection
    from asv.util import UserError

    described: dict[str, str] = Machine.get_defaults()
    if name:
        return described | {"machine": name}
    with suppress(UserError):
        described = MachineCollection.load(platform.node())
    return described


def cpu_name() -> str:
    """The CPU's product name, or else its architecture."""
    from asv.util import get_cpu_info

    return str(get_cpu_info() or platform.machine())


@cache
def cpu_features() -> frozenset[str]:
    """The CPU's feature flags as Linux names them. Empty on other systems."""
    info = Path("/proc/cpuinfo")
    listed = info.exists() and re.search(r"^(?:flags|Features)\s*:(.*)", info.read_text(), re.M)
    return frozenset(listed[1].split() if listed else ())


def lacks_vnni() -> bool:
    """Whether this is an x86 CPU on which sums of 8-bit products can saturate."""
    features = cpu_features()
    return "ssse3" in features and not any("vnni" in feature for feature in features)


def usable_cores() -> int:
    """The number of physical cores, or fewer if this process is confined to fewer."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if quota := cgroups.cpu_quota():
        limits.append(max(1, math.floor(quota)))
    return min(limits)


def disturbances() -> list[str]:
    """What would make a measurement unsteady or untypical just now."""
    found, gauge = [], LoadGauge()
    time.sleep(0.3)
    if busy := gauge.busy():
        found.append(f"other processes use {busy:.0%} of the CPU")
    governors = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cpufreq/scaling_governor")
    if slow := {path.read_text().strip() for path in governors} - {"performance"}:
        found.append(f"the CPU governor is {', '.join(sorted(slow))}, not performance")
    if quota := cgroups.cpu_quota():
        found.append(f"a quota throttles this process to {quota:g} CPUs")
    with suppress(OSError):
        if (battery := psutil.sensors_battery()) and battery.power_plugged is False:
            found.append("the machine runs on its battery")
    return found


@contextmanager
def exclusively(on_wait: Callable[[str], object]) -> Iterator[None]:
    """Wait until nothing else measures here, and keep it so. The lock ends with the process."""
    path = Path(os.environ.get(LOCK_VARIABLE) or _LOCK)
    # Not with filelock, which refuses a file that another user made.
    with _opened_for_all(path) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait(f"Waiting for another measurement on this machine to end (it holds {path})")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _opened_for_all(path: Path) -> BinaryIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            path.chmod(0o666)
        return path.open("r+b")
    except OSError as error:
        raise InputError(
            f"Cannot lock {path}: {error.strerror}. Set {LOCK_VARIABLE} to a file that everyone "
            "who measures on this machine can write."
        ) from None
