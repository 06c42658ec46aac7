"""An output's slices: for each axis and index, the elements that have that index on that axis.

A detector's boxes and its scores are different slices of one output, each with a scale of its own.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from inferpace.tensors import BLOCK, Array

Slices = dict[int, Array]
"""For each axis, a number for each index."""
Tile = tuple[slice, ...]

_LONGEST_AXIS = 2**18
"""The numbers for a longer axis would take as much room as the output itself."""


def tiles(shape: Sequence[int]) -> Iterator[Tile]:
    """The indices that cut an array of this shape into pieces of at most BLOCK elements."""
    cuts, room = [], BLOCK
    for size in reversed(shape):
        step = max(1, min(size, room))
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        room //= step
    return product(*reversed(cuts))


def gather(into: Slices, how: np.ufunc, values: Array, tile: Tile, shape: Sequence[int]) -> None:
    """Combine a tile's values into the numbers of their slices, as with `np.add`."""
    for axis in _sliced_axes(shape):
        known = into.get(axis, np.zeros(0))
        if len(known) < shape[axis]:  # Another sample may be longer.
            into[axis] = np.concatenate([known, np.zeros(shape[axis] - len(known))])
        others = tuple(other for other in range(len(shape)) if other != axis)
        part = into[axis][tile[axis]]
        how(part, how.reduce(values, axis=others), out=part)


def smallest(slices: Slices, tile: Tile, shape: Sequence[int], at_most: float) -> Array:
    """For each element of a tile, the smallest number among its slices. It broadcasts."""
    numbers = [np.array(at_most)]
    for axis in _sliced_axes(shape):
        if axis in slices and len(slices[axis]) >= shape[axis]:
            trailing = (1,) * (len(shape) - axis - 1)
            numbers.append(slices[axis][tile[axis]].reshape(-1, *trailing))
    return reduce(np.minimum, numbers)


def describe(chosen: Slices) -> str:
    """Where the marked indices lie, as NumPy would index them. Empty if they lie all over."""

    def span(marks: Array) -> str:
        first, last = np.flatnonzero(marks)[[0, -1]]
        if last - first >= 0.75 * (len(marks) - 1):
            return ":"
        return str(first) if first == last else f"{first}:{last + 1}"

    axes = range(max(chosen, default=-1) + 1)
    spans = [span(chosen[axis]) if axis in chosen else ":" for axis in axes]
    return "" if set(spans) <= {":"} else f"[{', '.join(spans)}]"


def _sliced_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size <= _LONGEST_AXIS]
