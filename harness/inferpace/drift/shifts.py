"""How drift differs between two sides that were judged by the same baseline."""

from inferpace.drift.findings import Drift
from inferpace.drift.noise import MARGIN

_GROWTH = 2
_BEYOND_NOISE = 4 / MARGIN
"""As a share of the tolerance. Correct runtimes stay within three times the noise."""


def is_shared(base: Drift, head: Drift) -> bool:
    """Whether every fault of the head is the base's too, and at most twice as large."""
    known = {(flaw.output, flaw.fault, flaw.aspect): flaw.size for flaw in base.flaws}
    return all(
        flaw.size <= _GROWTH * known.get((flaw.output, flaw.fault, flaw.aspect), -1)
        for flaw in head.flaws
    )


def has_moved(base: Drift, head: Drift) -> bool:
    """Whether an output's distance from the baseline changed by more than rounding explains."""
    shared = base.used.keys() & head.used.keys()
    return any(abs(head.used[name] - base.used[name]) > _BEYOND_NOISE for name in shared)
