"""Matching detections by label and overlap, whatever their order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from inferpace import metrics
from inferpace.drift.answers import Answers
from inferpace.drift.bounds import TaskErrors
from inferpace.drift.decoders import Decoded, Decoder
from inferpace.drift.findings import ErrorFigure
from inferpace.drift.tolerance import Tolerance
from inferpace.errors import InputError
from inferpace.suite.checks import Task
from inferpace.tensors import Array, Tensors

_KIND, _SCORE, _BOX = slice(0, 2), 2, slice(3, 7)


@dataclass
class Detections(TaskErrors):
    """The errors of a detector, gathered over the samples."""

    task: Task
    decoder: Decoder
    slot: int | None = None
    """If set, one item run alone is expected, and the actual batch has that item at this index."""
    score: float = 0.0
    box: float = 0.0
    """1 - IoU of the worst matched pair."""
    matched: int = 0
    missed: int = 0
    extra: int = 0

    @property
    def disagreement(self) -> float:
        """The share of all detections that are missed or extra."""
        wrong = self.missed + self.extra
        return wrong / (wrong + self.matched) if wrong else 0.0

    @property
    def detail(self) -> str:
        return f"{self.missed} missed, {self.extra} extra and {self.matched} matched detections"

    @property
    def answers(self) -> Answers:
        wrong = self.missed + self.extra
        return Answers("detections", wrong + self.matched, wrong)

    def unordered(self, expected: Tensors) -> Iterable[str]:
        return self._of_baseline(expected).unordered

    def add(self, expected: Tensors, actual: Tensors) -> None:
        wanted = self._candidates(self._of_baseline(expected).rows)
        got = self.decoder(actual, self.task).rows
        if np.isnan(got).any():
            raise ValueError("they hold NaN")
        got = self._candidates(got)
        if self.slot is not None:
            got = got[got[:, 0] == self.slot]
            got[:, 0] = 0
        unmatched_wanted, unmatched_got = set(range(len(wanted))), set(range(len(got)))
        for a, b, overlap in _overlapping(wanted, got, self.task.iou):
            if a in unmatched_wanted and b in unmatched_got:
                unmatched_wanted.remove(a)
                unmatched_got.remove(b)
                self.matched += 1
                self.score = max(self.score, float(abs(wanted[a, _SCORE] - got[b, _SCORE])))
                self.box = max(self.box, 1 - overlap)
        # Within the margin of the threshold, a detection may come or go.
        sure = self.task.sure_score
        self.missed += sum(bool(wanted[a, _SCORE] >= sure) for a in unmatched_wanted)
        self.extra += sum(bool(got[b, _SCORE] >= sure) for b in unmatched_got)

    def figures(self, tolerance: Tolerance) -> dict[str, ErrorFigure]:
        disagreement = ErrorFigure.within(self.disagreement, tolerance.disagreement)
        return {
            metrics.DRIFT_DISAGREEMENT.name: disagreement,
            metrics.DRIFT_SCORE.name: ErrorFigure.within(self.score, tolerance.score),
            metrics.DRIFT_BOX.name: ErrorFigure.within(self.box, tolerance.box),
            metrics.DRIFT_MISSED.name: ErrorFigure(self.missed, 0),
            metrics.DRIFT_EXTRA.name: ErrorFigure(self.extra, 0),
        }

    def weakness(self, baseline: Iterable[Tensors]) -> str | None:
        sure = self.task.sure_score
        found = (self._of_baseline(sample).rows[:, _SCORE] >= sure for sample in baseline)
        return None if any(map(np.any, found)) else "has no detections"

    def _of_baseline(self, outputs: Tensors) -> Decoded:
        try:
            return self.decoder(outputs, self.task)
        except (ValueError, LookupError) as error:
            raise InputError(
                f"The decoder does not suit the outputs {', '.join(outputs)}: {error}. "
                "Choose another, or write a function."
            ) from None

    def _candidates(self, rows: Array) -> Array:
        return rows[rows[:, _SCORE] >= self.task.lowest_score].astype(np.float64)


def _overlapping(wanted: Array, got: Array, least: float) -> Iterator[tuple[int, int, float]]:
    """The indices and IoU of pairs of one item and label that overlap enough, closest first."""
    pairs = []
    for a, row in enumerate(wanted):
        (alike,) = np.nonzero((got[:, _KIND] == row[_KIND]).all(axis=1))
        overlaps = _iou(row[_BOX], got[alike, _BOX])
        for b, overlap in zip(alike[overlaps >= least], overlaps[overlaps >= least], strict=True):
            distance = 1 - overlap + abs(row[_SCORE] - got[b, _SCORE])
            pairs.append((distance, a, int(b), float(overlap)))
    return ((a, b, overlap) for _, a, b, overlap in sorted(pairs))


def _iou(box: Array, others: Array) -> Array:
    # Slightly grown, so that a box clipped to a line or a point still matches itself.
    slack = 1e-4 * np.abs(box[2:] - box[:2]).max() + 1e-7 * np.abs(box).max() + 1e-12

    def ends(boxes: Array) -> tuple[Array, Array]:
        corners = np.sort(boxes.reshape(-1, 2, 2), axis=1)
        return corners[:, 0] - slack, corners[:, 1] + slack

    (low, high), (lows, highs) = ends(box), ends(others)
    shared = (np.minimum(high, highs) - np.maximum(low, lows)).clip(0).prod(axis=1)
    overlaps: Array = shared / ((high - low).prod(axis=1) + (highs - lows).prod(axis=1) - shared)
    return overlaps
