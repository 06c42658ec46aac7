"""What the harness needs to know of a model file, whatever its format."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inferpace.cells import Precision
from inferpace.tensors import Array, Tensors

Rewrite = Callable[[Array], Array]
RandomOperator = frozenset[str]
"""A random operator, as the model's inputs of which any one switches it off by being zero."""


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
    random_operators: dict[str, frozenset[RandomOperator]] = field(default_factory=dict)
    """By output, the random operators on which it depends."""
    sums: frozenset[str] = frozenset()
    """The outputs that are a sum or a mean, but for some scaling."""
    reshaped_from: "Graph | None" = None
    """For a copy whose dimensions were made dynamic, the file that it was made from."""

    @property
    def as_exported(self) -> "Graph":
        """The graph of the user's own file, before any reshaping."""
        return self.reshaped_from or self

    @property
    def path(self) -> Path:
        """The model file itself, without its weight files."""
        return self.files[0]

    def random_outputs(self, samples: Iterable[Tensors]) -> set[str]:
        """The outputs that depend on a random operator which some sample leaves switched on."""
        return {
            name
            for sample in (samples if self.random_operators else ())
            for name, operators in self.random_operators.items()
            if any(all(sample[switch].any() for switch in switches) for switches in operators)
        }
