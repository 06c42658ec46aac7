"""A single-layer model, described without any runtime, and the formula that it must obey."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inferpace.tensors import Array, Tensors


@dataclass(frozen=True)
class CaseNode:
    op: str
    inputs: Sequence[str]
    output: str
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """Its one input is `x` and its one output `y`."""

    name: str
    shape: tuple[int, ...]
    nodes: Sequence[CaseNode]
    formula: Callable[[Array], Array]
    """Given `x` in float64."""
    constants: Callable[[], Tensors] = dict
    values: tuple[float, float] = (-1, 1)
    max_abs: float = 1e-4
    native: Callable[[Any, Any], Any] | None = None
    """For OpenVINO: makes `y` of its operation set and `x`, where ONNX has no such operator."""


def weights(*shape: int) -> Array:
    return np.random.RandomState(0).uniform(-1, 1, shape).astype(np.float32)


def spelled(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def windows(padded: Array, kernel: Sequence[int], stride: int, dilation: int = 1) -> Array:
    """Of an NCHW array: batch, channel, row and column of each window, then its own two axes."""
    reach = [(size - 1) * dilation + 1 for size in kernel]
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(2, 3))
    picked: Array = every[:, :, ::stride, ::stride, ::dilation, ::dilation]
    return picked


def pad(x: Array, pads: Sequence[int], value: float = 0) -> Array:
    """`pads` are top, left, bottom and right, as in ONNX."""
    return np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=value)
