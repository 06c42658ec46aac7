"""Running an ONNX model one node at a time, so that each node can be run by someone else."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import onnx
import onnxruntime as ort
from onnx import helper

from inferpace.backends.sequences import as_tensors
from inferpace.models.onnx_network import Network, Node
from inferpace.tensors import Tensors

_MOST_WEIGHTS_KEPT = 2**28
"""Beyond so many weights, a node's session is let go as soon as it has run."""


@dataclass(frozen=True, eq=False)
class Step:
    """A node, after any that make those of its inputs which no array can hold."""

    nodes: tuple[Node, ...]
    reads: tuple[str, ...]
    weights: tuple[str, ...]
    writes: tuple[str, ...]

    @property
    def op(self) -> str:
        """The type of its node, such as `Conv`."""
        return self.nodes[-1].op

    def kind(self, feed: Tensors) -> Hashable:
        """A key that is equal for nodes that a runtime is likely to get right or wrong alike."""
        node = self.nodes[-1].proto
        words = [(one.name, one.s, one.i) for one in node.attribute if one.name not in ("K", "N")]
        return node.domain, node.op_type, tuple(words), tuple(a.dtype.str for a in feed.values())


class Stepper:
    """The steps of a model, and ONNX Runtime's result for each."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.steps = [step for node in network.nodes if (step := _step_of(node, network)).writes]
        self._last_reader = {value: step for step in self.steps for value in step.reads}
        self._sessions: dict[Step, Any] = {}
        self._keeps_sessions = sum(map(self.weight_count, self.steps)) <= _MOST_WEIGHTS_KEPT

    def run(self, feed: Tensors, compute: Callable[[Step, Tensors], Tensors]) -> Tensors:
        """The outputs that the model's nodes make, if `compute` gives each step's results."""
        values = dict(feed)
        for step in self.steps:
            values |= compute(step, {name: values[name] for name in step.reads})
            for name in step.reads:
                if self._last_reader[name] is step and name not in self.network.outputs:
                    del values[name]
        return values

    def in_runtime(self, step: Step, feed: Tensors) -> Tensors:
        """A step's results in ONNX Runtime, with optimisation off."""
        if step not in self._sessions:
            if not self._keeps_sessions:
                self._sessions.clear()
            options = ort.SessionOptions()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.intra_op_num_threads, options.log_severity_level = 1, 4
            options.enable_cpu_mem_arena = False
            model = self.model_of(step, feed).SerializeToString()
            self._sessions[step] = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        results = self._sessions[step].run(step.writes, feed)
        return as_tensors(dict(zip(step.writes, results, strict=True)))

    def model_of(self, step: Step, feed: Tensors) -> onnx.ModelProto:
        """A step as a model that takes arrays of these types, of any shape."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in step.writes]
        return self.network.model_of(step.nodes, inputs, outputs)

    def weight_count(self, step: Step) -> int:
        """How many stored values a step reads."""
        return sum(map(self.network.size_of_stored, step.weights))


def _step_of(node: Node, network: Network) -> Step:
    nodes, pending = {node: None}, [node]
    while pending:
        for value in pending.pop().reads:
            maker = network.writer_of(value) if value in network.opaque else None
            if maker and maker not in nodes and value not in network.stored:
                nodes[maker] = None
                pending.append(maker)
    written = {value for member in nodes for value in member.writes}
    read = dict.fromkeys(v for member in nodes for v in member.reads if v not in written)
    return Step(
        nodes=tuple(network.in_order(nodes)),
        reads=tuple(value for value in read if value not in network.stored),
        weights=tuple(value for value in read if value in network.stored),
        writes=tuple(
            value
            for value in node.writes
            if value in network.outputs or (network.readers[value] and value not in network.opaque)
        ),
    )
