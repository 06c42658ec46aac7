"""Reading and rewriting ONNX files."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from inferpace.cells import Precision
from inferpace.errors import InputError, unsupported
from inferpace.models.graph import Graph, Rewrite, TensorSpec
from inferpace.models.onnx_randomness import random_operators
from inferpace.models.onnx_weights import copy_weight_files, rewrite_in_file, weight_files
from inferpace.tensors import Array

_QUANTISING = ("Quantize", "Dequantize", "DynamicQuantize", "QLinear", "QGemm", "MatMulNBits")
_PRODUCTS = {"Conv", "ConvTranspose", "FusedConv", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN"}
KEEPING_VALUES = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Cast"}
_SUMS = ("ReduceSum", "ReduceMean", "ReduceL", "GlobalAveragePool", "GlobalLpPool")
_LOSSES = ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
_SCALING = {"Add", "Sub", "Mul", "Div", "Neg", "Sqrt", "Log"}
_SIZING = {"Resize": 1, "Upsample": 1, "Range": 0}
"""By operator, the first of the inputs whose values decide the size of its result."""
PORT_TYPES = {
    getattr(TensorProto, name)
    for name in {"FLOAT", "DOUBLE", "FLOAT16", "BOOL"}
    | {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
}
_LARGEST_SINGLE_FILE = 2**30


def inspect(path: Path, provide: Callable[[Iterable[Path]], None] = lambda _: None) -> Graph:
    """The graph of an ONNX file. `provide` is told the weight files before they are looked for."""
    model = parse(path)
    stored = _stored_tensors(model)
    outputs = model.graph.output
    types = {
        port.name: helper.tensor_dtype_to_np_dtype(_element_type(port)).name
        for port in outputs
        if port.type.WhichOneof("value")
    }
    precision = _precision(model, [tensor for _, tensor in stored])
    return Graph(
        files=(path, *weight_files(path, tensors(model), provide)),
        inputs=_inputs(model.graph, dict(stored)),
        outputs={port.name: port_rank(port) for port in outputs},
        output_types=types,
        precision=precision,
        arithmetic=precision,
        declared={p.name: shape for p in outputs if (shape := port_shape(p)) is not None},
        random_operators=random_operators(model),
        sums=frozenset(_sums(model.graph) & {port.name for port in outputs}),
    )


def save(model: onnx.ModelProto, folder: Path) -> Path:
    """Write the model into the folder, with a weight file if it is large, and return its path."""
    path = folder / "model.onnx"
    size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
    onnx.save(model, path, save_as_external_data=size > _LARGEST_SINGLE_FILE, location="model.data")
    return path


def rewrite_weights(path: Path, rewrite: Rewrite, folder: Path) -> Path:
    """A copy of the model with other weights in its convolutions and matrix products."""
    model = parse(path)
    copy_weight_files(path, tensors(model), folder)
    stored = _stored_tensors(model)
    scales = _pixel_scales(model.graph, _inputs(model.graph, dict(stored)).values())
    rewrites: dict[str, Rewrite] = dict.fromkeys(scales, partial(_as_fraction, rewrite))
    rewrites |= dict.fromkeys(_weights(model), rewrite)
    for name, tensor in stored:
        if name in rewrites and tensor.data_type in (TensorProto.FLOAT, TensorProto.DOUBLE):
            if external_data_helper.uses_external_data(tensor):
                rewrite_in_file(tensor, rewrites[name], folder)
            else:
                values = np.asarray(rewrites[name](numpy_helper.to_array(tensor)))
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return save(model, folder)


def _weights(model: onnx.ModelProto) -> set[str]:
    """The names of the tensors that go into products, or into functions, which may hold some."""
    nodes = list(_nodes(model))
    products = _PRODUCTS | {function.name for function in model.functions}
    weights = {name for node in nodes if node.op_type in products for name in node.input}
    for node in reversed(nodes):
        if node.op_type in KEEPING_VALUES and node.output[0] in weights:
            weights.add(node.input[0])
    return weights


def _as_fraction(rewrite: Rewrite, scale: Array) -> Array:
    """A scale perturbed as a fraction would be: one such as 255 is whole, yet no index."""
    return np.asarray(scale * (rewrite(np.full_like(scale, 0.5)) * 2))


def _pixel_scales(graph: onnx.GraphProto, inputs: Iterable[TensorSpec]) -> set[str]:
    """What 8-bit inputs are multiplied or divided by, to be perturbed in those inputs' place."""
    pixels = {port.name for port in inputs if port.is_bytes}
    scales: set[str] = set()
    for node in graph.node:
        if pixels.intersection(node.input):
            if node.op_type in ("Mul", "Div"):
                scales.update(node.input)
            elif node.op_type in {*KEEPING_VALUES, "Add", "Sub"}:
                pixels.add(node.output[0])
    return scales


