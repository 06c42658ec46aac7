"""The dataflow of an OpenVINO model."""

from typing import Any

import numpy as np

from inferpace.models.dataflow import Dataflow, DeclaredShape, Operation, Stored

_KINDS = {
    "Broadcast": "Expand",
    "Ceiling": "Ceil",
    "Clamp": "Clip",
    "Convert": "Cast",
    "Convolution": "Conv",
    "ConvolutionBackpropData": "ConvTranspose",
    "Divide": "Div",
    "FakeQuantize": "QuantizeLinear",
    "FloorMod": "Mod",
    "GreaterEqual": "GreaterOrEqual",
    "GroupConvolution": "Conv",
    "GroupConvolutionBackpropData": "ConvTranspose",
    "GRUSequence": "GRU",
    "Interpolate": "Resize",
    "LessEqual": "LessOrEqual",
    "LSTMSequence": "LSTM",
    "Maximum": "Max",
    "Minimum": "Min",
    "Multiply": "Mul",
    "Result": "Identity",
    "Select": "Where",
    "ShapeOf": "Shape",
    "StridedSlice": "Slice",
    "Subtract": "Sub",
    "VariadicSplit": "Split",
}
"""ONNX's names for the operations that have another one here."""
_TYPES = {"f16": "float16", "bf16": "bfloat16", "f8": "float8", "f4": "float4", "i": "int"}
_TYPES |= {"u": "uint"}


class IrValues:
    """Names for the values of a model, which are the same whenever its file is read."""

    def __init__(self, model: Any) -> None:
        self.layers = model.get_ordered_ops()
        self._numbers = {layer.get_name(): number for number, layer in enumerate(self.layers)}

    def name(self, port: Any) -> str:
        """The name of a layer's output."""
        return f"{self._numbers[port.get_node().get_name()]}:{port.get_index()}"

    def port(self, name: str) -> Any:
        """The layer's output that has this name."""
        number, _, index = name.partition(":")
        return self.layers[int(number)].output(int(index))

    def dataflow(self) -> Dataflow:
        """The model's dataflow, without the bodies of its If and Loop layers."""
        stored, operations = {}, []
        for layer in self.layers:
            if layer.get_type_name() == "Constant":
                element = _type_name(layer.get_element_type().get_type_name())
                shape = tuple(layer.get_output_shape(0))
                stored[self.name(layer.output(0))] = Stored(element, shape, layer.get_data)
            elif layer.get_type_name() != "Parameter":
                operations.append(self._operation(layer))
        return Dataflow(operations, stored, lambda name: port_shape(self.port(name)))

    def _operation(self, layer: Any) -> Operation:
        kind, numbers = str(layer.get_type_name()), {}
        inputs = [self.name(value) for value in layer.input_values()]
        if kind == "Gather":
            axis = layer.input_value(2).get_node()
            if axis.get_type_name() == "Constant":
                numbers["axis"] = int(np.ravel(axis.get_data())[0])
        elif kind in ("TopK", "GatherElements"):
            given = layer.get_attributes()
            numbers["axis"] = int(given["axis"])
            numbers["largest"] = given.get("mode") == "max"
            numbers["sorted"] = given.get("sort") == "value"
        elif kind.endswith("Sequence") and kind != "ReverseSequence":
            # In ONNX's order, and with the batch before the time.
            inputs, numbers["layout"] = [inputs[0], *inputs[-3:], inputs[-4]], 1
        makes_floats = kind == "Convert" and layer.get_element_type().is_real()
        outputs = tuple(map(self.name, layer.outputs()))
        return Operation(_KINDS.get(kind, kind), tuple(inputs), outputs, numbers, makes_floats)


def port_shape(port: Any) -> DeclaredShape | None:
    """The shape of a layer's output, in the form of `TensorSpec.shape`."""
    shape = port.get_partial_shape()
    if shape.rank.is_dynamic:
        return None
    return tuple(size.get_length() if size.is_static else "?" for size in shape)


def _type_name(element: str) -> str:
    start = next((start for start in _TYPES if element.startswith(start)), None)
    return element if start is None else _TYPES[start] + element.removeprefix(start)
