"""What the harness needs to know of a model file, whatever its format."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inferpace.backends.types import Decoder
from inferpace.cells import Precision
from inferpace.tensors import Array

Rewrite = Callable[[Array], Array]

_MOST_VALUES_OF_A_SETTING = 8


class NotReshapable(Exception):
    """Raised for a model that depends on the sizes that it was exported with."""


@dataclass(frozen=True)
class TensorSpec:
    """An input of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """A dynamic dimension is its name, or '?'. None: even the rank is dynamic."""
    table_rows: int | None = None
    """If the values index a table, as token ids do, the size of that table."""
    sizing: bool = False
    """Its values decide a tensor's size, as the scales of a Resize do."""
    indexed_axis: str | None = None
    """If the values index an axis of a dynamic size, the name of that size."""
    counts: int | str | None = None
    """If the values say how many positions are valid, the number or name of all positions."""
    is_read: bool = True
    is_number: bool = False
    """Its values are only computed with, so that any will do."""

    @property
    def is_small(self) -> bool:
        """Whether each item of a batch has only a few values, as a setting or a size has."""
        if self.shape is None or any(isinstance(size, str) for size in self.shape[1:]):
            return False
        return math.prod(n for n in self.shape if isinstance(n, int)) <= _MOST_VALUES_OF_A_SETTING

    @property
    def is_mask(self) -> bool:
        """Whether the input's name says that it is a mask."""
        return "mask" in self.name.lower()

    @property
    def is_dynamic(self) -> bool:
        """Whether the input has a dynamic dimension or rank."""
        return self.shape is None or any(isinstance(size, str) for size in self.shape)

    @property
    def is_bytes(self) -> bool:
        """Whether the input holds 8-bit pixels or quantised values."""
        return self.dtype in (np.int8, np.uint8) and not self.is_mask


Ports = Mapping[str, TensorSpec]
"""A model's inputs by name."""


@dataclass(frozen=True)
class Selection:
    """A TopK or an NMS, and the outputs whose rows may come in the order in which it selects."""

    results: tuple[str, ...]
    keys: str | None
    """What it gives and what it ranks, as `ModelFormat.expose` names them. An NMS has no keys."""
    axis: int
    outputs: frozenset[str]
    is_sorted: bool = True
    is_largest: bool = True

    @property
    def indices(self) -> str:
        """The result that says which rows it selected."""
        return self.results[-1]


@dataclass(frozen=True)
class Graph:
    """A model file's inputs, outputs and precision, as its format found them."""

    files: tuple[Path, ...]
    """The model, then its weight files."""
    inputs: dict[str, TensorSpec]
    outputs: dict[str, int | None]
    """The declared rank of each output."""
    output_types: dict[str, str]
    """As NumPy names them, for the outputs that declare one."""
    precision: Precision
    """The coarsest format in the graph: what sets it apart from an FP32 original."""
    arithmetic: Precision
    """The same, but for weights that are only stored in 16 bits and computed with in 32."""
    inferred: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    """After a reshape, the shapes that shape inference promises for the outputs."""
    declared: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    """The shapes that the file states for its outputs."""
    may_be_random: bool = False
    """It has a random operator, so its outputs need not repeat themselves."""
    has_steps: bool = False
    """It rounds or compares values, so that its outputs may jump."""
    selections: tuple[Selection, ...] = ()
    can_saturate: bool = False
    """Its 8-bit products can overflow on an x86 CPU without VNNI."""
    updated_in_place: dict[str, str] = field(default_factory=dict)
    """The inputs whose only use is to be written on by attention, with the outputs that result."""
    decoder: Decoder | None = None
    """Set if it is measured by generating."""
    copied_from: "Graph | None" = None
    """For a copy with other shapes or names, the file that it was made from."""
    new_names: dict[str, str] = field(default_factory=dict)
    """In such a copy, the names that the file's own inputs and outputs have been given."""

    @property
    def as_exported(self) -> "Graph":
        """The graph of the user's own file, before any reshaping or renaming."""
        return self.copied_from or self

    @property
    def path(self) -> Path:
        """The model file itself, without its weight files."""
        return self.files[0]
