"""Two-dimensional convolution."""

from collections.abc import Iterator

import numpy as np

from inferpace.operators.case import Case, CaseNode, pad, weights, windows
from inferpace.tensors import Array

_SHAPE = (2, 16, 18, 21)
_FILTERS = 32


def cases() -> Iterator[Case]:
    """Convolutions with various kernels, strides, padding, groups and dilation."""
    yield _case("1x1", (1, 1))
    yield _case("3x3", (3, 3), pads=[1, 1, 1, 1])
    yield _case("5x3-stride2", (5, 3), stride=2)
    yield _case("uneven-pads", (3, 3), pads=[0, 1, 2, 0])
    yield _case("same-upper", (3, 4), stride=2, auto_pad="SAME_UPPER")
    yield _case("same-lower", (3, 4), stride=2, auto_pad="SAME_LOWER")
    yield _case("groups", (3, 3), groups=4)
    yield _case("depthwise", (3, 3), groups=_SHAPE[1], pads=[1, 1, 1, 1])
    yield _case("dilated", (3, 3), dilation=2, pads=[2, 2, 2, 2])


def _case(
    name: str,
    kernel: tuple[int, int],
    stride: int = 1,
    pads: list[int] | None = None,
    auto_pad: str | None = None,
    groups: int = 1,
    dilation: int = 1,
) -> Case:
    filters, bias = weights(_FILTERS, _SHAPE[1] // groups, *kernel), weights(_FILTERS)
    margins = _same(kernel, stride, auto_pad) if auto_pad else pads or [0] * 4

    def formula(x: Array) -> Array:
        seen = np.split(windows(pad(x, margins), kernel, stride, dilation), groups, axis=1)
        parts = zip(seen, np.split(filters.astype(np.float64), groups), strict=True)
        sums = np.concatenate([np.einsum("nchwij,fcij->nfhw", *part) for part in parts], axis=1)
        y: Array = sums + bias.reshape(-1, 1, 1)
        return y

    attributes = {
        "kernel_shape": kernel,
        "strides": [stride] * 2,
        "dilations": [dilation] * 2,
        "group": groups,
        **({"auto_pad": auto_pad} if auto_pad else {"pads": margins}),
    }
    node = CaseNode("Conv", ["x", "filters", "bias"], "y", attributes)
    return Case(name, _SHAPE, [node], formula, lambda: {"filters": filters, "bias": bias})


def _same(kernel: tuple[int, int], stride: int, mode: str) -> list[int]:
    totals = [
        (size - 1) // stride * stride + k - size for size, k in zip(_SHAPE[2:], kernel, strict=True)
    ]
    less, more = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
    return less + more if mode == "SAME_UPPER" else more + less
