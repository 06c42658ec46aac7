"""The limits that a container or a batch system sets through cgroups, v1 and v2.

A limit holds for all the groups below it, so every group above this process's own counts.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """The bytes that each of this process's groups may use."""
    for folder in _groups("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # No limit is written as "max".
                yield int((folder / name).read_text())


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The CPUs' worth of time to which this process is throttled, if it is."""
    quotas = []
    for folder in _groups("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No limit is written as "max" or -1.
                allowed, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(allowed) / int(period))
    return min((quota for quota in quotas if quota > 0), default=None)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / (controllers and controller)
            group = PurePosixPath(path.lstrip("/"))
            yield from (top / folder for folder in (group, *group.parents))
