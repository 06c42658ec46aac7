"""Putting the rows that a TopK or an NMS selects into the baseline's order, before judging them.

An unsorted selection may come in any order. In a sorted one, rows whose keys nearly tie may trade
places, and one that nearly ties with the best row left out may give way to that.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from inferpace.drift.values import is_discrete
from inferpace.models.graph import Selection
from inferpace.tensors import Array, Tensors

_FEATURES_MATCHED = 64
"""Rows are told apart by so many values of each output."""


@dataclass(frozen=True)
class Ordering:
    """The outputs that hold the rows of one selection."""

    name: str
    axes: dict[str, tuple[int, ...]]
    """By output: the axes along which it has separate lists of rows, then the axis of the rows."""
    is_sorted: bool


def find_orderings(selections: Sequence[Selection], samples: Iterable[Tensors]) -> list[Ordering]:
    """Which outputs follow which selection. The samples hold the selections' indices too."""
    shapes, exact = [], set()
    for sample in samples:
        shapes.append({name: array.shape for name, array in sample.items()})
        exact = {name for name, array in sample.items() if is_discrete(array)}
    # Nothing rounds integer keys, and ONNX says how their ties are sorted.
    selections = [one for one in selections if not (one.is_sorted and one.keys in exact)]
    orderings = []
    taken: set[str] = set()
    for selection in reversed(selections):  # The last one decides an output's order.
        axes = {}
        for name in sorted(selection.outputs - taken):
            both = [(one[name], one[selection.indices]) for one in shapes if name in one]
            fitting = [_row_axes(shape, indices, selection.axis) for shape, indices in both]
            if common := [way for way in fitting[0] if all(way in one for one in fitting)]:
                axes[name] = common[0]
        if axes:
            orderings.append(Ordering(selection.indices, axes, selection.is_sorted))
            taken |= axes.keys()
    return orderings


def best_keys(selection: Selection, sample: Tensors) -> Array:
    """For each list, the keys of its rows from best to worst, and of the best row left out."""
    assert selection.keys
    rows = sample[selection.indices].shape[selection.axis]
    keys = np.moveaxis(sample[selection.keys], selection.axis, -1).astype(np.float64)
    keys = keys.reshape(math.prod(keys.shape[:-1]), keys.shape[-1])
    ranked = np.sort(np.nan_to_num(-keys if selection.is_largest else keys).clip(-1e30, 1e30))
    none_left_out = np.full((len(ranked), 1), math.inf)
    return np.hstack([ranked, none_left_out])[:, : rows + 1]


def reordered(
    expected: Tensors, actual: Tensors, orderings: Iterable[Ordering], keys: Tensors, reach: float
) -> Tensors:
    """The actual outputs with their rows in the places of the expected rows that they match.

    Rows whose `keys` are within `reach` tie. Without keys, any order is taken.
    """
    actual = dict(actual)
    for ordering in orderings:
        names = [n for n in ordering.axes if n in actual and actual[n].shape == expected[n].shape]
        if not (names := [name for name in names if expected[name].size]):
            continue
        actual |= {name: actual[name].copy() for name in names}
        wanted, got = (
            [np.moveaxis(one[n], ordering.axes[n], range(len(ordering.axes[n]))) for n in names]
            for one in (expected, actual)
        )
        depths = [len(ordering.axes[name]) - 1 for name in names]
        lists = zip(_lists(wanted, depths), _lists(got, depths), strict=True)
        for number, (wanted_rows, got_rows) in enumerate(lists):
            ties = keys[ordering.name][number] if ordering.name in keys else None
            _match(wanted_rows, got_rows, ties, reach, is_sorted=ordering.is_sorted)
    return actual


def _row_axes(shape: tuple[int, ...], indices: tuple[int, ...], axis: int) -> list[tuple[int, ...]]:
    """The ways in which an output of this shape could hold the rows with these indices."""
    axis %= len(indices)
    if shape == indices:
        return [(*(other for other in range(len(shape)) if other != axis), axis)]
    lists = math.prod(indices) // max(1, indices[axis])
    return [
        (*range(depth), place)
        for place, size in enumerate(shape)
        for depth in range(place, -1, -1)
        if size == indices[axis] and math.prod(shape[:depth]) == lists
    ]


def _lists(outputs: Sequence[Array], depths: Sequence[int]) -> Iterator[list[Array]]:
    """For each list of rows, a view of it in each output."""
    places = (np.ndindex(one.shape[:depth]) for one, depth in zip(outputs, depths, strict=True))
    for together in zip(*places, strict=False):
        yield [output[place] for output, place in zip(outputs, together, strict=True)]


def _match(
    wanted: list[Array], got: list[Array], keys: Array | None, reach: float, *, is_sorted: bool
) -> None:
    """Rearrange one list of rows in place."""
    count = len(wanted[0])
    ours, theirs = _features(wanted), _features(got)
    spread = ours.std(axis=0) + 1e-3 * np.abs(ours).max(axis=0) + 1e-30
    at_the_cut = np.zeros(count, bool) if keys is None else keys[-1] - keys[:-1] <= reach

    def distances(row: int) -> Array:
        found: Array = (np.abs(theirs - ours[row]) / spread).sum(axis=1)
        if is_sorted and keys is not None:
            found[np.abs(keys[:-1] - keys[row]) > reach] = math.inf
        return found

    nearest = np.array([distances(row).min() for row in range(count)])
    # Which of an unsorted list's rows are at the cut is not known, only how many.
    doubtful = at_the_cut if is_sorted else nearest.argsort().argsort() >= count - at_the_cut.sum()
    if doubtful.all():  # Something must be left to judge.
        doubtful = nearest > np.median(nearest)
    sources, is_free = np.arange(count), np.ones(count, bool)
    for row in np.argsort(nearest, kind="stable"):
        if not doubtful[row]:
            open_distances = np.where(is_free, distances(row), math.inf)
            # If every row that may stand here has been taken, the one that does stand here stays.
            sources[row] = open_distances.argmin() if open_distances.min() < math.inf else row
            is_free[sources[row]] = False
    for wanted_rows, got_rows in zip(wanted, got, strict=True):
        got_rows[:] = got_rows[sources]
        got_rows[doubtful] = wanted_rows[doubtful]


def _features(outputs: Sequence[Array]) -> Array:
    rows = (output.reshape(len(output), -1) for output in outputs)
    picked = [one[:, :: math.ceil(one.shape[1] / _FEATURES_MATCHED)] for one in rows]
    return np.nan_to_num(np.hstack(picked).astype(np.float64)).clip(-1e30, 1e30)
