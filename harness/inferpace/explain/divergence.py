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
    inner = _inner(base)
    tolerances = base.tolerances(base.network.with_all_outputs(), base.feed, inner, Precision.F32)
    alike = defaultdict(list)
    for name, array in inner.items():
        alike[array.shape].append((array, tolerances[name]))
    shared = {
        name
        for name, array in _inner(head).items()
        if any(_agree(twin, array, tolerance) for twin, tolerance in alike[array.shape])
    }
    network = head.network
    suspects = network.ancestors(wrong_outputs, (shared | network.constants) - set(wrong_outputs))
    return suspects[0] if suspects else None


def _inner(trace: Trace) -> dict[str, Array]:
    return {name: array for name, array in trace.values.items() if name not in trace.feed}


def _agree(ours: Array, theirs: Array, tolerance: Tolerance) -> bool:
    # A few elements are enough to rule out nearly every unrelated value.
    step = max(1, ours.size // _FIRST_CHECKED)
    return all(
        np.allclose(a, b, rtol=0, atol=tolerance.max_abs or 0, equal_nan=True)
        for a, b in ((ours.flat[::step], theirs.flat[::step]), (ours, theirs))
    )
