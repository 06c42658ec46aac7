"""The dataflow of an ONNX model."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, numpy_helper, shape_inference

from inferpace.models.dataflow import Dataflow, DeclaredShape, Operation, Stored

LARGEST_SHAPE = 64
"""Shape inference reads the values of tensors as small as shapes are, and of no others."""

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def dataflow_of(model: onnx.ModelProto, folder: Path) -> Dataflow:
    """The dataflow of a model whose functions are inlined. `folder` has its weight files."""

    @cache
    def shapes() -> dict[str, DeclaredShape | None]:
        inferred = with_inferred_types(model)
        every = (port for g in graphs_in(inferred) for port in (*g.input, *g.value_info, *g.output))
        return {port.name: port_shape(port) for port in every}

    stored = {
        name: Stored(
            _type_name(tensor.data_type),
            tuple(tensor.dims),
            partial(numpy_helper.to_array, tensor, str(folder)),
        )
        for graph in graphs_in(model.graph)
        for name, tensor in stored_tensors(graph.initializer, graph.node)
    }
    return Dataflow(_operations(model.graph), stored, lambda name: shapes().get(name))


def with_inferred_types(model: onnx.ModelProto) -> onnx.GraphProto:
    """The model's graph without its large weights, and with what shape inference can add."""
    graph = model.graph
    light = helper.make_graph(
        graph.node, "light", graph.input, graph.output, [], None, graph.value_info
    )
    listed = {port.name for port in graph.input}
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= LARGEST_SHAPE:
            light.initializer.append(tensor)
        elif tensor.name not in listed:
            light.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    skeleton = onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=light,
    )
    try:
        return shape_inference.infer_shapes(skeleton).graph
    except (shape_inference.InferenceError, ValueError):
        return light  # Whether the model is sound is for the runtimes to say.


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the nodes of its functions in place of their calls, under names of their own.

    A function that cannot be inlined is left for the runtimes to run or to refuse.
    """
    try:
        return inliner.inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, RuntimeError, ValueError):
        return model


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its nodes at any depth."""
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from graphs_in(body)


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The subgraphs of an If, a Loop or a Scan."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def stored_tensors(
    initializers: Iterable[TensorProto], nodes: Iterable[onnx.NodeProto]
) -> Iterator[tuple[str, TensorProto]]:
    """The initializers and the tensors of Constant nodes, each with the name of its value."""
    yield from ((tensor.name, tensor) for tensor in initializers)
    for node in nodes:
        if node.op_type == "Constant":
            yield from ((node.output[0], a.t) for a in node.attribute if a.HasField("t"))


def port_shape(port: onnx.ValueInfoProto) -> DeclaredShape | None:
    """The declared shape of an input or output, in the form of `TensorSpec.shape`."""
    if not port.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in port.type.tensor_type.shape.dim
    )


def _operations(graph: onnx.GraphProto, *, is_nested: bool = False) -> Iterator[Operation]:
    for node in graph.node:
        for body in bodies(node):
            yield from _operations(body, is_nested=True)
            # A Loop's body has the condition as one more output, before the others.
            for inner, outer in zip(reversed(body.output), reversed(node.output), strict=False):
                yield Operation("Identity", (inner.name,), (outer,), is_nested=True)
        numbers = {a.name: a.i for a in node.attribute if a.type == onnx.AttributeProto.INT}
        makes_floats = node.op_type == "Cast" and numbers.get("to") in _FLOATS
        inputs, outputs = tuple(node.input), tuple(node.output)
        yield Operation(node.op_type, inputs, outputs, numbers, makes_floats, is_nested)


def _type_name(element: int) -> str:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element)).name
    except KeyError:
        return "unknown"
