"""Mean-variance normalisation, with eps added to the variance."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from inferpace.operators.case import Case, CaseNode
from inferpace.tensors import Array, Tensors

_SHAPES = [(2, 64, 15, 15), (2, 2, 33, 65), (2, 64, 24, 32, 40)]


def cases() -> Iterator[Case]:
    """Each shape across channels or not, with and without the variance, plain and blocked."""
    for shape, (across, normalised, blocked) in product(_SHAPES, product((False, True), repeat=3)):
        wide = shape == _SHAPES[0] and across and normalised and blocked
        yield _case((2, 640, 15, 15) if wide else shape, across, normalised, blocked, 1e-5)
    yield _case((1, 64, 32, 32, 32), across=False, normalised=True, blocked=True, eps=1e-3)


def _case(
    shape: tuple[int, ...], across: bool, normalised: bool, blocked: bool, eps: float
) -> Case:
    """One case. `blocked` puts an identity Conv in front, so the runtime picks its own layout."""
    axes = list(range(1 if across else 2, len(shape)))
    ones, zeros = [1] * (len(shape) - 2), [0] * (len(shape) - 2)

    def formula(x: Array) -> Array:
        centred: Array = x - x.mean(tuple(axes), keepdims=True)
        return centred / np.sqrt(x.var(tuple(axes), keepdims=True) + eps) if normalised else centred

    def constants() -> Tensors:
        identity = np.eye(shape[1], dtype=np.float32).reshape(shape[1], shape[1], *ones)
        return {"identity": identity, "eps": np.array(eps, np.float32)}

    def native(ops: Any, x: Any) -> Any:
        if blocked:
            x = ops.convolution(x, constants()["identity"], ones, zeros, zeros, ones)
        return ops.mvn(x, np.array(axes), normalised, eps, "inside_sqrt")

    # ONNX's own MeanVarianceNormalization has a fixed eps, and adds it to the deviation.
    source = "fed" if blocked else "x"
    nodes = [CaseNode("Conv", ["x", "identity"], source, {"kernel_shape": ones})] if blocked else []
    nodes += [
        CaseNode("ReduceMean", [source], "mean", {"axes": axes}),
        CaseNode("Sub", [source, "mean"], "centred" if normalised else "y"),
    ]
    if normalised:
        nodes += [
            CaseNode("Mul", ["centred", "centred"], "square"),
            CaseNode("ReduceMean", ["square"], "variance", {"axes": axes}),
            CaseNode("Add", ["variance", "eps"], "raised"),
            CaseNode("Sqrt", ["raised"], "deviation"),
            CaseNode("Div", ["centred", "deviation"], "y"),
        ]
    traits = {"across": across, "norm": normalised, "blocked": blocked}
    name = "-".join(["x".join(map(str, shape)), *(trait for trait in traits if traits[trait])])
    # The values are off centre, so that there is a mean to remove.
    return Case(name, shape, nodes, formula, constants, values=(-1, 2), native=native)
