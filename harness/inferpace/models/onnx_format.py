"""Reading and saving ONNX files."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from inferpace.cells import Precision
from inferpace.errors import InputError, unsupported
from inferpace.models import analysis
from inferpace.models.dataflow import Dataflow
from inferpace.models.graph import Graph, TensorSpec
from inferpace.models.onnx_dataflow import bodies, dataflow_of, graphs_in, inlined, port_shape
from inferpace.models.onnx_weights import weight_files

PORT_TYPES = {
    getattr(TensorProto, name)
    for name in {"FLOAT", "DOUBLE", "FLOAT16", "BOOL"}
    | {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
}
_HALF_TYPES = {
    Precision.F16: (TensorProto.FLOAT16, "float16"),
    Precision.BF16: (TensorProto.BFLOAT16, "bfloat16"),
}
_LARGEST_SINGLE_FILE = 2**30


def inspect(path: Path, provide: Callable[[Iterable[Path]], None] = lambda _: None) -> Graph:
    """The graph of an ONNX file. `provide` is told the weight files before they are looked for."""
    model = parse(path)
    files = (path, *weight_files(path, tensors(model), provide))
    model = inlined(model)
    flow, outputs = dataflow_of(model, path.parent), model.graph.output
    precision = _precision(model.graph, flow)
    return Graph(
        files=files,
        inputs={p.name: analysis.with_its_uses(p, flow, p.name) for p in inputs_of(model.graph)},
        outputs={port.name: port_rank(port) for port in outputs},
        output_types={port.name: name for port in outputs if (name := _output_type(port))},
        precision=precision,
        arithmetic=precision,
        declared={p.name: shape for p in outputs if (shape := port_shape(p)) is not None},
        may_be_random=analysis.may_be_random(flow),
        has_steps=analysis.has_steps(flow),
        selections=analysis.selections(flow, {port.name: port.name for port in outputs}),
        can_saturate=analysis.can_saturate(flow),
        updated_in_place=analysis.updated_in_place(flow),
    )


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


def save(model: onnx.ModelProto, folder: Path, largest: int = _LARGEST_SINGLE_FILE) -> Path:
    """Write the model into the folder, with a weight file beyond `largest` bytes of weights."""
    path = folder / "model.onnx"
    size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
    onnx.save(model, path, save_as_external_data=size > largest, location="model.data")
    return path


def save_generated(graph: onnx.GraphProto, folder: Path) -> Path:
    """Write a graph of our own making, in versions that old releases of the runtimes read too."""
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return save(model, folder)


def inputs_of(graph: onnx.GraphProto) -> list[TensorSpec]:
    """The declared inputs, without the weights that old exporters list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [
        TensorSpec(p.name, helper.tensor_dtype_to_np_dtype(_element_type(p)), port_shape(p))
        for p in graph.input
        if p.name not in weights
    ]


def graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """The model's graph and every subgraph, also those in its functions."""
    in_functions = (body for f in model.functions for node in f.node for body in bodies(node))
    return [graph for outer in (model.graph, *in_functions) for graph in graphs_in(outer)]


def nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node of the model, its subgraphs and its functions."""
    yield from (node for graph in graphs(model) for node in graph.node)
    yield from (node for function in model.functions for node in function.node)


def tensors(model: onnx.ModelProto) -> list[TensorProto]:
    """Every tensor that the model holds or points to."""
    attributes = (attribute for node in nodes(model) for attribute in node.attribute)
    initial = [tensor for graph in graphs(model) for tensor in graph.initializer]
    return initial + [attribute.t for attribute in attributes if attribute.HasField("t")]


def port_rank(port: onnx.ValueInfoProto) -> int | None:
    """The declared rank of an input or output, if it has one."""
    shape = port_shape(port)
    return None if shape is None else len(shape)


def _output_type(port: onnx.ValueInfoProto) -> str | None:
    """NumPy's name for an output's type. None without one, or if a backend converts it."""
    is_converted = port.type.WhichOneof("value") in (None, "sequence_type", "map_type")
    if is_converted or port.type.tensor_type.elem_type == TensorProto.STRING:
        return None
    return str(helper.tensor_dtype_to_np_dtype(_element_type(port)).name)


def _element_type(port: onnx.ValueInfoProto) -> int:
    kind = (port.type.WhichOneof("value") or "tensor").removesuffix("_type")
    element = port.type.tensor_type.elem_type
    if element not in PORT_TYPES:
        name = TensorProto.DataType.Name(element) if kind == "tensor" else kind
        raise unsupported(f"inferpace cannot handle '{port.name}' of type {name.lower()}")
    return element


def _precision(graph: onnx.GraphProto, flow: Dataflow) -> Precision:
    weights = analysis.weight_types(flow)
    if analysis.is_quantised(flow, weights):
        return Precision.INT8
    used = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
    used |= {one.attributes.get("to", 0) for one in flow.operations if one.kind == "Cast"}
    halves = [p for p, (number, name) in _HALF_TYPES.items() if number in used or name in weights]
    return Precision.coarsest(*halves)
