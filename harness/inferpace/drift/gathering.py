"""The errors of one output, element by element. Large outputs are taken in blocks."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from inferpace.drift import slices
from inferpace.drift.groups import SliceErrors
from inferpace.drift.slices import Slices, Tile
from inferpace.drift.tolerance import Tolerance
from inferpace.drift.values import fill_size, is_discrete
from inferpace.tensors import BLOCK, Array

_SMALLEST_ITEM = 8
"""The direction of fewer elements says too little, so such items count together as one."""
_LARGEST_TO_SQUARE = 1e140


@dataclass(frozen=True)
class _Items:
    """The errors of direction and length, over the items of a batch."""

    cosine: float = 0.0
    length_gap: float = 0.0
    longest: float = 0.0
    smallest_rms: float = math.inf
    """The smallest root mean square of a baseline item that is not all zeros."""

    @property
    def length(self) -> float:
        """The largest change of an item's length (its L2 norm), as a share of the longest."""
        return self.length_gap / (self.longest or 1)

    def joined(self, wanted: Array, got: Array, cosines: Array | float, size: int) -> "_Items":
        """With more items: their expected and actual lengths, and their 1 - cosine."""
        nonzero = wanted > 0
        shortest = float(np.min(wanted, where=nonzero, initial=math.inf))
        return _Items(
            max(self.cosine, float(np.max(cosines, where=nonzero, initial=0))),
            max(self.length_gap, float(np.abs(wanted - got).max())),
            max(self.longest, float(wanted.max())),
            min(self.smallest_rms, shortest / math.sqrt(size)),
        )


@dataclass
class Errors:
    """One output's errors, gathered over the samples."""

    tolerance: Tolerance
    discrete: bool = False
    count: int = 0
    differing: int = 0
    total_abs: float = 0.0
    max_abs: float = 0.0
    bound_at_max_abs: float = 0.0
    beyond: int = 0
    """How many elements are beyond their bounds."""
    largest_beyond: float = 0.0
    bound_at_largest_beyond: float = 0.0
    places_beyond: Slices = field(default_factory=dict)
    used: float = 0.0
    """The largest ratio of an element's error to its bound."""
    used_within: float = 0.0
    """The same among the elements that are within their bounds."""
    by_slice: SliceErrors = field(default_factory=SliceErrors)
    _items: _Items = field(default_factory=_Items)
    _small_items: Array = field(default_factory=lambda: np.zeros(3))
    """The summed squares of their expected values, their actual ones and their errors."""

    @property
    def disagreement(self) -> float:
        """The share of the elements that differ at all."""
        return self.differing / self.count if self.count else 0.0

    @property
    def items(self) -> _Items:
        """The errors of direction and length."""
        wanted, got, gap = np.sqrt(self._small_items)
        if not (wanted and got):
            return self._items.joined(wanted, got, 1.0, self.count or 1)
        apart = max(0.0, (gap - abs(wanted - got)) / wanted * (gap + abs(wanted - got)) / got) / 2
        return self._items.joined(wanted, got, min(apart, 2.0), self.count)

    def add(self, expected: Array, actual: Array) -> None:
        """Add a sample's errors. Non-finite baseline values, checked earlier, count as equal."""
        self.discrete = is_discrete(expected)
        if not expected.size:
            return
        expected, actual = np.atleast_1d(expected, actual)
        self.count += expected.size
        fills = fill_size(expected)
        with np.errstate(over="ignore"):
            for tile in slices.tiles(expected.shape):
                self._add_elements(expected, actual, tile)
                numbers = _as_sizes(expected[tile], actual[tile], fills)
                self.by_slice.add(*numbers, tile, expected.shape)
        if expected.size < _SMALLEST_ITEM:
            a, b = _as_sizes(expected, actual, fills)
            self._small_items += [np.square(numbers).sum() for numbers in (a, b, a - b)]
            return
        item_size = expected[0].size if expected.ndim > 1 else 0
        width = item_size if item_size >= _SMALLEST_ITEM else expected.size
        wanted, got = expected.reshape(-1, width), actual.reshape(-1, width)
        rows = BLOCK // width or 1
        for start in range(0, len(wanted), rows):
            self._add_items(wanted[start:][:rows], got[start:][:rows], fills)

    def _add_elements(self, expected: Array, actual: Array, tile: Tile) -> None:
        gaps = _gaps(expected[tile], actual[tile])
        bounds = self.tolerance.element_bounds(expected, tile)
        self.total_abs += float(gaps.sum())
        self.differing += int(np.count_nonzero(gaps))
        if gaps.max() > self.max_abs:
            self.max_abs, self.bound_at_max_abs = _largest(gaps, bounds)
        is_beyond = gaps > bounds
        ratios = np.divide(gaps, bounds, out=np.zeros(gaps.shape), where=bounds > 0)
        self.used = max(self.used, float(ratios.max()))
        self.used_within = max(self.used_within, float(ratios[~is_beyond].max(initial=0)))
        if is_beyond.any():
            self.beyond += int(is_beyond.sum())
            slices.gather(self.places_beyond, np.maximum, is_beyond, tile, expected.shape)
            size, bound = _largest(gaps * is_beyond, bounds)
            if size > self.largest_beyond:
                self.largest_beyond, self.bound_at_largest_beyond = size, bound

    def _add_items(self, wanted: Array, got: Array, fills: float) -> None:
        """Add the errors of length and direction. Each row is an item of the batch."""
        squares = [(_squares(a), _squares(b)) for a, b in _columns(wanted, got, fills)]
        lengths, got_lengths = np.sqrt(np.sum(squares, axis=0))
        own, other = (np.where(each, each, 1)[:, None] for each in (lengths, got_lengths))
        # Half the squared distance of the unit vectors keeps digits that 1 - a·b loses.
        apart = sum(_squares(a / own - b / other) for a, b in _columns(wanted, got, fills)) / 2
        apart = np.where(got_lengths, apart, 1)
        self._items = self._items.joined(lengths, got_lengths, apart, wanted.shape[1])


def _largest(gaps: Array, bounds: Array) -> tuple[float, float]:
    place = int(gaps.argmax())
    return float(gaps.flat[place]), float(bounds.flat[place])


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


def _as_sizes(wanted: Array, got: Array, fills: float) -> tuple[Array, Array]:
    """Numbers that can be squared, without the fill values that are in place in both."""
    a, b = _as_numbers(wanted, got)
    if fills < math.inf:
        are_fills = (np.abs(a) >= fills) & (np.abs(a / 2 - b / 2) < np.abs(a) / 8)
        a[are_fills] = b[are_fills] = 0
    for numbers, source in ((a, wanted), (b, got)):
        if source.dtype == np.float64:
            numbers.clip(-_LARGEST_TO_SQUARE, _LARGEST_TO_SQUARE, out=numbers)
    return a, b


def _columns(wanted: Array, got: Array, fills: float) -> Iterator[tuple[Array, Array]]:
    for start in range(0, wanted.shape[1], BLOCK):
        yield _as_sizes(wanted[:, start:][:, :BLOCK], got[:, start:][:, :BLOCK], fills)


def _squares(rows: Array) -> Array:
    # Not a matrix product: that would wake BLAS threads, which spin beside the next measurement.
    sums: Array = np.square(rows).sum(axis=1)
    return sums
