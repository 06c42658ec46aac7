"""A single-layer model, described without any runtime, and the formula that it must obey."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inferpace.tensors import Array, Tensors


@dataclass(frozen=True)
class CaseNode:
    """One ONNX node of a case's graph."""

    op: str
    inputs: Sequence[str]
    output: str
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """A small model of one operator, from input `x` to output `y`, with its formula in NumPy."""

    name: str
    shape: tuple[int, ...]
    nodes: Sequence[CaseNode]
    formula: Callable[[Array], Array]
    """Computes the right `y` from `x` in float64."""
    constants: Callable[[], Tensors] = dict
    values: tuple[float, float] = (-1, 1)
    max_abs: float = 1e-4
    native: Callable[[Any, Any], Any] | None = None
    """For OpenVINO: makes `y` of its operation set and `x`, where ONNX has no such operator."""


def weights(*shape: int) -> Array:
    """Random float32 weights between -1 and 1, the same on every call."""
    return np.random.RandomState(0).uniform(-1, 1, shape).astype(np.float32)


def windows(padded: Array, kernel: Sequence[int], stride: int, dilation: int = 1) -> Array:
    """The sliding windows of an NCHW array, by batch, channel, row, column and two kernel axes."""
    reach = [(size - 1) * dilation + 1 for size in kernel]
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(2, 3))
    picked: Array = every[:, :, ::stride, ::stride, ::dilation, ::dilation]
    return picked


def pad(x: Array, pads: Sequence[int], value: float = 0) -> Array:
    """An NCHW array with padding. `pads` are top, left, bottom and right, as in ONNX."""
    return np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=value)
