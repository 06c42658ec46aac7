"""What a baseline's own values show: their range, their fill values, and whether they vary."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from inferpace.tensors import Array, Tensors, blocks

_SMALLEST_FILL = 9e3
"""Masks fill with -10,000 or beyond."""
_GAP_TO_FILLS = 50
_FEWEST_TO_SATURATE = 4


@dataclass
class Values:
    """One output's values, gathered over the samples."""

    dtype: str
    low: float = math.inf
    high: float = -math.inf
    peak: float = 0.0
    """The largest magnitude, fill values aside."""
    resolution: float = math.inf
    count: int = 0
    saturated: bool = True
    """Nearly all its values sit at the ends of their range."""

    def add(self, array: Array) -> None:
        """Add the output of one sample."""
        ends = [float(end) for part in _finite(array) for end in (part.min(), part.max())]
        low, high = min(ends, default=math.inf), max(ends, default=-math.inf)
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.peak = max(self.peak, peak(array))
        self.resolution = min(self.resolution, resolution(array))
        self.count += array.size
        at_ends = sum(int(np.isin(part, (low, high)).sum()) for part in _finite(array))
        is_saturated = array.size > _FEWEST_TO_SATURATE and at_ends > 0.99 * array.size
        self.saturated &= is_saturated and not is_discrete(array)


def values_of(baseline: Iterable[Tensors]) -> dict[str, Values]:
    """The values of each output."""
    found: dict[str, Values] = {}
    for sample in baseline:
        for name, array in sample.items():
            found.setdefault(name, Values(array.dtype.name)).add(array)
    return found


def unresponsive(baseline: Iterable[Tensors], inputs: Iterable[Tensors]) -> set[str]:
    """The outputs that are the same for all samples, although those differ."""
    samples = zip(baseline, inputs, strict=False)
    first, first_feed = next(samples)
    same, feeds_differ = set(first), False
    for outputs, feed in samples:
        same = {name for name in same if np.array_equal(first[name], outputs.get(name, []))}
        feeds_differ |= not all(np.array_equal(first_feed[name], feed[name]) for name in feed)
        if not same:
            break
    return same if feeds_differ else set()


def is_discrete(array: Array) -> bool:
    """Whether the array holds integers or booleans rather than floats."""
    return array.dtype.kind != "f"


def fill_size(array: Array) -> float:
    """The magnitude from which an array's values are fills, like a mask's -1e9. Else infinity.

    Fills are all alike and far beyond the other values, about whose scale they say nothing.
    """
    ordinary, least, most = -1.0, math.inf, 0.0
    for part in () if is_discrete(array) else map(np.abs, _finite(array)):
        is_huge = part >= _SMALLEST_FILL
        if not is_huge.all():
            ordinary = max(ordinary, float(part[~is_huge].max()))
        if is_huge.any():
            least, most = min(least, float(part[is_huge].min())), max(most, float(part.max()))
    are_fills = 0 <= _GAP_TO_FILLS * ordinary < least and most / 4 < least
    return least if are_fills else math.inf


def peak(array: Array) -> float:
    """The largest magnitude in an array, apart from fill values and infinities."""
    fills = fill_size(array)
    sizes = (np.abs(part, dtype=np.float64) for part in _finite(array))
    return max((float(size[size < fills].max(initial=0)) for size in sizes), default=0.0)


def resolution(array: Array) -> float:
    """The largest power of two up to one ULP of 1 of which all values are multiples.

    A runtime computes a sigmoid to a ULP of 1, however small the result, and this shows it.
    """
    finest = ulp(1)
    for part in () if is_discrete(array) else _finite(array):
        fractions, exponents = np.frexp(part[part != 0].astype(np.float64))
        digits = np.ldexp(fractions, 53).astype(np.int64)
        finest = float(np.ldexp(digits & -digits, exponents - 53).min(initial=finest))
    return finest


def ulp(size: float) -> float:
    """One FP32 ULP (unit in the last place) of a value of this size, or of 1 for a zero."""
    return max(math.ldexp(1, math.frexp(size or 1)[1] - 24), 2**-149)


def _finite(array: Array) -> Iterator[Array]:
    return filter(len, (part[np.isfinite(part)] for part in blocks(array)))
