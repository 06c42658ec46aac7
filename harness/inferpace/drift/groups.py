"""The error of each group of slices that are of like size, as a share of that size.

This holds scores to their own scale beside boxes, however much noise is assumed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from inferpace.drift import slices
from inferpace.drift.slices import Slices, Tile
from inferpace.drift.tolerance import Tolerance
from inferpace.tensors import Array

_GAP = 8
"""Slices belong to different groups if none has a size within this factor between theirs."""
_VALUES_THAT_SHOW_A_SIZE = 8
_SMALLEST_SIZE = 1e-3
"""Errors in a group of zeros are measured against this."""


@dataclass
class SliceErrors:
    """The sizes of an output's slices and of their errors, gathered over the samples."""

    count: int = 0
    peaks: Slices = field(default_factory=dict)
    squares: Slices = field(default_factory=dict)
    largest_errors: Slices = field(default_factory=dict)
    squared_errors: Slices = field(default_factory=dict)

    def add(self, wanted: Array, got: Array, tile: Tile, shape: Sequence[int]) -> None:
        """Add a tile of an output."""
        self.count += wanted.size
        for values, largest, squares in (
            (np.abs(wanted), self.peaks, self.squares),
            (np.abs(wanted - got), self.largest_errors, self.squared_errors),
        ):
            slices.gather(largest, np.maximum, values, tile, shape)
            slices.gather(squares, np.add, np.square(values), tile, shape)

    def worst(self, tolerance: Tolerance, negligible: float) -> tuple[float, str]:
        """The largest relative error of a group with an error above `negligible`, and its place."""
        worst, noise = (0.0, ""), tolerance.noise.slices if tolerance.noise else {}
        for axis in self.peaks:
            for members in self._groups(axis, noise.get(axis)):
                if self.largest_errors[axis][members].max() <= negligible:
                    continue
                error = math.sqrt(self.squared_errors[axis][members].sum())
                size = max(math.sqrt(self.squares[axis][members].sum()), _SMALLEST_SIZE)
                if error / size > worst[0]:
                    marks = {other: np.ones(1) for other in self.peaks} | {axis: members}
                    worst = error / size, slices.describe(marks)
        return worst

    def _groups(self, axis: int, noise: Array | None) -> Iterator[Array]:
        """Masks of the indices in each group. All slices with values up to 1 are in one."""
        sizes = np.maximum(self.peaks[axis], 1)
        if self.count < _VALUES_THAT_SHOW_A_SIZE * len(sizes):
            # A few values may all be near zero by chance. Then their noise is that of the others.
            if noise is None or len(noise) != len(sizes) or not np.isfinite(noise).any():
                sizes = np.ones(len(sizes))
            else:
                most = noise[np.isfinite(noise)].max()
                sizes = np.maximum(sizes, np.minimum(noise / most, 1) * sizes.max())
        ordered = np.unique(sizes)
        starts = ordered[1:][ordered[1:] > _GAP * ordered[:-1]]
        numbers = np.searchsorted(starts, sizes, side="right")
        return (numbers == number for number in range(len(starts) + 1))
