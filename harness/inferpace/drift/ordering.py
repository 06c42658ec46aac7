"""Putting the rows that a TopK or an NMS selects into the baseline's order, before judging them.

An unsorted selection may come in any order. In a sorted one, rows whose keys nearly tie may trade
places. Some of those that nearly tie with the best row left out may give way to other rows.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from inferpace.drift.values import is_discrete
from inferpace.models.graph import Selection
from inferpace.tensors import Array, Outputs, Tensors

Axes = tuple[int, ...]
"""The axes along which an output has separate lists of rows, and last the axis of the rows."""

_FEATURES_MATCHED = 64
"""Rows are told apart by so many values of each output."""


@dataclass(frozen=True)
class Ordering:
    """The outputs that hold the rows of one selection."""

    name: str
    axes: dict[str, Axes]
    is_sorted: bool


def find_orderings(
    selections: Sequence[Selection], exact: Outputs, reversing: Callable[[Selection], Outputs]
) -> list[Ordering]:
    """Which outputs follow which selection: those that turn round when its result is reversed.

    The runs have the selections' indices and keys among their outputs.
    """
    orderings: list[Ordering] = []
    for selection in reversed(selections):
        keys = next(exact()).get(selection.keys or "")
        if selection.is_sorted and keys is not None and is_discrete(keys):
            continue  # Nothing rounds integer keys, and ONNX says how their ties are sorted.
        taken = {name for ordering in orderings for name in ordering.axes}
        ways = {name: _possible_axes(name, selection, exact) for name in selection.outputs - taken}
        if any(ways.values()):
            turned = reversing(selection)
            axes = {
                name: way
                for name in sorted(ways)
                for way in reversed(ways[name])
                if _turns_along(way[-1], name, exact, turned)
            }
            orderings += [Ordering(selection.indices, axes, selection.is_sorted)] if axes else []
    return orderings


def best_keys(selection: Selection, sample: Tensors) -> Array:
    """For each list, the keys of its rows from best to worst, and of the best row left out."""
    assert selection.keys
    rows = sample[selection.indices].shape[selection.axis]
    keys = np.moveaxis(sample[selection.keys], selection.axis, -1)
    keys = _finite(keys.reshape(math.prod(keys.shape[:-1]), keys.shape[-1]))
    ranked = np.sort(-keys if selection.is_largest else keys)
    none_left_out = np.full((len(ranked), 1), math.inf)
    return np.hstack([ranked, none_left_out])[:, : rows + 1]


def reordered(
    expected: Tensors, actual: Tensors, orderings: Iterable[Ordering], keys: Tensors, reach: float
) -> Tensors:
    """The actual outputs with their rows in the places of the expected rows that they match.

    Each of the `keys` may be off by `reach`. Without keys, any order is taken.
    """
    actual = dict(actual)
    for ordering in orderings:
        names = [n for n in ordering.axes if n in actual and actual[n].shape == expected[n].shape]
        if not (names := [name for name in names if expected[name].size]):
            continue
        actual |= {name: actual[name].copy() for name in names}
        lists = (_lists(outputs, names, ordering) for outputs in (expected, actual))
        for number, (wanted, got) in enumerate(zip(*lists, strict=True)):
            ties = keys[ordering.name][number] / reach if ordering.name in keys else None
            _Matching(wanted, got, ties, ordering.is_sorted).rearrange()
    return actual


def _possible_axes(name: str, selection: Selection, exact: Outputs) -> list[Axes]:
    """The ways in which an output could hold the selection's rows, by its shape in every sample."""
    fitting = []
    for sample in exact():
        shape, indices = np.shape(sample.get(name, 0)), sample[selection.indices].shape
        axis = selection.axis % len(indices)
        lists = math.prod(indices[:axis] + indices[axis + 1 :]) if selection.keys else 1
        ways = [
            (*range(depth), place)
            for place, size in enumerate(shape)
            for depth in range(place, -1, -1)
            if size == indices[axis] and math.prod(shape[:depth]) == lists
        ]
        if selection.keys and shape == indices:
            ways.insert(0, (*(other for other in range(len(shape)) if other != axis), axis))
        fitting.append(ways)
    return [way for way in fitting[0] if all(way in ways for ways in fitting)]


