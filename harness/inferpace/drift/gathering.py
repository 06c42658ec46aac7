"""The errors of one output, element by element. Large outputs are taken in blocks."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from inferpace.drift.noise import is_discrete
from inferpace.tensors import BLOCK, Array, blocks

_SMALLEST_ITEM = 8
"""Below so many elements, an item's direction says too little; the output counts as one item."""
_LARGEST_TO_SQUARE = 1e140


@dataclass
class Errors:
    """One output's errors, gathered over the samples."""

    step: float = math.inf
    """A larger error counts as a jump."""
    discrete: bool = False
    max_abs: float = 0.0
    max_abs_without_jumps: float = 0.0
    cosine: float = 0.0
    total_abs: float = 0.0
    differing: int = 0
    jumps: int = 0
    count: int = 0
    length_gap: float = 0.0
    longest: float = 0.0
    smallest_rms: float = math.inf
    """The smallest root mean square of a baseline item that is not all zeros."""

    @property
    def disagreement(self) -> float:
        """The share of the elements that differ at all."""
        return self.differing / self.count if self.count else 0.0

    @property
    def length(self) -> float:
        """The largest change of an item's length (its L2 norm), as a share of the longest."""
        return self.length_gap / (self.longest or 1)

    def add(self, expected: Array, actual: Array) -> None:
        """Add a sample's errors. Non-finite baseline values, checked earlier, count as equal."""
        self.discrete = is_discrete(expected)
        if not expected.size:
            return
        self.count += expected.size
        with np.errstate(over="ignore"):
            for wanted, got in zip(blocks(expected), blocks(actual), strict=True):
                self._add_gaps(_gaps(wanted, got))
        item_size = expected[0].size if expected.ndim > 1 else 0
        width = item_size if item_size >= _SMALLEST_ITEM else expected.size
        wanted, got = expected.reshape(-1, width), actual.reshape(-1, width)
        rows = BLOCK // width or 1
        for start in range(0, len(wanted), rows):
            self._add_items(wanted[start:][:rows], got[start:][:rows])

    def _add_gaps(self, gaps: Array) -> None:
        self.max_abs = max(self.max_abs, float(gaps.max()))
        self.total_abs += float(gaps.sum())
        self.differing += int(np.count_nonzero(gaps))
        steady = gaps[gaps <= self.step] if self.max_abs > self.step else gaps
        self.jumps += gaps.size - steady.size
        self.max_abs_without_jumps = max(self.max_abs_without_jumps, float(steady.max(initial=0)))

    def _add_items(self, wanted: Array, got: Array) -> None:
        """Add the errors of length and direction. Each row is an item of the batch."""
        squares = [(_squares(a), _squares(b)) for a, b in _columns(wanted, got)]
        lengths, got_lengths = np.sqrt(np.sum(squares, axis=0))
        self.length_gap = max(self.length_gap, float(np.abs(lengths - got_lengths).max()))
        self.longest = max(self.longest, float(lengths.max()))
        if (nonzero := lengths > 0).any():
            own, other = (np.where(each, each, 1)[:, None] for each in (lengths, got_lengths))
            # Half the squared distance of the unit vectors keeps digits that 1 - a·b loses.
            apart = sum(_squares(a / own - b / other) for a, b in _columns(wanted, got)) / 2
            self.cosine = max(self.cosine, float(np.where(got_lengths, apart, 1)[nonzero].max()))
            smallest_rms = float(lengths[nonzero].min()) / math.sqrt(wanted.shape[1])
            self.smallest_rms = min(self.smallest_rms, smallest_rms)


def _gaps(wanted: Array, got: Array) -> Array:
    if is_discrete(wanted) and wanted.itemsize == 8:
        # In halves, since a float64 tells integers apart only up to 2⁵³.
        wide = got if got.itemsize == 8 else got.astype(np.float64)
        (a, b), (c, d) = (np.array(np.divmod(x, 2**32), np.float64) for x in (wanted, wide))
        differences = (a - c) * 2**32 + (b - d)
    else:
        differences = np.subtract(*_as_numbers(wanted, got))
    gaps: Array = np.minimum(np.abs(differences), sys.float_info.max)
    return gaps


def _as_numbers(wanted: Array, got: Array) -> tuple[Array, Array]:
    a, b = wanted.astype(np.float64), got.astype(np.float64)
    if not (finite := np.isfinite(wanted)).all():
        a[~finite] = b[~finite] = 0
    return a, b


def _columns(wanted: Array, got: Array) -> Iterator[tuple[Array, Array]]:
    for start in range(0, wanted.shape[1], BLOCK):
        a, b = _as_numbers(wanted[:, start:][:, :BLOCK], got[:, start:][:, :BLOCK])
        for numbers, source in ((a, wanted), (b, got)):
            if source.dtype == np.float64:
                numbers.clip(-_LARGEST_TO_SQUARE, _LARGEST_TO_SQUARE, out=numbers)
        yield a, b


def _squares(rows: Array) -> Array:
    # Not a matrix product: that would wake BLAS threads, which spin beside the next measurement.
    sums: Array = np.square(rows).sum(axis=1)
    return sums
