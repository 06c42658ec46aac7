"""Ranking layers by the error that each adds at reduced precision.

Each layer runs alone on the FP32 model's own values. The FP32 model then carries its result to the
outputs, so that every layer's error is measured in the same place.
"""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np

from inferpace.drift.padding import without_padding
from inferpace.errors import CellFailure
from inferpace.explain.trace import Trace
from inferpace.models.dataflow import KEEPING_VALUES
from inferpace.models.onnx_network import Node, Subgraph
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.tensors import Array, Tensors

_FP32_ROUNDING = 1e-5
"""A layer whose own error is smaller was computed in FP32."""
_BOOKKEEPING = ("Quantize", "Dequantize", "DynamicQuantize", *KEEPING_VALUES)


@dataclass(frozen=True)
class AddedError:
    """The error that one layer adds, in its own result and at the model's outputs."""

    name: str
    op: str
    nodes: tuple[str, ...]
    own: float
    """Errors are lengths, as a share of the right value's. Infinite: NaN, or another shape."""
    at_outputs: float | None = None
    """None if the time ran out first."""


@dataclass(frozen=True)
class Ranking:
    """A model's layers by the error that each adds. Its fields are JSON keys."""

    layers: tuple[AddedError, ...]
    """The worst first. Those that add no more than FP32 would are left out."""
    whole: float
    """The error at the outputs with all layers together."""
    skipped: tuple[str, ...]
    """The layers that the runtime cannot run alone."""


def rank_layers(
    exact: Trace,
    reduced: Trace,
    outputs: Collection[str],
    runtime: SubgraphRunner,
    budget: float,
    on_layer: Callable[[str], object],
) -> Ranking:
    """Measure each layer's error, and follow it to the outputs while `budget` seconds last.

    `reduced` is a quantised or 16-bit file's trace, or `exact` if only the device rounds.
    `outputs` names those at which errors are measured.
    """
    rounded, skipped = [], []
    for subgraph, original in _layers(exact, reduced):
        main = _main_node(subgraph)
        on_layer(main.name)
        try:
            results = runtime.run(subgraph.model, subgraph.feed)
        except CellFailure:
            results = {}
        if not results:
            skipped.append(main.name)
        for result in results.values():
            if (own := _distance(exact.values[original], result)) > _FP32_ROUNDING:
                names = tuple(node.name for node in subgraph.nodes)
                rounded.append((AddedError(main.name, main.op, names, own), {original: result}))
    # Each of these runs most of the model, so the likeliest go first.
    deadline = monotonic() + budget
    layers = []
    for layer, results in sorted(rounded, key=lambda both: -both[0].own):
        on_layer(layer.name)
        has_time = monotonic() < deadline
        error = _error_at_outputs(exact, outputs, layer, results) if has_time else None
        layers.append(replace(layer, at_outputs=error))
    layers.sort(key=lambda layer: layer.at_outputs or 0, reverse=True)
    (whole,) = runtime.run_whole([reduced.feed])
    return Ranking(tuple(layers), _output_error(exact, outputs, whole), tuple(skipped))


def _error_at_outputs(
    exact: Trace, outputs: Collection[str], layer: AddedError, results: Tensors
) -> float:
    with suppress(CellFailure):
        if layer.own < math.inf:
            return _output_error(exact, outputs, exact.outputs_given(results))
    return math.inf


def _layers(exact: Trace, reduced: Trace) -> Iterator[tuple[Subgraph, str]]:
    """The nodes between values that both files have, each with the FP32 name of its result."""
    network, shared = reduced.network, _shared_values(exact, reduced)
    with np.errstate(over="ignore"):
        values = reduced.values | {
            name: exact.values[original].astype(reduced.values[name].dtype)
            for name, original in shared.items()
        }
    known = shared.keys() | network.constants
    for name, original in shared.items():
        nodes = network.ancestors([name], known)
        moves_only = all(node.op in KEEPING_VALUES - {"Cast"} for node in nodes)
        is_random = reduced.random_nodes.intersection(nodes)
        if values[name].dtype.kind == "f" and not (moves_only or is_random):
            yield network.subgraph(nodes, values, [name]), original


def _shared_values(exact: Trace, reduced: Trace) -> dict[str, str]:
    """A map from each value's name in the reduced file to its name in the FP32 one."""
    shared: dict[str, str] = {}
    for name, array in reduced.values.items():
        twin = exact.values.get(name)
        if twin is None or twin.shape != array.shape or name in reduced.network.constants:
            continue
        if (twin.dtype.kind == "f") == (array.dtype.kind == "f"):
            as_it_is = reduced is exact or name in reduced.feed
            rounded = [] if as_it_is else _requantised(reduced, name)
            shared |= dict.fromkeys(rounded or [name], name)
    return shared


def _requantised(trace: Trace, name: str) -> list[str]:
    """The value after its QuantizeLinear and DequantizeLinear, which may stand in for a Relu."""
    readers = trace.network.readers
    if any(node.op != "QuantizeLinear" for node in readers[name]):
        return []
    after = [node for first in readers[name] for node in readers[first.writes[0]]]
    return [node.writes[0] for node in after if node.op == "DequantizeLinear"]


def _main_node(subgraph: Subgraph) -> Node:
    """The node that names a layer: a product if it has one, or else its last real work."""
    return max(
        reversed(subgraph.nodes),
        key=lambda node: (
            any(word in node.op for word in ("Conv", "MatMul", "Gemm")),
            not node.op.startswith(_BOOKKEEPING),
        ),
    )


def _output_error(exact: Trace, outputs: Collection[str], results: Tensors) -> float:
    ((expected, actual),) = without_padding([(exact.outputs, results)], [exact.feed])
    return max((_distance(expected[n], actual[n]) for n in outputs if n in actual), default=0.0)


def _distance(expected: Array, actual: Array) -> float:
    if expected.shape != actual.shape:
        return math.inf
    finite = np.isfinite(expected)
    wanted, got = expected[finite].astype(np.float64), actual[finite].astype(np.float64)
    gap = math.sqrt(np.square(wanted - got).sum())
    return gap / (math.sqrt(np.square(wanted).sum()) or 1) if math.isfinite(gap) else math.inf
