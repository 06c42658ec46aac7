"""Input shapes as benchmark_app spells them: `x[1,3,224,224],mask[1,32]` or `[1,3,224,224]`."""

import re
from collections.abc import Mapping, Sequence

from inferpace.errors import InputError

EVERY_INPUT = ""
"""The name under which a shape without a name is kept."""

_MOST_DIGITS = 18
_ENTRY = re.compile(r"\s*([^\[\],]*?)\s*\[([^\[\]]*)\]\s*(?:,|$)")


def parse_shapes(text: str) -> dict[str, tuple[int, ...]]:
    """The shapes in the text, by input name. Raises InputError if it is malformed."""
    entries = _ENTRY.findall(text)
    if not entries or _ENTRY.sub("", text).strip():
        raise InputError(
            f"'{text}' is not a shape. Write '[1,3,224,224]', or 'x[1,3,224,224],mask[1,32]' "
            "for several inputs."
        )
    shapes = {name: _dimensions(sizes, text) for name, sizes in entries}
    if len(shapes) < len(entries) or (EVERY_INPUT in shapes and len(shapes) > 1):
        raise InputError(f"In '{text}', give each shape the name of a different input.")
    return shapes


def format_shapes(shapes: Mapping[str, Sequence[object]]) -> str:
    """The shapes as text, in the form that `parse_shapes` reads."""
    return ",".join(f"{name}[{','.join(map(str, shape))}]" for name, shape in shapes.items())


def _dimensions(sizes: str, text: str) -> tuple[int, ...]:
    words = [word.strip() for word in sizes.split(",")] if sizes.strip() else []
    for word in words:
        if len(word) > _MOST_DIGITS:
            raise InputError(f"In the shape '{text}', replace '{word}' with a smaller size.")
        if not word.isdecimal() or int(word) == 0:
            raise InputError(f"In the shape '{text}', replace '{word}' with a size of 1 or more.")
    return tuple(map(int, words))