def _turns_along(axis: int, name: str, exact: Outputs, turned: Outputs) -> bool:
    as_it_is = turned_back = 0.0
    for before, after in zip(exact(), turned(), strict=True):
        if before[name].shape != after[name].shape:
            return False
        wanted, got = _finite(before[name]), _finite(after[name])
        as_it_is += float(np.abs(wanted - got).sum())
        turned_back += float(np.abs(wanted - np.flip(got, axis)).sum())
    return turned_back < as_it_is / 4


def _lists(outputs: Tensors, names: Sequence[str], ordering: Ordering) -> Iterator[list[Array]]:
    """For each list of rows, a view of it in each output."""

    def views(name: str) -> Iterator[Array]:
        axes = ordering.axes[name]
        array = np.moveaxis(outputs[name], axes, range(len(axes)))
        return (array[place] for place in np.ndindex(array.shape[: len(axes) - 1]))

    return map(list, zip(*map(views, names), strict=False))


class _Matching:
    """One list of expected rows and one of actual rows, each as a view in every output."""

    def __init__(
        self, wanted: list[Array], got: list[Array], keys: Array | None, is_sorted: bool
    ) -> None:
        """The `keys` are in units of their tolerance, and end with the best one left out."""
        self._wanted, self._got, self._keys, self._is_sorted = wanted, got, keys, is_sorted
        self._ours, self._theirs = _features(wanted), _features(got)
        self._spread = self._ours.std(axis=0) + 1e-3 * np.abs(self._ours).max(axis=0) + 1e-30

    def rearrange(self) -> None:
        """Put each actual row where its match stands, and excuse those that came in at the cut."""
        count = len(self._ours)
        nearest = np.array([self._distances(row).min() for row in range(count)])
        replaced = self._replaceable(nearest)
        sources, is_free = np.arange(count), np.ones(count, bool)
        for row in np.lexsort([nearest, replaced]):
            distances = np.where(is_free, self._distances(row), math.inf)
            # If every row that may stand here has been taken, the one that does stand here stays.
            sources[row] = distances.argmin() if distances.min() < math.inf else row
            is_free[sources[row]] = False
        for wanted, got in zip(self._wanted, self._got, strict=True):
            # A row that came in is another candidate, so no copy of one that is there. Scores tie.
            if (is_discrete(wanted) or wanted[0].size > 1) and _are_single(wanted).all():
                replaced &= _are_single(got)[sources]
        for wanted, got in zip(self._wanted, self._got, strict=True):
            got[:] = got[sources]
            got[replaced] = wanted[replaced]

    def _distances(self, row: int) -> Array:
        distances: Array = (np.abs(self._theirs - self._ours[row]) / self._spread).sum(axis=1)
        if self._is_sorted and self._keys is not None:
            distances[np.abs(self._keys[:-1] - self._keys[row]) > 2] = math.inf
        return distances

    def _replaceable(self, nearest: Array) -> Array:
        """The rows that may have given way: of those at the cut, the half that match worst.

        A row within the tolerance of the best one left out is more likely to stay than to go.
        """
        chosen = np.zeros(len(nearest), bool)
        if self._keys is not None:
            gaps = self._keys[-1] - self._keys[:-1]
            # Which of an unsorted list's rows are at the cut is not known, only how many.
            candidates = np.flatnonzero((gaps <= 1) | (not self._is_sorted))
            most = max(math.ceil(np.sum(gaps <= 1) / 2), np.sum(gaps == 0))
            chosen[candidates[np.argsort(-nearest[candidates])[: min(most, len(gaps) - 1)]]] = True
        return chosen


def _are_single(rows: Array) -> Array:
    """For each row, whether no other is equal to it."""
    _, kinds, copies = np.unique(_features([rows]), axis=0, return_inverse=True, return_counts=True)
    are_single: Array = copies[kinds.ravel()] == 1
    return are_single


def _features(outputs: Sequence[Array]) -> Array:
    rows = (output.reshape(len(output), -1) for output in outputs)
    return np.hstack([_finite(a[:, :: math.ceil(a.shape[1] / _FEATURES_MATCHED)]) for a in rows])


def _finite(array: Array) -> Array:
    return np.nan_to_num(array.astype(np.float64)).clip(-1e30, 1e30)
