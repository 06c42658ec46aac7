"""Decoding a detector's outputs into rows of item, label, score and two corners of a box."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from inferpace.models.functions import Script
from inferpace.suite.checks import Task
from inferpace.tensors import Array, Tensors


@dataclass(frozen=True)
class Decoded:
    """The detections in one sample's outputs, one to a row."""

    rows: Array
    unordered: tuple[str, ...] = ()
    """The outputs whose length or order depends on the data."""


Decoder = Callable[[Tensors, Task], Decoded]
"""Raises ValueError or LookupError for outputs that are not of its kind."""


def rows7(outputs: Tensors, task: Task) -> Decoded:
    """The detections in an output that has rows of 7 values already, as DetectionOutput's does."""
    name = task.output or _only(outputs, "rows of 7 values", lambda _, a: a.shape[-1:] == (7,))
    rows = outputs[name].reshape(-1, 7)
    ends = np.flatnonzero(rows[:, 0] == -1)  # What follows the end mark is left-over memory.
    return Decoded(rows[: ends[0]] if ends.size else rows, (name,))


def ssd(outputs: Tensors, task: Task) -> Decoded:
    """The detections in the four outputs of a TensorFlow SSD: boxes, classes, scores and count."""
    names = tuple(_named(outputs, word) for word in ("boxes", "classes", "scores", "num"))
    boxes, labels, scores, counts = (outputs[name] for name in names)
    item, place = np.nonzero(np.arange(scores.shape[1]) < counts.reshape(-1, 1))
    corners = boxes[item, place][:, [1, 0, 3, 2]]
    rows = np.column_stack([item, labels[item, place], scores[item, place], corners])
    return Decoded(rows, names)


def boxes(outputs: Tensors, task: Task) -> Decoded:
    """The detections in three outputs, as torchvision gives them: boxes, labels and scores."""
    names = tuple(_named(outputs, word) for word in ("box", "label", "score"))
    corners, labels, scores = (outputs[name] for name in names)
    if not corners.shape == (*labels.shape, 4) == (*scores.shape, 4):
        raise ValueError("it needs one label and one score for each box of 4 values")
    item = np.indices(np.atleast_2d(scores).shape)[0]
    columns = [item.ravel(), labels.ravel(), scores.ravel(), corners.reshape(-1, 4)]
    return Decoded(np.column_stack(columns), names)


def yolov3(outputs: Tensors, task: Task) -> Decoded:
    """The detections in YOLOv3's outputs: boxes, scores, and the indices that NMS kept."""
    picks = _only(outputs, "triples of indices", lambda _, a: a.shape[-1:] == (3,))
    boxes = _only(outputs, "boxes of 4 values", lambda _, a: a.shape[-1:] == (4,))
    scores = _only(outputs, "scores", lambda name, _: name not in (picks, boxes))
    triples = outputs[picks].reshape(-1, 3).astype(np.int64)
    item, label, box = triples[triples[:, 0] >= 0].T
    corners = outputs[boxes][item, box][:, [1, 0, 3, 2]]
    rows = np.column_stack([item, label, outputs[scores][item, label, box], corners])
    return Decoded(rows, (picks,))


def yolov2(outputs: Tensors, task: Task) -> Decoded:
    """The detections in YOLOv2's grid: every class of every box before NMS, in grid cells."""
    grid = outputs[task.output or _only(outputs, "a grid", lambda _, a: a.ndim == 4)]
    anchors = np.array(task.anchors)
    batch, _, height, width = grid.shape
    cells = grid.astype(np.float64).reshape(batch, len(anchors), -1, height, width)
    cells = cells.transpose(0, 3, 4, 1, 2)
    scores = _sigmoid(cells[..., 4:5]) * softmax(cells[..., 5:])
    item, row, column, anchor, label = np.nonzero(scores >= task.lowest_score)
    found = cells[item, row, column, anchor]
    centre = np.column_stack([column, row]) + _sigmoid(found[:, :2])
    half = anchors[anchor] * np.exp(found[:, 2:4].clip(max=50)) / 2
    score = scores[item, row, column, anchor, label]
    return Decoded(np.column_stack([item, label, score, centre - half, centre + half]))


DECODERS: dict[str, Decoder] = {d.__name__: d for d in (rows7, ssd, boxes, yolov3, yolov2)}


@contextmanager
def decoder_of(task: Task, script: Script | None) -> Iterator[Decoder]:
    """The task's decoder: the user's function, which is loaded for the block, or a built-in one."""
    if script:
        with script.loaded() as function:
            yield _from_function(function)
    else:
        yield DECODERS[str(task.decoder)]


def _from_function(function: Callable[[Tensors], object]) -> Decoder:
    """A decoder that calls the user's function and checks the rows that it returns."""

    def decode(outputs: Tensors, task: Task) -> Decoded:
        rows = np.array(function(outputs), np.float64)
        rows = rows if rows.size else np.empty((0, 7))
        if rows.ndim != 2 or rows.shape[1] not in (6, 7):
            raise ValueError("it must return rows of [item,] label, score, x1, y1, x2, y2")
        return Decoded(np.pad(rows, [(0, 0), (7 - rows.shape[1], 0)]), tuple(task.unordered))

    return decode


def softmax(logits: Array) -> Array:
    """Probabilities along the last axis."""
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    shares: Array = powers / powers.sum(-1, keepdims=True)
    return shares


def _sigmoid(x: Array) -> Array:
    y: Array = (1 + np.tanh(x / 2)) / 2
    return y


def _named(outputs: Tensors, word: str) -> str:
    return _only(outputs, f"'{word}' in its name", lambda name, _: word in name.lower())


def _only(outputs: Tensors, what: str, test: Callable[[str, Array], bool]) -> str:
    names = [name for name, array in outputs.items() if test(name, array)]
    if len(names) != 1:
        raise ValueError(f"it needs one output with {what}, and there are {len(names)}")
    return names[0]
