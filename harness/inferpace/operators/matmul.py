"""Batched matrix products behind transposes, which runtimes fold into the product."""

from collections.abc import Iterator
from itertools import product

from inferpace.operators.case import Case, CaseNode, weights
from inferpace.tensors import Array

_BATCH, _ROWS, _INNER, _COLUMNS = 3, 17, 64, 33


def cases() -> Iterator[Case]:
    for left, right in product((False, True), repeat=2):
        yield _case(left, right)


def _case(turn_left: bool, turn_right: bool) -> Case:
    shape = (_BATCH, _INNER, _ROWS) if turn_left else (_BATCH, _ROWS, _INNER)
    w = weights(_BATCH, _COLUMNS, _INNER) if turn_right else weights(_BATCH, _INNER, _COLUMNS)
    turned = {"x": turn_left, "w": turn_right}

    def formula(x: Array) -> Array:
        y: Array = (x.swapaxes(1, 2) if turn_left else x) @ (w.swapaxes(1, 2) if turn_right else w)
        return y

    factors = [f"{name}t" if turn else name for name, turn in turned.items()]
    nodes = [CaseNode("Transpose", [n], f"{n}t", {"perm": [0, 2, 1]}) for n in turned if turned[n]]
    nodes.append(CaseNode("MatMul", factors, "y"))
    return Case("-".join(factors), shape, nodes, formula, lambda: {"w": w})
