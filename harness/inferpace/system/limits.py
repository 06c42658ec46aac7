"""Refusing, before anything is allocated, what cannot fit in memory or on disk."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from inferpace.errors import InputError
from inferpace.units import megabytes

COPIES = 4
"""A worker holds a sample at least so often: to time it, in the runtime, and twice in flight."""
_BEYOND_ANY_MACHINE = 10**21


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or less if a container or a batch system allows less."""
    return min([psutil.virtual_memory().total, *_cgroup_limits(root)])


def require_memory(size: int, what: str, fix: str) -> None:
    if size > memory_limit():
        raise InputError(
            f"{what} needs {_amount(size)} of memory, and the limit here is "
            f"{megabytes(memory_limit())}. {fix}"
        )


def require_disk(size: int, folder: Path, what: str, fix: str) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} needs {_amount(size)} of temporary files, and {megabytes(free)} are free. "
            f"{fix} Or set TMPDIR to a folder on a larger disk."
        )


def _amount(size: int) -> str:
    return megabytes(size) if size < _BEYOND_ANY_MACHINE else "over 10¹² GB"


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Those of this process's group and of all above it, in both versions of cgroups."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, path = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            group = PurePosixPath(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # No limit is written as "max".
                    yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())
