"""Joining samples into batches, and taking a batch apart again."""

from collections.abc import Collection, Iterable, Iterator
from itertools import cycle, islice

import numpy as np

from inferpace.errors import InputError
from inferpace.tensors import Tensors

_SLOTS_CHECKED = 4


def batched(samples: Iterable[Tensors], size: int, names: Collection[str]) -> Iterator[Tensors]:
    """Join these inputs of consecutive samples. The last batch is filled by repeating its items."""
    remaining = iter(samples)
    while group := list(islice(remaining, size)):
        filled = list(islice(cycle(group), size))
        for name in names:
            if len({sample[name].shape for sample in group}) > 1 or len(group[0][name]) != 1:
                raise InputError(
                    f"To make batches of {size}, give '{name}' samples that have one item each "
                    "and the same shape."
                )
        yield group[0] | {name: np.concatenate([one[name] for one in filled]) for name in names}


def checked_slots(size: int) -> list[int]:
    """The few indices in a batch whose items are checked, with the first and the last."""
    return sorted({round(slot) for slot in np.linspace(0, size - 1, _SLOTS_CHECKED)})


def alone(sample: Tensors, slot: int, names: Collection[str]) -> Tensors:
    """The sample with just one item of its batch."""
    return sample | {name: sample[name][slot : slot + 1] for name in names}


def among_zeros(sample: Tensors, slot: int, names: Collection[str]) -> Tensors:
    """The sample with every item of its batch but one replaced by zeros."""
    emptied = {name: np.zeros_like(sample[name]) for name in names}
    for name in names:
        emptied[name][slot] = sample[name][slot]
    return sample | emptied
