"""Scoring each item with the user's own function."""

import numbers
from collections.abc import Iterable, Iterator

import numpy as np

from inferpace.errors import InputError
from inferpace.inputs.dataset import Dataset
from inferpace.models.functions import Script
from inferpace.quality.scores import Scorer, Scores
from inferpace.tensors import Tensors, unstacked


class CustomScore(Scorer):
    """The mean of what a function gives for an item's outputs and its label."""

    measure = "score"

    def __init__(self, dataset: Dataset, script: Script) -> None:
        self._dataset, self._script = dataset, script

    def score(self, stacks: Iterable[Tensors]) -> Scores:
        listing = self._dataset.listing
        scores = np.empty(len(listing.labels))
        with self._script.loaded() as function:
            for number, outputs in zip(range(len(scores)), self._items(stacks), strict=False):
                score = function(outputs, listing.labels[number])
                if not (isinstance(score, numbers.Real | np.bool_) and 0 <= float(score) <= 1):
                    raise InputError(
                        f"{listing.place(number)}: {self._script.spec.function} returned "
                        f"{score!r}. It must return a number from 0, for wrong, to 1, for right, "
                        "such as max(0, 1 - wer)."
                    )
                scores[number] = score
        return Scores(float(scores.mean()), scores, scores)

    def _items(self, stacks: Iterable[Tensors]) -> Iterator[Tensors]:
        """Each item's outputs, as a batch of one."""
        size = self._dataset.batch
        for sample in unstacked(stacks):
            if size == 1:
                yield sample
            elif all(array.shape[:1] == (size,) for array in sample.values()):
                for slot in range(size):
                    yield {name: array[slot : slot + 1] for name, array in sample.items()}
            else:
                raise InputError("Its outputs cannot be told apart by item. Use a batch of 1.")
