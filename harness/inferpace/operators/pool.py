"""Max and average pooling."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from inferpace.operators.case import Case, CaseNode, pad, windows
from inferpace.tensors import Array

_GEOMETRIES = {
    "2x2": ((2, 2), 2, [0, 0, 0, 0]),
    "3x3-padded": ((3, 3), 1, [1, 1, 1, 1]),
    "3x2-uneven-pads": ((3, 2), 2, [0, 1, 2, 0]),
}


def cases() -> Iterator[Case]:
    """Each kind of pooling with each kernel, stride and padding."""
    for kind, geometry in product(["max", "average", "average-with-padding"], _GEOMETRIES):
        yield _case(kind, geometry)


def _case(kind: str, geometry: str) -> Case:
    kernel, stride, pads = _GEOMETRIES[geometry]

    def formula(x: Array) -> Array:
        # NaN stands for padding that is not counted.
        padded = pad(x, pads, 0 if kind == "average-with-padding" else np.nan)
        seen = windows(padded, kernel, stride)
        y: Array = np.nanmax(seen, (4, 5)) if kind == "max" else np.nanmean(seen, (4, 5))
        return y

    attributes: dict[str, object] = {"kernel_shape": kernel, "strides": [stride] * 2, "pads": pads}
    if kind != "max":
        attributes["count_include_pad"] = int(kind == "average-with-padding")
    node = CaseNode("MaxPool" if kind == "max" else "AveragePool", ["x"], "y", attributes)
    return Case(f"{kind}-{geometry}", (2, 16, 13, 14), [node], formula, max_abs=1e-5)
