"""Giving a second export the names that the first has for its inputs and outputs."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from inferpace.errors import InputError, quoted, suggest
from inferpace.models.dataflow import DeclaredShape
from inferpace.models.formats import format_of
from inferpace.models.graph import Graph


class _Port(NamedTuple):
    shape: DeclaredShape | None
    dtype: str | None

    def resembles(self, other: "_Port") -> bool:
        """Whether nothing that either declares tells the two apart, precision aside."""
        if self.dtype and other.dtype and _kind(self.dtype) != _kind(other.dtype):
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            a == b or isinstance(a, str) or isinstance(b, str)
            for a, b in zip(self.shape, other.shape, strict=True)
        )


def renamed(graph: Graph, names: Mapping[str, str], folder: Path) -> Graph:
    """The graph or, if there are names to change, a copy in `folder` that has the new ones."""
    own = [*graph.inputs, *graph.outputs]
    for name in names:
        if name not in own:
            raise InputError(f"It has no input or output '{name}' to rename. {suggest(name, own)}")
    if len({names.get(name, name) for name in own}) < len(set(own)):
        raise InputError("After renaming, two of its inputs or outputs would have the same name.")
    if not names:
        return graph
    folder.mkdir(exist_ok=True)
    copy = format_of(graph.path).rename(graph, names, folder)
    new_names = graph.new_names | dict(names)
    return replace(copy, copied_from=graph.as_exported, new_names=new_names)


def paired_names(graph: Graph, original: Graph) -> dict[str, str]:
    """The original's name for each input and output that has another name here.

    Raises InputError if shapes and types leave a doubt.
    """
    return _paired(_inputs(graph), _inputs(original)) | _paired(_outputs(graph), _outputs(original))


def _paired(own: dict[str, _Port], original: dict[str, _Port]) -> dict[str, str]:
    new = [name for name in own if name not in original]
    candidates = {
        lost: [name for name in new if own[name].resembles(port)]
        for lost, port in original.items()
        if lost not in own
    }
    for lost, names in candidates.items():
        rivals = [other for other in candidates if set(names) & set(candidates[other])]
        if len(names) > 1 or len(rivals) > 1:
            option = shlex.quote(f"{names[0]}={lost}")
            raise InputError(
                f"Cannot tell which of its {quoted(names)} is which of the original's "
                f"{quoted(rivals)}. Say so for each, as in --rename {option}, or in the suite "
                f'with rename = {{ "{names[0]}" = "{lost}" }}.'
            )
    return {names[0]: lost for lost, names in candidates.items() if names}


def _inputs(graph: Graph) -> dict[str, _Port]:
    return {name: _Port(port.shape, port.dtype.name) for name, port in graph.inputs.items()}


def _outputs(graph: Graph) -> dict[str, _Port]:
    return {n: _Port(graph.declared.get(n), graph.output_types.get(n)) for n in graph.outputs}


def _kind(dtype: str) -> str:
    return np.dtype(dtype).kind.replace("u", "i")
