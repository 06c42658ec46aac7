"""The peak of resident memory, as Linux counts it."""

import re
from contextlib import suppress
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


def _bytes(field: str) -> int | None:
    match = _STATUS.exists() and re.search(rf"{field}:\s*(\d+) kB", _STATUS.read_text())
    return int(match[1]) * 1024 if match else None
