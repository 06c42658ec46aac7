"""The implementations that can confirm or contradict ONNX Runtime on one node."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from inferpace.audit.formulas import EXACT, operators_for
from inferpace.audit.stepping import Step, Stepper
from inferpace.backends.sequences import as_tensors
from inferpace.errors import CellFailure
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.tensors import Tensors

_MOST_VALUES = 2**24
"""`onnx.reference` needs many copies of a node's inputs, so it gets no larger ones."""
_SECONDS_FOR_A_NODE = 5
_TELLING_TYPES_APART = ("Cast", "BitCast", "Loop", "If", "Scan", "Sequence", "Dequantize")


@dataclass(frozen=True)
class Witness:
    """One implementation."""

    name: str
    compute: Callable[[Step, Tensors, Tensors], Tensors | None]
    """A step's results, given its inputs and ONNX Runtime's results. None if it cannot run it."""


class _OutOfTime(BaseException):
    """Not an Exception, which `onnx.reference` would take for one of its own."""


def onnx_reference(stepper: Stepper) -> Witness:
    """ONNX's own implementation in NumPy, with our formulas where it needs them."""
    opsets = stepper.network.model.opset_import
    opset = next((one.version for one in opsets if one.domain in ("", "ai.onnx")), 1)

    def compute(step: Step, feed: Tensors, ours: Tensors) -> Tensors | None:
        if any(array.size > _MOST_VALUES for array in (*feed.values(), *ours.values())):
            return None
        try:
            with _quietly(), _time_limit(_SECONDS_FOR_A_NODE):
                feed = feed | {name: stepper.network.value_of_stored(name) for name in step.weights}
                if not any(node.op.startswith(_TELLING_TYPES_APART) for node in step.nodes):
                    feed = _in_fp32(feed)
                model = stepper.model_of(step, feed)
                results = ReferenceEvaluator(model, new_ops=operators_for(opset)).run(None, feed)
                found = as_tensors(dict(zip(step.writes, results, strict=True)))
                return {name: np.asarray(found[name], ours[name].dtype) for name in found}
        except (Exception, _OutOfTime):  # noqa: BLE001 - it raises all kinds for what it lacks
            return None

    return Witness(f"onnx.reference {onnx.__version__}", compute)


def runtime(stepper: Stepper, runner: SubgraphRunner) -> Witness:
    """Another runtime, in a worker that starts only if it is asked."""

    def compute(step: Step, feed: Tensors, ours: Tensors) -> Tensors | None:
        if not stepper.network.opaque.isdisjoint(step.writes):
            return None
        subgraph = stepper.network.subgraph(step.nodes, feed | ours, step.writes)
        try:
            found = runner.run(subgraph.model, subgraph.feed)
        except CellFailure:
            return None
        with _quietly():
            return {name: np.asarray(found[name], ours[name].dtype) for name in found}

    return Witness(runner.runner.backend, compute)


def is_exact(step: Step) -> bool:
    """Whether `onnx_reference` computes the step by an exact formula."""
    return (step.nodes[-1].proto.domain, step.op) in EXACT


def is_shaky(step: Step) -> bool:
    """Whether `onnx_reference` is known to err on such a step, so that only its consent counts."""
    node = step.nodes[-1].proto
    words = {attribute.name: attribute.s for attribute in node.attribute}
    if step.op in ("LSTM", "GRU", "RNN"):  # It ignores lengths and these attributes.
        return any(node.input[4:5]) or bool(words.keys() & {"clip", "activations", "input_forget"})
    if step.op == "Resize":  # Between two pixels it may round the other way.
        return words.get("mode", b"nearest") == b"nearest"
    if step.op == "RoiAlign":  # It takes the default of opset 16 for that of opset 10 too.
        return "coordinate_transformation_mode" not in words
    return step.op == "MaxPool" and words.get("auto_pad") == b"SAME_LOWER"


def _in_fp32(feed: Tensors) -> Tensors:
    """NumPy is slow in float16 and rounds at every step, where the runtimes round only once."""
    return {n: a.astype(np.float32) if a.dtype == np.float16 else a for n, a in feed.items()}


@contextmanager
def _quietly() -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Some operators loop over every element in Python. A timer works in the main thread only."""
    deadline, profiler = perf_counter() + seconds, sys.getprofile()

    def check(*_: object) -> None:
        if perf_counter() > deadline:
            raise _OutOfTime

    sys.setprofile(check if profiler is None else profiler)
    try:
        yield
    finally:
        sys.setprofile(profiler)
