"""What the harness needs to know of a model file, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inferpace.cells import Precision
from inferpace.tensors import Array

Rewrite = Callable[[Array], Array]


class NotReshapable(Exception):
    """A model depends on the sizes that it was exported with."""


@dataclass(frozen=True)
class Port:
    """An input of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """An open dimension is its name, or '?'. None: even the rank is open."""
    table_rows: int | None = None
    """If the values index a table, as token ids do, the size of that table."""

    @property
    def is_mask(self) -> bool:
        return "mask" in self.name.lower()


@dataclass(frozen=True)
class Graph:
    files: tuple[Path, ...]
    """The model, then its weight files."""
    inputs: dict[str, Port]
    outputs: dict[str, int | None]
    """The declared rank of each output."""
    precision: Precision
    """The coarsest format in the graph: what sets it apart from an FP32 original."""
    arithmetic: Precision
    """The same, but for weights that are only stored in 16 bits and computed with in 32."""
    inferred: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    """After a reshape, the shapes that shape inference promises for the outputs."""

    @property
    def path(self) -> Path:
        return self.files[0]

    @property
    def is_ir(self) -> bool:
        return is_ir(self.path)


def is_ir(path: Path) -> bool:
    return path.suffix.lower() == ".xml"
