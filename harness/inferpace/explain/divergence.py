"""The first node at which two model files differ, both run by the reference runtime."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from inferpace.cells import Precision
from inferpace.drift.tolerance import Tolerance
from inferpace.explain.trace import Trace
from inferpace.models.onnx_network import Node
from inferpace.tensors import Array

_FIRST_CHECKED = 16


def first_difference(base: Trace, head: Trace, wrong_outputs: Collection[str]) -> Node | None:
    """The head's first node that leads to a wrong output through values that the base lacks.

    Values are matched by content, since a new export renames them, and may split or merge nodes.
    """
    alike = defaultdict(list)
    for name, tolerance in _inner_tolerances(base).items():
        alike[base.values[name].shape].append((base.values[name], tolerance))
    shared = {
        name
        for name, array in _inner(head).items()
        if any(_agree(twin, array, tolerance) for twin, tolerance in alike[array.shape])
    }
    network = head.network
    suspects = network.ancestors(wrong_outputs, (shared | network.constants) - set(wrong_outputs))
    by_chance = _differing_by_chance(head, shared)
    return next((node for node in suspects if node not in by_chance), None)


def _inner_tolerances(trace: Trace) -> dict[str, Tolerance]:
    """The tolerance of each value that the model computes, but for those drawn at random."""
    model, feed, inner = trace.network.with_all_outputs(), trace.feed, _inner(trace)
    if trace.random_nodes:
        # Random values are fed, since new ones in each run would be taken for rounding noise.
        nodes = trace.repeatable_nodes
        names = [value for node in nodes for value in node.writes if value in inner]
        if not names:
            return {}
        rest = trace.network.subgraph(nodes, trace.values, names)
        model, feed, inner = rest.model, rest.feed, rest.expected
    return trace.tolerances(model, feed, inner, Precision.F32)


def _differing_by_chance(head: Trace, shared: set[str]) -> set[Node]:
    """The random nodes, and those that they reach through values that the base lacks."""
    nodes, values = set(), set[str]()
    for node in head.network.nodes:
        if node in head.random_nodes or values.intersection(node.reads):
            nodes.add(node)
            values |= set(node.writes) - shared
    return nodes


def _inner(trace: Trace) -> dict[str, Array]:
    return {name: array for name, array in trace.values.items() if name not in trace.feed}


def _agree(ours: Array, theirs: Array, tolerance: Tolerance) -> bool:
    # A few elements are enough to rule out nearly every unrelated value.
    step = max(1, ours.size // _FIRST_CHECKED)
    return all(
        np.allclose(a, b, rtol=0, atol=tolerance.max_abs or 0, equal_nan=True)
        for a, b in ((ours.flat[::step], theirs.flat[::step]), (ours, theirs))
    )
