"""Softmax along each axis, and on values that overflow unless their largest is taken off."""

from collections.abc import Iterator

import numpy as np

from inferpace.operators.case import Case, CaseNode
from inferpace.tensors import Array


def cases() -> Iterator[Case]:
    """Softmax along the default axis, along each axis, and on large values."""
    yield _case("default-axis", None)
    for axis in range(4):
        yield _case(f"axis{axis}", axis)
    yield _case("large-values", 1, (90, 110))


def _case(name: str, axis: int | None, values: tuple[float, float] = (-5, 5)) -> Case:
    def formula(x: Array) -> Array:
        y: Array = np.exp(x) / np.exp(x).sum(-1 if axis is None else axis, keepdims=True)
        return y

    node = CaseNode("Softmax", ["x"], "y", {} if axis is None else {"axis": axis})
    return Case(name, (2, 19, 7, 33), [node], formula, values=values, max_abs=1e-5)
