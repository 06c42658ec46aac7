"""Which outputs of an ONNX model depend on a random operator."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import onnx
from onnx import external_data_helper, numpy_helper

from inferpace.models.graph import RandomOperator

_RANDOM = ("RandomNormal", "RandomUniform", "Bernoulli", "Multinomial")
_DROPOUT_SWITCHES = slice(1, 3)
"""Its ratio and its training mode."""


@dataclass(frozen=True)
class _Value:
    operators: frozenset[RandomOperator] = frozenset()
    input: str | None = None
    """If the value is one of the model's inputs, that input's name."""
    constant: onnx.TensorProto | None = None

    @property
    def is_zero(self) -> bool:
        tensor = self.constant
        if tensor is None or external_data_helper.uses_external_data(tensor):
            return False
        return not numpy_helper.to_array(tensor).any()


_Scope = dict[str, _Value]
_Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]
_PLAIN = _Value()


def random_operators(model: onnx.ModelProto) -> dict[str, frozenset[RandomOperator]]:
    """For each output that may be random, the random operators on which it depends."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    inputs = {port.name: _Value(input=port.name) for port in model.graph.input}
    outputs = zip(model.graph.output, _graph(model.graph, inputs, functions), strict=True)
    return {port.name: value.operators for port, value in outputs if value.operators}


def _graph(graph: onnx.GraphProto, outer: _Scope, functions: _Functions) -> list[_Value]:
    scope = outer | {tensor.name: _Value(constant=tensor) for tensor in graph.initializer}
    return _follow(graph.node, scope, [port.name for port in graph.output], functions)


def _follow(
    nodes: Iterable[onnx.NodeProto], scope: _Scope, outputs: Iterable[str], functions: _Functions
) -> list[_Value]:
    for node in nodes:
        results = zip(node.output, _results(node, scope, functions), strict=False)
        scope |= {name: value for name, value in results if name}
    return [scope.get(name, _PLAIN) for name in outputs]


def _results(node: onnx.NodeProto, scope: _Scope, functions: _Functions) -> list[_Value]:
    inputs = [scope.get(name, _PLAIN) for name in node.input]
    if function := functions.get((node.domain, node.op_type, node.overload)):
        # Without itself, so that a function that calls itself is left for the runtime to refuse.
        others = {key: f for key, f in functions.items() if f is not function}
        arguments = dict(zip(function.input, inputs, strict=False))
        return _follow(function.node, arguments, function.output, others)
    if node.op_type == "Identity":
        return inputs
    if node.op_type == "Constant":
        return [_Value(constant=a.t) for a in node.attribute if a.HasField("t")]
    bodies = [_graph(a.g, scope, functions) for a in node.attribute if a.HasField("g")]
    if node.op_type == "If":
        return [_joined([*inputs, *branches]) for branches in zip(*bodies, strict=False)]
    inside = [value for body in bodies for value in body]
    return [_joined([*inputs, *inside, _own_randomness(node, inputs)])] * len(node.output)


def _own_randomness(node: onnx.NodeProto, inputs: list[_Value]) -> _Value:
    if node.op_type.startswith(_RANDOM):
        return _Value(frozenset({RandomOperator()}))
    if node.op_type == "Dropout" and any(node.input[2:]):
        switches = inputs[_DROPOUT_SWITCHES]
        if not any(switch.is_zero for switch in switches):
            return _Value(frozenset({RandomOperator(s.input for s in switches if s.input)}))
    return _PLAIN


def _joined(values: Iterable[_Value]) -> _Value:
    return _Value(frozenset(operator for value in values for operator in value.operators))
