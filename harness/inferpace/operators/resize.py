"""Nearest and linear Resize, up and down, under each common mapping of coordinates."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from inferpace.operators.case import Case, CaseNode
from inferpace.tensors import Array

_SHAPE = (1, 8, 11, 13)
# These share no factor with the input's sizes, so no position lies on a tie between two pixels.
_SIZES = {"up": (24, 20), "down": (8, 6)}
_MODES = [
    ("nearest", "asymmetric"),
    ("linear", "asymmetric"),
    ("linear", "half_pixel"),
    ("linear", "align_corners"),
]


def cases() -> Iterator[Case]:
    """Each mode and mapping of coordinates, scaling up and scaling down."""
    for (mode, mapping), direction in product(_MODES, _SIZES):
        yield _case(mode, mapping, direction)


def _case(mode: str, mapping: str, direction: str) -> Case:
    height, width = _SIZES[direction]

    def shares(old: int, new: int) -> Array:
        """How much of each old pixel goes into each new one."""
        index = np.arange(new)
        position = {
            "asymmetric": index * old / new,
            "half_pixel": (index + 0.5) * old / new - 0.5,
            "align_corners": index * (old - 1) / (new - 1),
        }[mapping].clip(0, old - 1)
        position = np.floor(position) if mode == "nearest" else position
        tent: Array = np.maximum(0, 1 - np.abs(position[:, np.newaxis] - np.arange(old)))
        return tent

    def formula(x: Array) -> Array:
        y: Array = shares(_SHAPE[2], height) @ x @ shares(_SHAPE[3], width).T
        return y

    attributes = {"mode": mode, "coordinate_transformation_mode": mapping, "nearest_mode": "floor"}
    node = CaseNode("Resize", ["x", "", "", "sizes"], "y", attributes)
    sizes = np.array([*_SHAPE[:2], height, width], np.int64)
    name = f"{mode}-{mapping.replace('_', '-')}-{direction}"
    return Case(name, _SHAPE, [node], formula, lambda: {"sizes": sizes})
