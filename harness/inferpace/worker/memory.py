"""The memory that a model takes: on the host as Linux counts it, and on an accelerator."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_STATUS = Path("/proc/self/status")


class PeakMemory:
    """A gauge of how far the process has grown, at its largest, since the gauge was made."""

    def __init__(self) -> None:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Forget the peak of the imports.
        self._resident, self._peak = _bytes("VmRSS"), _bytes("VmHWM")

    def added(self) -> int | None:
        """The growth in bytes. None if the system keeps no peak, or an earlier peak hides it."""
        peak = _bytes("VmHWM")
        if peak is None or self._resident is None or self._resident < peak == self._peak:
            return None
        return peak - self._resident


@dataclass(frozen=True)
class DeviceUse:
    """The bytes in use on an accelerator."""

    before: int
    """What others held before the model was loaded."""
    added: int
    """The most by which that was seen to grow."""


class DeviceMemory:
    """A gauge of the memory on an accelerator, which knows only the moments at which it is read."""

    def __init__(self, in_use: Callable[[], int | None]) -> None:
        self._in_use, self._before, self._added = in_use, in_use(), 0

    def read(self) -> DeviceUse | None:
        """None if the driver does not tell, or if others have freed more than the model took."""
        if self._before is None or (now := self._in_use()) is None:
            return None
        self._added = max(self._added, now - self._before)
        return DeviceUse(self._before, self._added) if self._added else None


def _bytes(field: str) -> int | None:
    match = _STATUS.exists() and re.search(rf"{field}:\s*(\d+) kB", _STATUS.read_text())
    return int(match[1]) * 1024 if match else None
