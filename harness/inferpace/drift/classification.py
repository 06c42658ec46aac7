"""Comparing a classifier's top labels and their scores with the baseline's."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from inferpace.drift.bounds import TaskErrors
from inferpace.drift.decoders import softmax
from inferpace.drift.findings import ErrorFigure
from inferpace.drift.tolerance import Tolerance
from inferpace.errors import InputError
from inferpace.metrics import DRIFT_DISAGREEMENT, DRIFT_SCORE
from inferpace.tensors import Array, Tensors

_SATURATED = 0.9999


@dataclass
class Labels(TaskErrors):
    """The errors of a classifier, gathered over the items of all samples."""

    output: str
    top: int
    near: float
    """Two scores within this share of each other may swap places."""
    floor: float
    """Scores are compared relative to themselves, or to this share of the item's best if larger."""
    score: float = 0.0
    items: int = 0
    wrong: int = 0

    @property
    def disagreement(self) -> float:
        """The share of the items whose top labels differ."""
        return self.wrong / self.items if self.items else 0.0

    @property
    def detail(self) -> str:
        return f"{self.wrong} of {self.items} items have other top labels"

    def unordered(self, expected: Tensors) -> Iterable[str]:
        return ()

    def add(self, expected: Tensors, actual: Tensors) -> None:
        reference = expected[self.output]
        scores = _scores(reference, reference), _scores(actual[self.output], reference)
        for wanted, got in zip(*scores, strict=True):
            best, chosen = (np.argsort(-s, kind="stable")[: self.top] for s in (wanted, got))
            scale = np.maximum(wanted, max(self.floor * wanted.max(), 1e-30))
            self.score = max(self.score, float((np.abs(got - wanted) / scale)[best].max()))
            # At each rank, the chosen label must be one that the baseline scores about as high.
            if (np.abs(wanted[chosen] - wanted[best]) > self.near * scale[best]).any():
                self.wrong += 1
            self.items += 1

    def figures(self, tolerance: Tolerance) -> dict[str, ErrorFigure]:
        return {
            DRIFT_DISAGREEMENT.name: ErrorFigure.within(self.disagreement, tolerance.disagreement),
            DRIFT_SCORE.name: ErrorFigure.within(self.score, tolerance.score),
        }

    def weakness(self, baseline: Iterable[Tensors]) -> str | None:
        outputs = (sample[self.output] for sample in baseline)
        certain = all((_scores(a, a).max(axis=1) > _SATURATED).all() for a in outputs)
        return "gives every item one label with a score of 1" if certain else None


def _scores(output: Array, reference: Array) -> Array:
    """A row of probabilities for each item. The reference shows whether softmax is needed."""
    rows = output.astype(np.float64).reshape(len(output) if output.ndim > 1 else 1, -1)
    if reference.dtype.name in ("int8", "uint8"):
        above_the_least: Array = (rows - rows.min(axis=1, keepdims=True)) / 255
        return above_the_least
    if reference.dtype.kind != "f":
        raise InputError("A classification task needs scores, not labels. Set `task.output`.")
    are_probabilities = reference.min() >= 0 and reference.max() <= 1 + 1e-6
    if rows.shape[1] == 1:  # A binary classifier.
        rows = np.hstack([1 - rows if are_probabilities else np.zeros_like(rows), rows])
    return rows if are_probabilities else softmax(rows)
