"""Batched matrix products behind transposes, which runtimes fold into the product."""

from collections.abc import Iterator
from itertools import product

from inferpace.operators.case import Case, CaseNode, weights
from inferpace.tensors import Array

_BATCH, _ROWS, _INNER, _COLUMNS = 3, 17, 64, 33


def cases() -> Iterator[Case]:
    """A product with each combination of transposed factors."""
    for left, right in product((False, True), repeat=2):
        yield _case(left, right)


def _case(transpose_left: bool, transpose_right: bool) -> Case:
    shape = (_BATCH, _INNER, _ROWS) if transpose_left else (_BATCH, _ROWS, _INNER)
    w = weights(_BATCH, _COLUMNS, _INNER) if transpose_right else weights(_BATCH, _INNER, _COLUMNS)
    transposed = {"x": transpose_left, "w": transpose_right}

    def formula(x: Array) -> Array:
        left = x.swapaxes(1, 2) if transpose_left else x
        y: Array = left @ (w.swapaxes(1, 2) if transpose_right else w)
        return y

    factors = [f"{name}t" if transposed[name] else name for name in transposed]
    swap = {"perm": [0, 2, 1]}
    nodes = [
        CaseNode("Transpose", [name], f"{name}t", swap) for name in transposed if transposed[name]
    ]
    nodes.append(CaseNode("MatMul", factors, "y"))
    return Case("-".join(factors), shape, nodes, formula, lambda: {"w": w})
