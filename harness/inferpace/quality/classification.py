"""Top-1 and top-k accuracy."""

from collections.abc import Iterable, Mapping

import numpy as np

from inferpace.drift.baseline import Baseline
from inferpace.errors import InputError
from inferpace.inputs.dataset import Dataset
from inferpace.quality.classes import by_folder_order, class_numbers
from inferpace.quality.scores import Scorer, Scores
from inferpace.tensors import Array, Tensors, read_series

_NO_ANSWER = -1


class Accuracy(Scorer):
    """The share of the items whose best class is their label."""

    measure = "accuracy"

    def __init__(
        self, dataset: Dataset, output: str, baseline: Baseline, top: int, names: Mapping[int, str]
    ) -> None:
        """The output holds scores or the classes themselves, as the baseline shows."""
        example = next(read_series(baseline.outputs))[output]
        self._output, self._size = output, example.size
        self._width, left_over = divmod(example.size, dataset.batch)
        if left_over or self._width not in (1, *example.shape):
            raise InputError(
                f"A label is for a whole item, but '{output}' has the shape {list(example.shape)}. "
                "In a suite, name another `task.output`, or score each item with `task.score`."
            )
        self.top = top if self._width > top > 1 else None
        self._has_scores = self._width > 1 or example.dtype.kind == "f"
        self._halfway = 0.5 if baseline.manifest.outputs[output].is_share else 0
        count = max(2, self._width) if self._has_scores else None
        if folders := {} if names else by_folder_order(dataset.listing, count):
            self.notes = ("assumed that the classes are in the order of their folders' names",)
        self._labels = class_numbers(dataset.listing, names or folders, count)
        self.chance = 1 / (count or max(2, len(np.unique(self._labels))))

    def score(self, stacks: Iterable[Tensors]) -> Scores:
        labels, done, among_top = self._labels, 0, 0
        answers = np.empty(len(labels), np.int64)
        for stack in stacks:
            if self._output not in stack or stack[self._output][0].size != self._size:
                raise InputError(f"It has no output '{self._output}' of the size that was pinned.")
            rows = stack[self._output].reshape(-1, self._width)[: len(labels) - done]
            answers[done : done + len(rows)] = self._answers(rows)
            if self.top:
                best = np.argsort(-rows.astype(np.float64), kind="stable")[:, : self.top]
                best[np.isnan(rows).any(axis=1)] = _NO_ANSWER
                among_top += int((best == labels[done : done + len(rows), np.newaxis]).sum())
            done += len(rows)
        are_right = answers == labels
        top_k = among_top / len(labels) if self.top else None
        return Scores(float(are_right.mean()), are_right, answers, top_k)

    def _answers(self, rows: Array) -> Array:
        if not self._has_scores:
            return rows[:, 0]
        best = rows.argmax(axis=1) if self._width > 1 else rows[:, 0] > self._halfway
        return np.where(np.isnan(rows).any(axis=1), _NO_ANSWER, best)
