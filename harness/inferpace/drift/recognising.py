"""Telling what a model's outputs mean, where that is plain from their names, values or shapes."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from inferpace.drift.classification import class_rows
from inferpace.drift.decoders import DECODERS
from inferpace.errors import InputError
from inferpace.suite.checks import DecoderName, Task
from inferpace.tensors import Array, Tensors

_CLASS_NAMES = re.compile("logit|softmax|prob|class", re.IGNORECASE)
_EMBEDDING_NAMES = re.compile("embed|hidden|feature|pool", re.IGNORECASE)
_BOX_NAMES = re.compile("box", re.IGNORECASE)
_PLAIN_DECODERS: tuple[DecoderName, ...] = ("ssd", "boxes", "rows7")
_EMBEDDING_STEP = 16
"""The width of nearly every embedding is a multiple of this, and few numbers of classes are."""


@dataclass(frozen=True)
class Assumption:
    """A task that nobody stated, and the reason for assuming it."""

    task: Task
    subject: str
    reason: str
    is_guess: bool = False
    """It may well be wrong, so the outputs are also judged as if there were no task."""

    @property
    def words(self) -> str:
        """A note that says what was assumed, and how to say otherwise."""
        fix = "to confirm or change that" if self.is_guess else "if that is wrong"
        return f"assumed {self.subject}, as {self.reason}; {fix}, give --task or `task`"


def recognise(outputs: Tensors, classes: int) -> Assumption | None:
    """The task that a sample's outputs suggest. `classes` is their number, if it is known."""
    if found := _detections(outputs):
        return found
    if any(map(_BOX_NAMES.search, outputs)):
        return None
    return _class_scores(outputs, classes) or _embeddings(outputs) or _by_shape(outputs)


def with_defaults(task: Task, outputs: Tensors, classes: int = 0) -> Task:
    """A stated task, with the decoder or output that it leaves unsaid if that is plain."""
    if task.kind == "detection" and not task.decoder:
        if not (decoder := _decoder_for(outputs)):
            raise InputError(
                f"Cannot tell how to read detections from {', '.join(outputs)}. In a suite, give "
                f"the task a `decoder`: {', '.join(DECODERS)} or a function."
            )
        return task.model_copy(update={"decoder": decoder})
    if task.kind in ("classification", "embedding") and not task.output and len(outputs) > 1:
        found = (
            _embeddings(outputs) if task.kind == "embedding" else _class_scores(outputs, classes)
        )
        return task.model_copy(update={"output": found and found.task.output})
    return task


def _decoder_for(outputs: Tensors) -> DecoderName | None:
    for name in _PLAIN_DECODERS:
        with suppress(ValueError, LookupError):
            rows = DECODERS[name](outputs, Task(kind="detection")).rows
            are_numbered = np.array_equal(rows[:, :2], np.rint(rows[:, :2]))
            if are_numbered and (not rows.size or _are_shares(rows[:, 2])):
                return name
    return None


def _detections(outputs: Tensors) -> Assumption | None:
    if not (decoder := _decoder_for(outputs)):
        return None
    task = Task(kind="detection", decoder=decoder)
    # Without any, outputs that are left to the task would not be judged at all.
    if not (DECODERS[decoder](outputs, task).rows[:, 2] >= task.sure_score).any():
        return None
    return Assumption(task, "detections", f"the decoder `{decoder}` reads the outputs")


def _class_scores(outputs: Tensors, classes: int) -> Assumption | None:
    found = []
    for name, array in _vectors(outputs).items():
        axes = [axis for axis in range(1, array.ndim) if array.shape[axis] == classes]
        axis = axes[0] if len(axes) == 1 and array.ndim > 3 else None
        if reason := _why_class_scores(name, class_rows(array, axis), classes):
            task = Task(kind="classification", output=name, axis=axis)
            found.append(Assumption(task, f"class scores in '{name}'", reason))
    return found[0] if len(found) == 1 else None


def _why_class_scores(name: str, rows: Array, classes: int) -> str | None:
    if rows.shape[1] == classes:
        return f"the model has {classes} classes"
    if _are_shares(rows) and "logit" not in name.lower():
        # Independent scores for several labels do not add up to 1.
        return (
            "they add up to 1"
            if np.allclose(rows.sum(axis=1, dtype=np.float64), 1, atol=0.01)
            else None
        )
    return "its name says so" if _CLASS_NAMES.search(name) else None


def _embeddings(outputs: Tensors) -> Assumption | None:
    for name, array in sorted(_vectors(outputs).items(), key=lambda one: one[1].ndim):
        is_named = _EMBEDDING_NAMES.search(name)
        if is_named or np.allclose(np.linalg.norm(array, axis=-1), 1, atol=0.01):
            reason = "its name says so" if is_named else "they have a length of 1"
            task = Task(kind="embedding", output=name)
            return Assumption(task, f"embeddings in '{name}'", reason)
    return None


def _by_shape(outputs: Tensors) -> Assumption | None:
    if len(outputs) != 1 or not (vectors := _vectors(outputs)):
        return None
    ((name, array),) = vectors.items()
    rows = class_rows(array)
    if len(rows) != len(array) or not rows.shape[1] % _EMBEDDING_STEP:
        return None
    task, reason = Task(kind="classification", output=name), f"an item has {rows.shape[1]} values"
    return Assumption(task, f"class scores in '{name}'", reason, is_guess=True)


def _are_shares(scores: Array) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1 + 1e-6)


def _vectors(outputs: Tensors) -> Tensors:
    """The outputs in which each item has several floats."""
    return {
        name: array
        for name, array in outputs.items()
        if array.dtype.kind == "f" and array.ndim > 1 and array.size > len(array) > 0
    }
