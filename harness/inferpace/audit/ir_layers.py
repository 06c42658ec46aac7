"""A backend that runs an OpenVINO model one layer at a time, without the CPU plug-in's kernels.

It uses the plain C++ with which OpenVINO folds constants, and NumPy for the products. That C++ can
crash on a layer that it was not written for, so it runs in a worker.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import openvino as ov

from inferpace.audit.formulas import plain
from inferpace.audit.opinion import agree
from inferpace.backends.openvino.backend import OpenVino
from inferpace.backends.openvino.ports import by_port, port_positions
from inferpace.backends.types import BackendConfig, Call
from inferpace.models.ir_dataflow import IrValues
from inferpace.tensors import Array, Tensors

_WITHOUT_WORK = ("Parameter", "Constant", "Result", "Assign")
_NOT_COMPARED = ("ReadValue", "FakeQuantize")
"""The first computes nothing, and in the second a value between two levels may go either way."""
_PLUG_IN = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": "1"}


class LayerByLayer(OpenVino):
    """Starts each sample from the state that a reset leaves.

    `kernels` lists the kinds of layer that only the plug-in could run or, with the option
    `compare`, those for which the plug-in gives something else when it runs them alone.
    """

    def __init__(self, config: BackendConfig) -> None:
        self.config, self._core = config, ov.Core()
        self._lacking: set[str] = set()
        self._differing: set[str] = set()

    def compile(self) -> None:
        self._values = values = IrValues(self._model)
        self._layers = [
            (one, list(map(values.name, one.input_values())), list(map(values.name, one.outputs())))
            for one in values.layers
            if one.get_type_name() not in _WITHOUT_WORK
        ]
        results = [values.name(result.input_value(0)) for result in self._model.get_results()]
        places = port_positions(self._model.outputs, self.config.outputs)
        self._outputs = {name: results[place] for name, place in places.items()}

    def bind(self, feed: Tensors) -> Call:
        return lambda: None  # It is never timed.

    def infer(self, feed: Tensors) -> Tensors:
        name_of, inputs = self._values.name, by_port(self._model, feed)
        values = {name_of(self._model.input(n)): _tensor(array) for n, array in inputs.items()}
        for layer in self._values.layers:
            if layer.get_type_name() == "Constant":
                values[name_of(layer.output(0))] = layer.get_tensor_view()
        last_reader = {value: layer for layer, reads, _ in self._layers for value in reads}
        for layer, reads, writes in self._layers:
            results = self._checked(layer, [values[value] for value in reads])
            values.update(zip(writes, results, strict=True))
            for value in set(reads).difference(self._outputs.values()):
                if last_reader[value] is layer:
                    del values[value]
        return {name: values[value].data.copy() for name, value in self._outputs.items()}

    def kernels(self) -> list[str]:
        return sorted(self._differing if self.config.options.get("compare") else self._lacking)

    def _checked(self, layer: Any, inputs: list[Any]) -> list[Any]:
        kind = layer.get_type_name()
        if (results := _by_reference(layer, inputs)) is None:
            self._lacking.add(kind)
            return self._by_plug_in(layer, inputs)
        has_floats = inputs and inputs[0].element_type.is_real()
        if self.config.options.get("compare") and has_floats and kind not in _NOT_COMPARED:
            ours, theirs = (
                {str(number): one.data for number, one in enumerate(tensors)}
                for tensors in (self._by_plug_in(layer, inputs), results)
            )
            if not agree(ours, theirs, {}):
                self._differing.add(kind)
        return results

    def _by_plug_in(self, layer: Any, inputs: list[Any]) -> list[Any]:
        # The first input is fed. As constants the others can be sizes, as they are in the model.
        fed = ov.op.Parameter(inputs[0].element_type, ov.PartialShape(inputs[0].shape))
        sources = [fed, *map(ov.op.Constant, inputs[1:])]
        for port, source in zip(layer.inputs(), sources, strict=True):
            port.replace_source_output(source.output(0))
        layer.validate_and_infer_types()
        alone = self._core.compile_model(ov.Model(layer.outputs(), [fed]), "CPU", _PLUG_IN)
        return [_tensor(array) for array in alone([inputs[0]]).to_tuple()]


def _by_reference(layer: Any, inputs: list[Any]) -> list[Any] | None:
    kind = layer.get_type_name()
    if kind == "ReadValue":
        return inputs or [_tensor(np.zeros(layer.shape, layer.get_element_type().to_dtype()))]
    with suppress(RuntimeError):
        if kind in _PRODUCTS:
            arrays = (one.data.astype(np.float32) for one in inputs)
            result = _PRODUCTS[kind](*arrays, **layer.get_attributes())
            return [_tensor(result.astype(layer.get_element_type().to_dtype()))]
        # Some layers size their results themselves, and others take them as they are.
        results = [
            ov.Tensor(port.get_element_type(), shape.to_shape() if shape.is_static else [0])
            for port in layer.outputs()
            for shape in [port.get_partial_shape()]
        ]
        if layer.evaluate(results, inputs):
            return results
    return None


def _tensor(array: Array) -> Any:
    tensor = ov.Tensor(ov.Type(array.dtype), list(array.shape))
    tensor.data[...] = array
    return tensor


def _mat_mul(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    pairs = (a, transpose_a), (b, transpose_b)
    first, second = (x.swapaxes(-1, -2) if flips and x.ndim > 1 else x for x, flips in pairs)
    return np.asarray(first @ second)


def _convolution(x: Array, weights: Array, **given: Any) -> Array:
    groups = len(weights) if weights.ndim > x.ndim else 1
    weights = weights.reshape(-1, *weights.shape[1 - x.ndim :])
    padding = {"pads": [*given["pads_begin"], *given["pads_end"]]}
    if given["auto_pad"] not in ("explicit", "notset"):
        padding = {"auto_pad": given["auto_pad"].upper()}
    steps = {key: given[key] for key in ("strides", "dilations")}
    return plain("Conv", x, weights, group=groups, **steps, **padding)


_PRODUCTS: dict[str, Callable[..., Array]] = {
    "MatMul": _mat_mul,
    "Convolution": _convolution,
    "GroupConvolution": _convolution,
}
