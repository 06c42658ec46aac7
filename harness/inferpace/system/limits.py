"""Refusing, before anything is allocated, what cannot fit in memory or on disk."""

import shutil
from functools import cache
from pathlib import Path

import psutil

from inferpace.errors import InputError
from inferpace.system import cgroups
from inferpace.units import megabytes

COPIES = 4
"""The fewest copies of a sample in a worker: one to time, the runtime's, and two in flight."""
_BEYOND_ANY_MACHINE = 10**21


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or less if a container or a batch system allows less."""
    return min([psutil.virtual_memory().total, *cgroups.memory_limits(root)])


def require_memory(size: int, what: str, fix: str) -> None:
    """Raise InputError, naming `what` and the `fix`, if so many bytes exceed the memory limit."""
    if size > memory_limit():
        raise InputError(
            f"{what} needs {_amount(size)} of memory, and the limit here is "
            f"{megabytes(memory_limit())}. {fix}"
        )


def require_disk(size: int, folder: Path, what: str, fix: str) -> None:
    """Raise InputError, naming `what` and the `fix`, if so many bytes do not fit in a folder."""
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} needs {_amount(size)} of temporary files, and {megabytes(free)} are free. "
            f"{fix} Or set TMPDIR to a folder on a larger disk."
        )


def _amount(size: int) -> str:
    return megabytes(size) if size < _BEYOND_ANY_MACHINE else "over 10¹² GB"
