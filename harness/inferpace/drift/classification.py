"""Comparing a classifier's top labels and their scores with the baseline's."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from inferpace.drift.answers import Answers
from inferpace.drift.bounds import TaskErrors
from inferpace.drift.decoders import softmax
from inferpace.drift.findings import ErrorFigure
from inferpace.drift.tolerance import Tolerance
from inferpace.errors import InputError
from inferpace.estimates import two_digits
from inferpace.metrics import DRIFT_DISAGREEMENT, DRIFT_SCORE
from inferpace.tensors import BLOCK, Array, Tensors

_SATURATED = 0.9999
_LEAST_PROBABILITY = 1e-7
"""A rounded output may hold a zero, whose divergence would be infinite."""


@dataclass
class Labels(TaskErrors):
    """The errors of a classifier, gathered over the items, or positions, of all samples."""

    output: str
    are_logits: bool
    axis: int | None
    top: int
    near: float
    """Two scores within this share of each other may swap places."""
    floor: float
    """Scores are compared relative to themselves, or to this share of the item's best if larger."""
    score: float = 0.0
    items: int = 0
    wrong: int = 0
    flipped: int = 0
    divergences: Counter[float] = field(default_factory=Counter)
    unit: str = "items"

    @property
    def disagreement(self) -> float:
        """The share of the items whose top labels differ."""
        return self.wrong / self.items if self.items else 0.0

    @property
    def detail(self) -> str:
        labels = "another top label" if self.top == 1 else f"other top-{self.top} labels"
        return f"{self.wrong} of {self.items} {self.unit} have {labels}"

    @property
    def answers(self) -> Answers:
        noun = "answers" if self.unit == "items" else "positions' answers"
        return Answers(noun, self.items, self.flipped, self.divergences)

    def unordered(self, expected: Tensors) -> Iterable[str]:
        return ()

    def add(self, expected: Tensors, actual: Tensors) -> None:
        if has_positions(expected[self.output]):
            self.unit = "positions"
        for wanted, got in self._probabilities(expected[self.output], actual[self.output]):
            best, chosen = (np.argsort(-s, kind="stable")[:, : self.top] for s in (wanted, got))
            least = np.maximum(self.floor * wanted.max(axis=1, keepdims=True), 1e-30)
            top, given, instead = (
                np.take_along_axis(scores, labels, axis=1)
                for scores, labels in ((wanted, best), (got, best), (wanted, chosen))
            )
            scale = np.maximum(top, least)
            self.score = max(self.score, float((np.abs(given - top) / scale).max()))
            # At each rank, the chosen label must be one that the baseline scores about as high.
            self.wrong += int((np.abs(instead - top) > self.near * scale).any(axis=1).sum())
            self.flipped += int((best[:, 0] != chosen[:, 0]).sum())
            self.divergences.update(map(two_digits, _divergences(wanted, got).tolist()))
            self.items += len(wanted)

    def figures(self, tolerance: Tolerance) -> dict[str, ErrorFigure]:
        return {
            DRIFT_DISAGREEMENT.name: ErrorFigure.within(self.disagreement, tolerance.disagreement),
            DRIFT_SCORE.name: ErrorFigure.within(self.score, tolerance.score),
        }

    def weakness(self, baseline: Iterable[Tensors]) -> str | None:
        outputs = (sample[self.output] for sample in baseline)
        best = (rows.max(axis=1) for one in outputs for rows, _ in self._probabilities(one, one))
        certain = all((scores > _SATURATED).all() for scores in best)
        return "gives every item one label with a score of 1" if certain else None

    def _probabilities(self, expected: Array, actual: Array) -> Iterator[tuple[Array, Array]]:
        """Both runs' probabilities, some rows at a time."""
        if not expected.size:
            return
        wanted, got = (class_rows(one, self.axis) for one in (expected, actual))
        if has_positions(expected):  # Padded positions have been set to zero in both.
            are_read = wanted.any(axis=1) | got.any(axis=1)
            wanted, got = wanted[are_read], got[are_read]

        def as_probabilities(rows: Array) -> Array:
            rows = rows.astype(np.float64)
            if expected.dtype.kind != "f":
                above_the_least: Array = (rows - rows.min(axis=1, keepdims=True)) / 255
                return above_the_least
            if rows.shape[1] == 1:  # A binary classifier.
                rows = np.hstack([np.zeros_like(rows) if self.are_logits else 1 - rows, rows])
            return softmax(rows) if self.are_logits else rows

        step = max(1, BLOCK // wanted.shape[1])
        for start in range(0, len(wanted), step):
            yield as_probabilities(wanted[start:][:step]), as_probabilities(got[start:][:step])


def has_positions(scores: Array) -> bool:
    """Whether an item has scores at several positions, such as tokens or pixels."""
    return sum(size > 1 for size in scores.shape[1:]) > 1


def class_rows(scores: Array, axis: int | None = None) -> Array:
    """A row of class scores for each item, or for each position of each item."""
    if axis is None and not has_positions(scores):
        return scores.reshape(len(scores) if scores.ndim > 1 else 1, -1)
    if axis is None:
        axis = _class_axis(scores.shape)
    if not -scores.ndim <= axis < scores.ndim:
        raise InputError(f"The class scores have {scores.ndim} axes. Fix `task.axis`.")
    return np.moveaxis(scores, axis, -1).reshape(-1, scores.shape[axis])


def _class_axis(shape: tuple[int, ...]) -> int:
    """The last axis of a sequence. An image has its channels first, unless its shape says not."""
    if len(shape) < 4:
        return -1
    _, first, second, *_, last = shape
    is_last = first == 1 or first == second != last or 1 < last < min(first, second)
    return -1 if is_last else 1


def _divergences(wanted: Array, got: Array) -> Array:
    """The KL divergence of each row of `got` from that of `wanted`."""
    p, q = (np.maximum(rows, _LEAST_PROBABILITY) for rows in (wanted, got))
    p, q = (rows / rows.sum(axis=1, keepdims=True) for rows in (p, q))
    divergences: Array = (p * np.log(p / q)).sum(axis=1).clip(min=0)
    return divergences
