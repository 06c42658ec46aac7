"""Reading and rewriting OpenVINO IR, with the harness's own OpenVINO."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import openvino as ov

from inferpace.cells import Precision
from inferpace.errors import InputError, unsupported
from inferpace.models.graph import Graph, NotReshapable, RandomOperator, Rewrite, TensorSpec
from inferpace.system.files import require_content

_PRODUCTS = {"Convolution", "GroupConvolution", "ConvolutionBackpropData", "MatMul"}
_KEEPING_VALUES = {"Convert", "Reshape", "Transpose", "Squeeze", "Unsqueeze"}
_RANDOM = {"RandomUniform", "RandomPoisson", "Multinomial"}
_PORT_TYPES = {"f32", "f64", "f16", "boolean"} | {f"{s}{n}" for s in "iu" for n in (8, 16, 32, 64)}


def inspect(path: Path, preferred_names: Collection[str]) -> Graph:
    """The graph of an IR file. Where a port has several names, one of `preferred_names` wins."""

    def name_of(port: Any, fallback: Any) -> str:
        names = sorted(port.get_names(), key=lambda name: (name not in preferred_names, name))
        name = str(names[0] if names else fallback.get_friendly_name())
        if (element := port.get_element_type().get_type_name()) not in _PORT_TYPES:
            raise unsupported(f"inferpace cannot handle '{name}' of type {element}")
        return name

    model = _parse(path)
    inputs = [
        TensorSpec(
            name_of(port, port.get_node()),
            np.dtype(port.get_element_type().to_dtype()),
            _shape(port),
            min(_table_sizes(port), default=None),
            any(map(_is_sizing, port.get_target_inputs())),
        )
        for port in model.inputs
    ]
    outputs = {
        name_of(port, port.get_node().input_value(0).get_node()): _rank(port)
        for port in model.outputs
    }
    files = tuple(file for file in (path, path.with_suffix(".bin")) if file.is_file())
    layers = model.get_ordered_ops()
    computing = [layer for layer in layers if layer.get_type_name() != "Constant"]
    quantised = [Precision.INT8] if any(map(_is_quantised, layers)) else []
    random = _random_layers(path, layers)
    named = list(zip(outputs, model.outputs, strict=False))
    return Graph(
        files,
        {port.name: port for port in inputs},
        outputs,
        output_types={
            name: np.dtype(port.get_element_type().to_dtype()).name for name, port in named
        },
        precision=Precision.coarsest(*quantised, *_half_types(layers)),
        arithmetic=Precision.coarsest(*quantised, *_half_types(computing)),
        random_operators={
            name: frozenset({RandomOperator()})
            for name, port in named
            if port.get_node().get_name() in random
        },
    )


def rewrite_weights(path: Path, rewrite: Rewrite, folder: Path) -> Path:
    """A copy of the model with other weights in its convolutions and matrix products."""
    model = _parse(path)
    for constant in _weights(model):
        users = {use.get_node().get_type_name() for use in constant.output(0).get_target_inputs()}
        compressed = constant.get_element_type() == ov.Type.f16 and users == {"Convert"}
        if compressed or constant.get_element_type() == ov.Type.f32:
            replacement = ov.op.Constant(rewrite(constant.get_data().astype(np.float32)))
            constant.output(0).replace(replacement.output(0))
    ov.save_model(model, folder / "model.xml", compress_to_fp16=False)
    return folder / "model.xml"


def make_dynamic(graph: Graph, shapes: Mapping[str, Sequence[int]], folder: Path) -> Graph:
    """A copy in which just the dimensions that differ are dynamic, if OpenVINO takes the sizes."""
    model = _parse(graph.path)
    places = {name: place for place, name in enumerate(graph.inputs)}
    dynamic = {
        name: [
            size if size == old else -1
            for size, old in zip(shape, graph.inputs[name].shape or (), strict=True)
        ]
        for name, shape in shapes.items()
    }
    try:
        model.reshape({places[name]: ov.PartialShape(list(s)) for name, s in shapes.items()})
        inferred = dict(zip(graph.outputs, map(_shape, model.outputs), strict=True))
        model.reshape({places[name]: ov.PartialShape(s) for name, s in dynamic.items()})
    except RuntimeError as error:
        raise NotReshapable(str(error).strip().rpartition("\n")[2].strip(" .")) from None
    ov.save_model(model, folder / "model.xml", compress_to_fp16=False)
    copy = inspect(folder / "model.xml", {*graph.inputs, *graph.outputs})
    return replace(copy, inferred={name: s for name, s in inferred.items() if s is not None})


def _parse(path: Path) -> Any:
    weights = path.with_suffix(".bin")
    if weights.is_file():
        require_content(weights)
    try:
        return ov.Core().read_model(path)
    except RuntimeError:
        state = "is truncated" if weights.is_file() else "is missing"
        raise InputError(
            f"{path} cannot be read as OpenVINO IR: it is damaged, or {weights.name} {state}. "
            "Download or export both again."
        ) from None


def _random_layers(path: Path, layers: list[Any]) -> set[str]:
    """The unique names of the layers that are random, contain a random one, or follow one."""
    text = path.read_bytes()
    if not any(kind.encode() in text for kind in _RANDOM):
        return set()
    # From the file, where every kind of layer with a body has it in the same way.
    sources = {
        layer.get("name")
        for layer in ElementTree.fromstring(text).iterfind("layers/layer")
        if any(inner.get("type") in _RANDOM for inner in layer.iter("layer"))
    }
    found: set[str] = set()
    for layer in layers:
        feeding = {value.get_node().get_name() for value in layer.input_values()}
        if layer.get_friendly_name() in sources or feeding & found:
            found.add(layer.get_name())
    return found


def _weights(model: Any) -> list[Any]:
    found = {}
    for layer in model.get_ordered_ops():
        if layer.get_type_name() in _PRODUCTS:
            source = _origin(layer.input_value(1).get_node())
            if source.get_type_name() == "Constant":
                found[source.get_name()] = source
    return list(found.values())


def _origin(node: Any) -> Any:
    while node.get_type_name() in _KEEPING_VALUES:
        node = node.input_value(0).get_node()
    return node


def _table_sizes(port: Any) -> Iterator[int]:
    for use in port.get_target_inputs():
        node = use.get_node()
        if node.get_type_name() in _KEEPING_VALUES and use.get_index() == 0:
            yield from _table_sizes(node.output(0))
        elif node.get_type_name() == "Gather" and use.get_index() == 1:
            table, axis = node.input_value(0).get_partial_shape(), node.input_value(2).get_node()
            if table.is_static and axis.get_type_name() == "Constant":
                yield table.to_shape()[axis.get_data().item()]


def _is_sizing(use: Any) -> bool:
    kind = str(use.get_node().get_type_name())
    return kind == "Range" or (kind == "Interpolate" and use.get_index() > 0)


def _shape(port: Any) -> tuple[int | str, ...] | None:
    shape = port.get_partial_shape()
    if shape.rank.is_dynamic:
        return None
    return tuple(size.get_length() if size.is_static else "?" for size in shape)


def _rank(port: Any) -> int | None:
    shape = _shape(port)
    return None if shape is None else len(shape)


def _half_types(layers: list[Any]) -> list[Precision]:
    types = {port.get_element_type().get_type_name() for op in layers for port in op.outputs()}
    return [precision for precision in (Precision.F16, Precision.BF16) if precision in types]


def _is_quantised(layer: Any) -> bool:
    return layer.get_type_name() == "FakeQuantize" or (
        layer.get_type_name() == "Constant"
        and layer.get_element_type().get_type_name() in ("i8", "u8", "i4", "u4", "nf4")
        and len(layer.get_output_shape(0)) > 1
    )
