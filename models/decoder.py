"""A tiny language model with seeded weights and a KV cache, in the layout of optimum's exports."""

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

_HEADS = 4


class _Graph:
    """The nodes and weights so far. Each method returns the name of the value that it adds."""

    def __init__(self, seed: int) -> None:
        self.nodes: list[Any] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.RandomState(seed)

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: type = np.int64) -> str:
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def table(self, rows: int, columns: int, size: float = 1) -> str:
        return self.constant(size * self._random.standard_normal((rows, columns)), np.float32)

    def linear(self, x: str, rows: int, columns: int, gain: float = 1, output: str = "") -> str:
        return self.op("MatMul", x, self.table(rows, columns, gain / rows**0.5), output=output)

    def normalised(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.constant(np.ones(width), np.float32))


def build(
    layers: int = 2, width: int = 64, vocabulary: int = 256, context: int = 1024, seed: int = 0
) -> ModelProto:
    """Each layer is attention and a feed-forward block, after learned positions."""
    graph = _Graph(seed)
    tokens = graph.op("Gather", graph.table(vocabulary, width), "input_ids")
    x = graph.op("Add", tokens, graph.op("Gather", graph.table(context, width), "position_ids"))
    mask = _causal_mask(graph)
    for layer in range(layers):
        x = graph.op("Add", x, _attention(graph, graph.normalised(x, width), mask, layer, width))
        hidden = graph.op("Relu", graph.linear(graph.normalised(x, width), width, 4 * width))
        x = graph.op("Add", x, graph.linear(hidden, 4 * width, width))
    graph.linear(graph.normalised(x, width), width, vocabulary, gain=3, output="logits")

    def cache(prefix: str, length: str) -> list[Any]:
        shape: list[int | str] = ["batch_size", _HEADS, length, width // _HEADS]
        names = (f"{prefix}.{n}.{half}" for n in range(layers) for half in ("key", "value"))
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]

    new, total = "sequence_length", "past_sequence_length + sequence_length"
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", length])
        for name, length in (("input_ids", new), ("attention_mask", total), ("position_ids", new))
    ]
    inputs += cache("past_key_values", "past_sequence_length")
    shape: list[int | str] = ["batch_size", new, vocabulary]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, shape)]
    outputs += cache("present", total)
    whole = helper.make_graph(graph.nodes, "decoder", inputs, outputs, graph.weights)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _causal_mask(graph: _Graph) -> str:
    """What to add to the scores of attention, so that no token sees a later one."""
    first, second, third = (graph.constant([axis]) for axis in range(3))
    counts = graph.op("Cast", "attention_mask", to=TensorProto.FLOAT)
    keys = graph.op("CumSum", counts, graph.constant(1))
    total, new = (
        graph.op("Slice", graph.op("Shape", name), second, third, first)
        for name in ("attention_mask", "input_ids")
    )
    queries = graph.op("Slice", keys, graph.op("Sub", total, new), total, second)
    ahead = graph.op(
        "Sub",
        graph.op("Unsqueeze", keys, graph.constant([1, 2])),
        graph.op("Unsqueeze", queries, graph.constant([1, 3])),
    )
    return graph.op("Mul", graph.op("Relu", ahead), graph.constant(-100, np.float32))


def _attention(graph: _Graph, x: str, mask: str, layer: int, width: int) -> str:
    def by_head(gain: float = 1) -> str:
        shape = graph.constant([0, 0, _HEADS, width // _HEADS])
        split = graph.op("Reshape", graph.linear(x, width, width, gain), shape)
        return graph.op("Transpose", split, perm=[0, 2, 1, 3])

    keys, values = (
        graph.op("Concat", f"past_key_values.{name}", by_head(), axis=2, output=f"present.{name}")
        for name in (f"{layer}.key", f"{layer}.value")
    )
    queries = by_head(gain=(_HEADS / width) ** 0.5)
    scores = graph.op("MatMul", queries, graph.op("Transpose", keys, perm=[0, 1, 3, 2]))
    mixed = graph.op("MatMul", graph.op("Softmax", graph.op("Add", scores, mask), axis=-1), values)
    joined = graph.op("Transpose", mixed, perm=[0, 2, 1, 3])
    return graph.linear(graph.op("Reshape", joined, graph.constant([0, 0, width])), width, width)
