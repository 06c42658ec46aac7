"""Sets of named arrays, and the file in which a series of them travels and is stored.

The file is an `.npz` whose members are called `INDEX/NAME`, with the length of the series as its
zip comment. Equal contents give equal bytes, and reading holds one set in memory at a time.
"""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Outputs = Callable[[], Iterator[Tensors]]
"""Gives a run's outputs, sample by sample, as often as it is called."""

BLOCK = 2**13
"""So many elements are worked on at once, so that no step needs a copy of a large array."""


def blocks(array: Array) -> Iterator[Array]:
    """An array's elements in runs of BLOCK, as flat views if the array is contiguous."""
    flat = array.reshape(-1)
    return (flat[start : start + BLOCK] for start in range(0, flat.size, BLOCK))


def stacked(series: Iterable[Tensors]) -> Iterator[Tensors]:
    """Each run of sets with equal shapes as one set, with one more axis. That is quick to store."""
    for _, alike in groupby(series, lambda tensors: [array.shape for array in tensors.values()]):
        sets = list(alike)
        yield {name: np.array([tensors[name] for tensors in sets]) for name in sets[0]}


def unstacked(stacks: Iterable[Tensors]) -> Iterator[Tensors]:
    """The sets that `stacked` joined."""
    for stack in stacks:
        for index in range(len(next(iter(stack.values())))):
            yield {name: array[index, ...] for name, array in stack.items()}


def write_series(path: Path, series: Iterable[Tensors], *, compress: bool = False) -> None:
    """Write sets of named arrays to a series file."""
    with zipfile.ZipFile(path, "w") as archive:
        count = 0
        for tensors in series:
            for name, array in tensors.items():
                member = zipfile.ZipInfo(f"{count}/{name}.npy")
                member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
                with archive.open(member, "w", force_zip64=True) as stream:
                    np.save(stream, np.asarray(array, order="C"), allow_pickle=False)
            count += 1
        archive.comment = str(count).encode()


def write_arrays(path: Path, arrays: Tensors) -> None:
    """Write a plain `.npz`. To `np.savez`, an array called `file` would be an argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, array, allow_pickle=False)


def read_series(path: Path, positions: Iterable[int] = ()) -> Iterator[Tensors]:
    """The sets of named arrays in a series file, one at a time: all, or those at `positions`."""
    with np.load(path, allow_pickle=False) as archive:
        names = defaultdict(list)
        for member in archive.files:
            index, _, name = member.partition("/")
            names[int(index)].append(name)
        for position in positions or range(int(archive.zip.comment)):
            yield {name: archive[f"{position}/{name}"] for name in names[position]}


def series_length(path: Path) -> int:
    """The number of sets in a series file."""
    with zipfile.ZipFile(path) as archive:
        return int(archive.comment)


def endless_series(path: Path) -> Iterator[Tensors]:
    """A file's sets over and over. Unlike `itertools.cycle`, this keeps nothing in memory."""
    while True:
        yield from read_series(path)
