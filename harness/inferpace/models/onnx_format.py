"""Reading and rewriting ONNX files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from inferpace.cells import Precision
from inferpace.errors import InputError, unsupported
from inferpace.files import require_content
from inferpace.models.graph import Graph, Port, Rewrite

_QUANTISING = ("Quantize", "Dequantize", "DynamicQuantize", "QLinear", "QGemm", "MatMulNBits")
_PRODUCTS = {"Conv", "ConvTranspose", "FusedConv", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN"}
_KEEPING_VALUES = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Cast"}
_PORT_TYPES = {
    getattr(TensorProto, name)
    for name in {"FLOAT", "DOUBLE", "FLOAT16", "BOOL"}
    | {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
}
_LARGEST_SINGLE_FILE = 2**30


def inspect(path: Path) -> Graph:
    model = _parse(path)
    stored = _stored_tensors(model.graph)
    for port in model.graph.output:
        _element_type(port)
    precision = _precision(model.graph, [tensor for _, tensor in stored])
    return Graph(
        files=(path, *_weight_files(path, (tensor for _, tensor in stored))),
        inputs=_inputs(model.graph, dict(stored)),
        outputs={port.name: _rank(port) for port in model.graph.output},
        precision=precision,
        arithmetic=precision,
    )


def save(model: onnx.ModelProto, folder: Path) -> Path:
    path = folder / "model.onnx"
    size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
    onnx.save(model, path, save_as_external_data=size > _LARGEST_SINGLE_FILE, location="model.data")
    return path


def rewrite_weights(path: Path, rewrite: Rewrite, folder: Path) -> Path:
    """A copy of the model with other weights in its convolutions and matrix products."""
    model = onnx.load(path, format="protobuf")
    nodes = list(_nodes(model.graph))
    weights = {name for node in nodes if node.op_type in _PRODUCTS for name in node.input}
    for node in reversed(nodes):
        if node.op_type in _KEEPING_VALUES and node.output[0] in weights:
            weights.add(node.input[0])
    scales = _pixel_scales(model.graph)
    for name, tensor in _stored_tensors(model.graph):
        if name in weights or name in scales:
            values = numpy_helper.to_array(tensor)
            if name in weights:
                values = rewrite(values)
            elif values.dtype.kind == "f":
                # A scale such as 255 is whole, yet no index: move it as a fraction would be moved.
                values = values * (rewrite(np.full_like(values, 0.5)) * 2)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))
    return save(model, folder)


def _pixel_scales(graph: onnx.GraphProto) -> set[str]:
    """What 8-bit inputs are multiplied or divided by. They stand in for inputs that cannot move."""
    bytewise = (TensorProto.UINT8, TensorProto.INT8)
    pixels = {port.name for port in graph.input if port.type.tensor_type.elem_type in bytewise}
    pixels -= {name for name in pixels if "mask" in name.lower()}
    scales: set[str] = set()
    for node in graph.node:
        if pixels.intersection(node.input):
            if node.op_type in ("Mul", "Div"):
                scales.update(node.input)
            elif node.op_type in {*_KEEPING_VALUES, "Add", "Sub"}:
                pixels.add(node.output[0])
    return scales


def _parse(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise InputError(
            f"{path} is truncated, or is no ONNX model. Download or export it again; "
            "for OpenVINO IR, name the .xml file."
        )
    return model


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for part in _graphs(graph) for node in part.node)


def _stored_tensors(graph: onnx.GraphProto) -> list[tuple[str, TensorProto]]:
    initial = [(tensor.name, tensor) for part in _graphs(graph) for tensor in part.initializer]
    return initial + [
        (node.output[0], attribute.t)
        for node in _nodes(graph)
        for attribute in node.attribute
        if node.op_type == "Constant" and attribute.HasField("t")
    ]


def _weight_files(path: Path, tensors: Iterable[TensorProto]) -> list[Path]:
    needed: dict[Path, int] = {}
    for tensor in filter(external_data_helper.uses_external_data, tensors):
        place = external_data_helper.ExternalDataInfo(tensor)
        file = path.parent / place.location
        needed[file] = max(needed.get(file, 0), (place.offset or 0) + (place.length or 0))
    for file, size in needed.items():
        if not file.is_file():
            raise InputError(f"{path} keeps its weights in {file.name}. Put that file beside it.")
        require_content(file)
        if file.stat().st_size < size:
            raise InputError(f"{file} is truncated: it needs {size} bytes. Download it again.")
    return sorted(needed)


def _inputs(graph: onnx.GraphProto, stored: dict[str, TensorProto]) -> dict[str, Port]:
    origin: dict[str, str] = {}
    rows: dict[str, int] = {}
    for node in graph.node:
        if node.op_type in _KEEPING_VALUES:
            origin[node.output[0]] = origin.get(node.input[0], node.input[0])
        elif node.op_type == "Gather" and node.input[0] in stored:
            axis = next((attribute.i for attribute in node.attribute), 0)
            size, name = stored[node.input[0]].dims[axis], origin.get(node.input[1], node.input[1])
            rows[name] = min(size, rows.get(name, size))
    return {
        port.name: Port(
            port.name,
            helper.tensor_dtype_to_np_dtype(_element_type(port)),
            port_shape(port),
            rows.get(port.name),
        )
        for port in graph.input
        if port.name not in stored  # Old exporters list the weights among the inputs.
    }


def _element_type(port: onnx.ValueInfoProto) -> int:
    kind = port.type.WhichOneof("value")
    element = port.type.tensor_type.elem_type
    if kind and element not in _PORT_TYPES:
        name = TensorProto.DataType.Name(element) if kind == "tensor_type" else kind
        raise unsupported(f"inferpace cannot handle '{port.name}' of type {name.lower()}")
    return element


def port_shape(port: onnx.ValueInfoProto) -> tuple[int | str, ...] | None:
    if not port.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in port.type.tensor_type.shape.dim
    )


def _rank(port: onnx.ValueInfoProto) -> int | None:
    shape = port_shape(port)
    return None if shape is None else len(shape)


def _precision(graph: onnx.GraphProto, stored: list[TensorProto]) -> Precision:
    # ConvInteger and MatMulInteger alone are exact. It is the conversion that loses digits.
    if any(node.op_type.startswith(_QUANTISING) for node in _nodes(graph)):
        return Precision.INT8
    types = {tensor.data_type for tensor in stored}
    types |= {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
    types |= {
        a.i for n in _nodes(graph) if n.op_type == "Cast" for a in n.attribute if a.name == "to"
    }
    if TensorProto.BFLOAT16 in types:
        return Precision.BF16
    return Precision.F16 if TensorProto.FLOAT16 in types else Precision.F32
