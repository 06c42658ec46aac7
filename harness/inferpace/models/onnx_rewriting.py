"""Copies of an ONNX file with other weights, other names or more outputs."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from inferpace.models import onnx_format
from inferpace.models.analysis import PRODUCTS, QUANTISED
from inferpace.models.dataflow import KEEPING_VALUES
from inferpace.models.graph import Graph, Rewrite, Selection, TensorSpec
from inferpace.models.onnx_dataflow import graphs_in, inlined, stored_tensors, with_inferred_types
from inferpace.models.onnx_weights import copy_weight_files, rewrite_in_file
from inferpace.tensors import Array

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_QUICKER_IN_A_WEIGHT_FILE = 2**27
_FINER_THAN_16_BITS = 1e-4
_SUMS = ("ReduceSum", "ReduceMean", "ReduceL", "GlobalAveragePool", "GlobalLpPool")
_LOSSES = ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
_FIRST_WITH_BROADCASTING = 7


def rewrite_weights(path: Path, rewrite: Rewrite, folder: Path) -> Path:
    """A copy of the model with other weights in its products, and other scales if it quantises."""
    model = _copied(path, folder)
    initializers = [tensor for graph in onnx_format.graphs(model) for tensor in graph.initializer]
    stored = list(stored_tensors(initializers, onnx_format.nodes(model)))
    scales = _pixel_scales(model.graph, onnx_format.inputs_of(model.graph))
    rewrites: dict[str, Rewrite] = dict.fromkeys(scales, partial(_as_fraction, rewrite))
    rewrites |= dict.fromkeys(_weights(model) | _scales(model, dict(stored)), rewrite)
    for name, tensor in stored:
        if name in rewrites and tensor.data_type in _FLOATS:
            if external_data_helper.uses_external_data(tensor):
                rewrite_in_file(tensor, rewrites[name], folder)
            else:
                values = np.asarray(rewrites[name](numpy_helper.to_array(tensor)))
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    share = float(_as_fraction(rewrite, np.ones(1, np.float32))[0]) - 1
    if 0 < abs(share) < _FINER_THAN_16_BITS:
        _perturb_sums(model, share)
    return onnx_format.save(model, folder, _QUICKER_IN_A_WEIGHT_FILE)


def rename(graph: Graph, names: Mapping[str, str], folder: Path) -> Graph:
    """A copy in which these inputs and outputs have new names."""
    model = _copied(graph.path, folder)
    # A value inside the model may have one of the new names already.
    changes = {new: f"{new} (inner)" for new in names.values()} | dict(names)
    for one in graphs_in(model.graph):
        for port in (*one.input, *one.output, *one.value_info):
            port.name = changes.get(port.name, port.name)
        for tensor in one.initializer:
            tensor.name = changes.get(tensor.name, tensor.name)
        for node in one.node:
            for values in (node.input, node.output):
                values[:] = [changes.get(value, value) for value in values]
    return onnx_format.inspect(onnx_format.save(model, folder))


def expose(path: Path, values: Collection[str], folder: Path) -> Path:
    """A copy with these values as further outputs. Only fit for a runtime that fuses nothing."""
    model = _copied(path, folder)
    present = {port.name for port in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=v) for v in values if v not in present)
    return onnx_format.save(model, folder)


def reverse(path: Path, selection: Selection, folder: Path) -> Path:
    """A copy in which a selection gives its rows in the opposite order."""
    model = _copied(path, folder)
    graph = model.graph
    place = next(n for n, node in enumerate(graph.node) if selection.indices in node.output)
    backwards = {"(start)": -1, "(end)": -(2**62), "(axis)": selection.axis, "(step)": -1}
    graph.initializer.extend(
        numpy_helper.from_array(np.array([v]), n) for n, v in backwards.items()
    )
    graph.node[place].output[:] = [f"{name} (forwards)" for name in selection.results]
    for name in selection.results:
        turning = helper.make_node("Slice", [f"{name} (forwards)", *backwards], [name])
        graph.node.insert(place + 1, turning)
    return onnx_format.save(model, folder)


def _copied(path: Path, folder: Path) -> onnx.ModelProto:
    """The model, with its weight files copied to the folder."""
    model = inlined(onnx_format.parse(path))
    copy_weight_files(path, onnx_format.tensors(model), folder)
    return model


def _weights(model: onnx.ModelProto) -> set[str]:
    """The names of the tensors that go into products, or into operators that quantise."""
    nodes = list(onnx_format.nodes(model))
    kinds = (*QUANTISED, "DequantizeLinear")
    users = (node for node in nodes if node.op_type in PRODUCTS or node.op_type.startswith(kinds))
    weights = {name for node in users for name in node.input}
    for node in reversed(nodes):
        if node.op_type in KEEPING_VALUES and node.output[0] in weights:
            weights.add(node.input[0])
    return weights


def _scales(model: onnx.ModelProto, stored: Mapping[str, TensorProto]) -> set[str]:
    """What quantised weights, or the scales of dynamic quantisation, are multiplied by."""
    wide = (*_FLOATS, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
    quantised = {name for name, tensor in stored.items() if tensor.data_type not in wide}
    scales: set[str] = set()
    for node in onnx_format.nodes(model):
        if node.op_type == "DynamicQuantizeLinear":
            quantised.add(node.output[1])
        elif node.op_type == "Mul" and quantised.intersection(node.input):
            scales.update(node.input)
        elif node.op_type in (*KEEPING_VALUES, "Sub") and node.input[0] in quantised:
            quantised.add(node.output[0])
    return scales


def _perturb_sums(model: onnx.ModelProto, share: float) -> None:
    """Move the result of each sum of n terms by √n ÷ 16 times this share of itself.

    Perturbations of its terms cancel out, while adding them in turn errs by about √n ULPs.
    """
    graph, opsets = model.graph, {one.domain: one.version for one in model.opset_import}
    places = [n for n, node in enumerate(graph.node) if node.op_type.startswith(_SUMS + _LOSSES)]
    if not places or opsets.get("", 0) < _FIRST_WITH_BROADCASTING:
        return
    typed = with_inferred_types(model)
    types = {p.name: p.type.tensor_type.elem_type for p in (*typed.value_info, *typed.output)}
    graph.initializer.append(numpy_helper.from_array(np.array(share / 16, np.float32), "(share)"))
    for place in reversed(places):
        node = graph.node[place]
        if types.get(y := node.output[0]) != TensorProto.FLOAT:
            continue
        node.output[0] = f"{y} (sum)"
        for added in reversed(_moved_sum(node.input[0], node.output[0], y)):
            graph.node.insert(place + 1, added)


def _moved_sum(terms: str, total: str, result: str) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def step(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{result} ({len(nodes)})"], **attributes))
        return nodes[-1].output[0]

    sizes = [step("Cast", step("Size", value), to=TensorProto.FLOAT) for value in (terms, total)]
    factor = step("Exp", step("Mul", step("Sqrt", step("Div", *sizes)), "(share)"))
    return [*nodes, helper.make_node("Mul", [total, factor], [result])]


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