def parse(path: Path) -> onnx.ModelProto:
    """The model in an ONNX file, without loading the weights in other files."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise InputError(
            f"{path} is truncated, or is no ONNX model. Download or export it again; "
            "for OpenVINO IR, name the .xml file, and for another format install its plug-in."
        )
    return model


def tensors(model: onnx.ModelProto) -> list[TensorProto]:
    """Every tensor that the model holds or points to."""
    attributes = (attribute for node in _nodes(model) for attribute in node.attribute)
    initial = [tensor for graph in _graphs(model) for tensor in graph.initializer]
    return initial + [attribute.t for attribute in attributes if attribute.HasField("t")]


def _subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("g"):
            yield attribute.g
            yield from _subgraphs(attribute.g.node)


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    in_functions = (node for function in model.functions for node in function.node)
    return [model.graph, *_subgraphs(model.graph.node), *_subgraphs(in_functions)]


def _nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from (node for graph in _graphs(model) for node in graph.node)
    yield from (node for function in model.functions for node in function.node)


def _stored_tensors(model: onnx.ModelProto) -> list[tuple[str, TensorProto]]:
    initial = [(tensor.name, tensor) for graph in _graphs(model) for tensor in graph.initializer]
    return initial + [
        (node.output[0], attribute.t)
        for node in _nodes(model)
        for attribute in node.attribute
        if node.op_type == "Constant" and attribute.HasField("t")
    ]


def _inputs(graph: onnx.GraphProto, stored: dict[str, TensorProto]) -> dict[str, TensorSpec]:
    origin: dict[str, str] = {}
    rows: dict[str, int] = {}
    sizing: set[str] = set()
    for node in graph.node:
        if node.op_type in KEEPING_VALUES:
            origin[node.output[0]] = origin.get(node.input[0], node.input[0])
        elif node.op_type == "Gather" and node.input[0] in stored:
            axis = next((attribute.i for attribute in node.attribute), 0)
            size = stored[node.input[0]].dims[axis]
            name = origin.get(node.input[1], node.input[1])
            rows[name] = min(size, rows.get(name, size))
        elif node.op_type in _SIZING:
            sizing.update(origin.get(name, name) for name in node.input[_SIZING[node.op_type] :])
    return {
        port.name: TensorSpec(
            port.name,
            helper.tensor_dtype_to_np_dtype(_element_type(port)),
            port_shape(port),
            rows.get(port.name),
            port.name in sizing,
        )
        for port in graph.input
        if port.name not in stored  # Old exporters list the weights among the inputs.
    }


def _sums(graph: onnx.GraphProto) -> set[str]:
    sums: set[str] = set()
    for node in graph.node:
        passes_on = node.op_type in _SCALING or node.op_type in KEEPING_VALUES
        is_sum = node.op_type.startswith(_SUMS + _LOSSES)
        if is_sum or (passes_on and sums.intersection(node.input)):
            sums.update(node.output[:1])
    return sums


def _element_type(port: onnx.ValueInfoProto) -> int:
    kind = (port.type.WhichOneof("value") or "tensor").removesuffix("_type")
    element = port.type.tensor_type.elem_type
    if element not in PORT_TYPES:
        name = TensorProto.DataType.Name(element) if kind == "tensor" else kind
        raise unsupported(f"inferpace cannot handle '{port.name}' of type {name.lower()}")
    return element


def port_shape(port: onnx.ValueInfoProto) -> tuple[int | str, ...] | None:
    """The declared shape of an input or output, in the form of `TensorSpec.shape`."""
    if not port.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in port.type.tensor_type.shape.dim
    )


def port_rank(port: onnx.ValueInfoProto) -> int | None:
    """The declared rank of an input or output, if it has one."""
    shape = port_shape(port)
    return None if shape is None else len(shape)


def _precision(model: onnx.ModelProto, stored: list[TensorProto]) -> Precision:
    # ConvInteger and MatMulInteger alone are exact. It is the conversion that loses digits.
    if any(node.op_type.startswith(_QUANTISING) for node in _nodes(model)):
        return Precision.INT8
    types = {tensor.data_type for tensor in stored}
    types |= {port.type.tensor_type.elem_type for port in (*model.graph.input, *model.graph.output)}
    casts = (node for node in _nodes(model) if node.op_type == "Cast")
    types |= {attr.i for node in casts for attr in node.attribute if attr.name == "to"}
    if TensorProto.BFLOAT16 in types:
        return Precision.BF16
    return Precision.F16 if TensorProto.FLOAT16 in types else Precision.F32
