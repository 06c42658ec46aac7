"""Input shapes as benchmark_app spells them, `x[1,3,224,224],mask[1,32]` or `[1,3,224,224]`, and
sizes by the names that the model gives them, `batch_size=1,sequence_length=16`."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inferpace.errors import InputError

EVERY_INPUT = ""
"""The name under which a shape without a name is kept."""

_MOST_DIGITS = 18
_ENTRY = re.compile(r"([^\[\],=]*)(?:\[([^\[\]]*)\]\s*|=([^\[\],=]*))(?:,|$)")


class ShapeRequest(NamedTuple):
    """What a text of shapes asks for."""

    shapes: dict[str, tuple[int, ...]]
    """By input."""
    sizes: dict[str, int]
    """By the name of a dimension."""


def parse_shapes(text: str) -> ShapeRequest:
    """The shapes and sizes in the text. Raises InputError if it is malformed."""
    entries = list(_ENTRY.finditer(text))
    if not entries or _ENTRY.sub("", text).strip():
        raise InputError(
            f"'{text}' is not a shape. Write '[1,3,224,224]', or 'x[1,3,224,224],mask[1,32]' "
            "for several inputs, or sizes by name, as in 'batch_size=1,sequence_length=16'."
        )
    shapes, sizes = {}, {}
    for name, dimensions, size in (entry.groups() for entry in entries):
        if dimensions is None:
            sizes[name.strip()] = _size(size, text)
        else:
            words = dimensions.split(",") if dimensions.strip() else []
            shapes[name.strip()] = tuple(_size(word, text) for word in words)
    if len(shapes) + len(sizes) < len(entries) or (EVERY_INPUT in shapes and len(entries) > 1):
        raise InputError(f"In '{text}', give each shape the name of a different input.")
    return ShapeRequest(shapes, sizes)


def format_shapes(shapes: Mapping[str, Sequence[object]]) -> str:
    """The shapes as text, in the form that `parse_shapes` reads."""
    return ",".join(f"{name}[{','.join(map(str, shape))}]" for name, shape in shapes.items())


def _size(word: str, text: str) -> int:
    word = word.strip()
    if len(word) > _MOST_DIGITS:
        raise InputError(f"In the shape '{text}', replace '{word}' with a smaller size.")
    if not word.isdecimal():
        raise InputError(f"In the shape '{text}', replace '{word}' with a size of 0 or more.")
    return int(word)
