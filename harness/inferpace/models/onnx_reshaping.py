"""Making the static dimensions of an ONNX file dynamic."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import external_data_helper, shape_inference

from inferpace.models.graph import Graph, NotReshapable
from inferpace.models.onnx_dataflow import LARGEST_SHAPE, port_shape
from inferpace.models.onnx_format import inspect, parse, save, tensors
from inferpace.models.onnx_weights import copy_weight_files


def make_dynamic(graph: Graph, shapes: Mapping[str, Sequence[int]], folder: Path) -> Graph:
    """A copy in which just the dimensions that differ are dynamic, if shape inference agrees."""
    model = parse(graph.path)
    copy_weight_files(graph.path, tensors(model), folder)
    for tensor in filter(external_data_helper.uses_external_data, tensors(model)):
        if math.prod(tensor.dims) <= LARGEST_SHAPE:
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    del model.graph.value_info[:]
    inferred = _inferred(model, shapes)
    for port in model.graph.input:
        sizes = zip(port.type.tensor_type.shape.dim, shapes.get(port.name, ()), strict=False)
        for axis, (dim, size) in enumerate(sizes):
            if dim.dim_value not in (0, size):
                dim.dim_param = f"{port.name}_{axis}" if axis else "batch"
    for port in model.graph.output:
        for dim in port.type.tensor_type.shape.dim:
            dim.Clear()
    return replace(inspect(save(model, folder)), inferred=inferred)


def _inferred(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]
) -> dict[str, tuple[int | str, ...]]:
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    for port in trial.graph.input:
        sizes = zip(port.type.tensor_type.shape.dim, shapes.get(port.name, ()), strict=False)
        for dim, size in sizes:
            dim.dim_value = size
    for port in trial.graph.output:
        port.type.tensor_type.ClearField("shape")
    try:
        graph = shape_inference.infer_shapes(trial, strict_mode=True, data_prop=True).graph
    except (shape_inference.InferenceError, ValueError) as error:
        raise NotReshapable(str(error).partition("\n")[0].rpartition("]")[2].strip(" .")) from None
    found = {
        port.name: shape
        for port in (*graph.input, *graph.value_info, *graph.output)
        if (shape := port_shape(port)) is not None
    }
    # Shape inference takes a Reshape's constant target on trust.
    for node in graph.node:
        ends = [found.get(name, ("?",)) for name in (*node.input[:1], *node.output[:1])]
        if node.op_type == "Reshape" and all(isinstance(s, int) for end in ends for s in end):
            before, after = (math.prod(map(int, end)) for end in ends)
            if before != after:
                name = node.name or node.output[0]
                raise NotReshapable(f"'{name}' would turn {list(ends[0])} into {list(ends[1])}")
    return {port.name: found[port.name] for port in graph.output if port.name in found}
