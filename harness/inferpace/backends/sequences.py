"""Outputs that are no tensors of numbers, such as scikit-learn's maps, as tensors to compare."""

import zlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from inferpace.tensors import Array, Tensors


def as_tensors(outputs: Mapping[str, Any]) -> Tensors:
    """The outputs as arrays of numbers.

    A map becomes its values, in the order of its keys in `NAME.keys`, a sequence a stack of its
    items, and a text its checksum. Items of unlike shapes are joined flat, and `NAME.shapes`
    has their shapes.
    """
    tensors = {}
    for name, value in outputs.items():
        maps = [
            one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)
        ]
        if maps:
            tensors[f"{name}.keys"] = _as_array(sorted(maps[0]))
        if not isinstance(value, list):
            tensors[name] = _as_array(value)
            continue
        items = [_as_array(item) for item in value]
        if len({item.shape for item in items}) <= 1:
            tensors[name] = np.array(items)
        else:
            tensors[name] = np.concatenate([item.ravel() for item in items])
            tensors[f"{name}.shapes"] = np.array([size for item in items for size in item.shape])
    return tensors


def is_layout(name: str, outputs: Collection[str]) -> bool:
    """Whether a tensor only says how another of these outputs is laid out."""
    output, _, suffix = name.rpartition(".")
    return suffix in ("keys", "shapes") and output in outputs


def _as_array(value: Any) -> Array:
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)], np.float32)
    array = np.asarray(value)
    if array.dtype.kind == "U" or (array.dtype == object and value is not None):
        checksums = [zlib.crc32(str(text).encode()) for text in array.flat]
        return np.array(checksums, np.int64).reshape(array.shape)
    return array
