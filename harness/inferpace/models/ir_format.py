"""Reading and rewriting OpenVINO IR, with the harness's own OpenVINO."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset8

from inferpace.cells import Precision
from inferpace.errors import InputError, unsupported
from inferpace.models import analysis
from inferpace.models.graph import Graph, NotReshapable, Rewrite, Selection, TensorSpec
from inferpace.models.ir_dataflow import IrValues, port_shape
from inferpace.system.files import require_content

_WEIGHT_INPUTS = {"Gather": 0} | dict.fromkeys(
    ["Convolution", "GroupConvolution", "ConvolutionBackpropData", "MatMul"], 1
)
_PREPARING_WEIGHTS = {"Convert", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "FakeQuantize"}
_RANDOM_LAYER = re.compile(rb'type="(Random\w+|Multinomial)"')
_PORT_TYPES = {"f32", "f64", "f16", "boolean"} | {f"{s}{n}" for s in "iu" for n in (8, 16, 32, 64)}


def inspect(path: Path, preferred_names: Collection[str]) -> Graph:
    """The graph of an IR file. Where a port has several names, one of `preferred_names` wins."""

    def name_of(port: Any, fallback: Any) -> str:
        names = sorted(port.get_names(), key=lambda name: (name not in preferred_names, name))
        name = str(names[0] if names else fallback.get_friendly_name())
        if (element := port.get_element_type().get_type_name()) not in _PORT_TYPES:
            raise unsupported(f"inferpace cannot handle '{name}' of type {element}")
        return name

    def dtype_of(port: Any) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(port.get_element_type().to_dtype())
        return dtype

    model = parse(path)
    values = IrValues(model)
    flow, inputs = values.dataflow(), {}
    for port in model.inputs:
        declared = TensorSpec(name_of(port, port.get_node()), dtype_of(port), port_shape(port))
        inputs[declared.name] = analysis.with_its_uses(declared, flow, values.name(port))
    outputs = {name_of(p, p.get_node().input_value(0).get_node()): p for p in model.outputs}
    shapes = {name: port_shape(port) for name, port in outputs.items()}
    computing = [layer for layer in values.layers if layer.get_type_name() != "Constant"]
    is_quantised = analysis.is_quantised(flow, analysis.weight_types(flow))
    quantised = [Precision.INT8] if is_quantised else []
    return Graph(
        files=tuple(file for file in (path, path.with_suffix(".bin")) if file.is_file()),
        inputs=inputs,
        outputs={name: None if shape is None else len(shape) for name, shape in shapes.items()},
        output_types={name: dtype_of(port).name for name, port in outputs.items()},
        precision=Precision.coarsest(*quantised, *_half_types(values.layers)),
        arithmetic=Precision.coarsest(*quantised, *_half_types(computing)),
        declared={name: shape for name, shape in shapes.items() if shape is not None},
        # From the file, which has the layers in the bodies of others too.
        may_be_random=bool(_RANDOM_LAYER.search(path.read_bytes())),
        has_steps=analysis.has_steps(flow),
        selections=analysis.selections(flow, {values.name(p): n for n, p in outputs.items()}),
        can_saturate=analysis.can_saturate(flow),
    )


def rewrite_weights(path: Path, rewrite: Rewrite, folder: Path) -> Path:
    """A copy of the model with other weights, or scales of weights, in its products and tables."""
    model = parse(path)
    for constant in _weights(model):
        users = {use.get_node().get_type_name() for use in constant.output(0).get_target_inputs()}
        element = constant.get_element_type()
        if element in (ov.Type.f16, ov.Type.f32):
            # Weights that are only stored in 16 bits take a finer perturbation than those hold.
            dtype = np.float32 if users == {"Convert"} else element.to_dtype()
            replacement = ov.op.Constant(rewrite(constant.get_data().astype(dtype)))
            constant.output(0).replace(replacement.output(0))
    return _saved(model, folder)


def rename(graph: Graph, names: Mapping[str, str], folder: Path) -> Graph:
    """A copy in which these inputs and outputs have new names."""
    model = parse(graph.path)
    own = [*graph.inputs, *graph.outputs]
    for name, port in zip(own, [*model.inputs, *model.outputs], strict=False):
        port.set_names({names.get(name, name)})
    return inspect(_saved(model, folder), {names.get(name, name) for name in own})


def expose(path: Path, values: Collection[str], folder: Path) -> Path:
    """A copy with these values as further outputs, under the names that `IrValues` gives them."""
    model = parse(path)
    known = IrValues(model)
    for name in values:
        known.port(name).add_names({name})
    model.add_outputs([known.port(name) for name in values])
    return _saved(model, folder)


def reverse(path: Path, selection: Selection, folder: Path) -> Path:
    """A copy in which a selection gives its rows in the opposite order."""
    model = parse(path)
    backwards = [np.array([value]) for value in (-1, -(2**31), -1, selection.axis)]
    for port in list(map(IrValues(model).port, selection.results)):
        uses, names = port.get_target_inputs(), port.get_names()
        turned = opset8.slice(port, *backwards).output(0)
        port.set_names(set())
        for use in uses:
            use.replace_source_output(turned)
        turned.set_names(names)
    return _saved(model, folder)


def make_dynamic(graph: Graph, shapes: Mapping[str, Sequence[int]], folder: Path) -> Graph:
    """A copy in which just the dimensions that differ are dynamic, if OpenVINO takes the sizes."""
    model = parse(graph.path)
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
        inferred = dict(zip(graph.outputs, map(port_shape, model.outputs), strict=True))
        model.reshape({places[name]: ov.PartialShape(s) for name, s in dynamic.items()})
    except RuntimeError as error:
        raise NotReshapable(str(error).strip().rpartition("\n")[2].strip(" .")) from None
    copy = inspect(_saved(model, folder), {*graph.inputs, *graph.outputs})
    return replace(copy, inferred={name: s for name, s in inferred.items() if s is not None})


def parse(path: Path) -> Any:
    """The model in an IR file. Raises InputError if it is damaged."""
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


def _saved(model: Any, folder: Path) -> Path:
    ov.save_model(model, folder / "model.xml", compress_to_fp16=False)
    return folder / "model.xml"


def _weights(model: Any) -> list[Any]:
    found: dict[str, Any] = {}
    for layer in model.get_ordered_ops():
        if (position := _WEIGHT_INPUTS.get(layer.get_type_name())) is not None:
            sources = list(_sources(layer.input_value(position).get_node()))
            is_table = len(port_shape(layer.input_value(position)) or ()) > 1
            if is_table and all(source.get_type_name() == "Constant" for source in sources):
                found |= {source.get_name(): source for source in sources}
    return list(found.values())


def _sources(node: Any) -> Iterator[Any]:
    """The layers that a weight is made from: its values and, if they are quantised, their scale."""
    while node.get_type_name() in (*_PREPARING_WEIGHTS, "Subtract"):
        node = node.input_value(0).get_node()
    if node.get_type_name() == "Multiply":
        for factor in node.input_values():
            yield from _sources(factor.get_node())
    else:
        yield node


def _half_types(layers: list[Any]) -> list[Precision]:
    types = {port.get_element_type().get_type_name() for op in layers for port in op.outputs()}
    return [precision for precision in (Precision.F16, Precision.BF16) if precision in types]
