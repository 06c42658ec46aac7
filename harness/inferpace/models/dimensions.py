"""Choosing sizes for a model's dynamic dimensions, and checking shapes against its inputs."""

import math
import re
from collections.abc import Mapping, Sequence

from inferpace.errors import InputError, suggest
from inferpace.models.graph import Ports, TensorSpec
from inferpace.suite.shapes import EVERY_INPUT, format_shapes, parse_shapes
from inferpace.system.limits import COPIES, require_memory

Shape = tuple[int, ...]

_BATCH = re.compile("batch", re.IGNORECASE)
_NO_BATCH = re.compile("seq|len|time|frame|token|width|height|node|point|edge", re.IGNORECASE)
_BYTES_BESIDE_AN_ITEM = 100
"""Until they are joined, each item of a batch is an array of its own."""


def requested_shapes(ports: Ports, text: str | None) -> dict[str, Shape]:
    """The shapes that the user typed, by input."""
    shapes = parse_shapes(text) if text else {}
    if EVERY_INPUT in shapes:
        shapes = dict.fromkeys(ports, shapes[EVERY_INPUT])
    for name in shapes:
        require_input(ports, name)
    return shapes


def require_input(ports: Ports, name: str) -> None:
    """Raise InputError if the model has no input of that name."""
    if name not in ports:
        raise InputError(f"The model has no input '{name}'. {suggest(name, ports)}")


def fits(port: TensorSpec, shape: Sequence[int]) -> bool:
    """Whether the input takes this shape."""
    return port.shape is None or agrees(port.shape, shape)


def agrees(declared: Sequence[int | str], shape: Sequence[int | str]) -> bool:
    """Whether a shape has the declared rank, and the declared size wherever that is static."""
    return len(shape) == len(declared) and all(
        isinstance(wanted, str) or wanted == size
        for wanted, size in zip(declared, shape, strict=True)
    )


def required_shapes(ports: Ports, text: str | None, batch: int | None) -> dict[str, Shape]:
    """The shapes that the model must be able to take. A built-in batch of 1 becomes `batch`."""
    shapes = requested_shapes(ports, text)
    for name, port in ports.items():
        if batch and port.shape and port.shape[0] == 1:
            known = {name: shapes[name]} if name in shapes else {}
            shapes[name] = (batch, *complete_shapes({name: port}, known)[name][1:])
    require_memory_for(ports, shapes)
    return shapes


def batch_inputs(ports: Ports, *, by_name: bool = False) -> list[str]:
    """The inputs whose first axis is dynamic and, with `by_name`, is also called a batch."""
    leading = {name: port.shape[0] for name, port in ports.items() if port.shape}
    return [
        name
        for name, axis in leading.items()
        if isinstance(axis, str) and (not by_name or _BATCH.search(axis) or axis == "N")
    ]


def size_of(ports: Ports, shapes: Mapping[str, Shape], batch: int = 1) -> int:
    """The bytes of a sample. Inputs without a batch axis are in a batch only once."""
    joined = batch_inputs(ports)
    return sum(
        math.prod(shape) * ports[name].dtype.itemsize * (batch if name in joined else 1)
        for name, shape in shapes.items()
    )


def require_memory_for(ports: Ports, shapes: Mapping[str, Shape], batch: int = 1) -> None:
    """Raise InputError if a batch of samples of these shapes would not fit in memory."""
    size = size_of(ports, shapes, batch) + _BYTES_BESIDE_AN_ITEM * batch
    what = f"A batch of {batch} samples" if batch > 1 else "A sample"
    fix = "Choose a smaller shape or batch." if batch > 1 else "Choose a smaller shape."
    require_memory(COPIES * size, f"{what} of {format_shapes(shapes)}", fix)


def describe(port: TensorSpec) -> str:
    """The input's name and shape for a message, such as `x[batch,3]`."""
    return format_shapes({port.name: ("...",) if port.shape is None else port.shape})


def complete_shapes(ports: Ports, known: Mapping[str, Shape]) -> dict[str, Shape]:
    """Every input's shape. A named dimension has one size everywhere, and a batch defaults to 1."""
    sizes = {
        dimension: size
        for name, shape in known.items()
        for dimension, size in zip(ports[name].shape or (), shape, strict=False)
        if isinstance(dimension, str) and dimension != "?"
    }
    shapes = {
        name: known[name] if name in known else _filled(port, sizes) for name, port in ports.items()
    }
    every_size = (size for shape in shapes.values() for size in shape)
    if unknown := dict.fromkeys(size for size in every_size if isinstance(size, str)):
        raise InputError(
            f"The model leaves {', '.join(unknown)} dynamic. Put in the size and give "
            f"--shape '{format_shapes(shapes)}', or the same as `shape` in the suite."
        )
    return {name: tuple(map(int, shape)) for name, shape in shapes.items()}


def _filled(port: TensorSpec, sizes: Mapping[str, int]) -> tuple[int | str, ...]:
    if port.shape is None:
        return (f"<shape of {port.name}>",)
    named_batch = any(_BATCH.search(str(dimension)) for dimension in port.shape)

    def size(axis: int, dimension: int | str) -> int | str:
        if isinstance(dimension, int):
            return dimension
        if dimension in sizes:
            return sizes[dimension]
        leads = axis == 0 and not named_batch and not _NO_BATCH.search(dimension)
        if leads or _BATCH.search(dimension):
            return 1
        return f"<axis {axis} of {port.name}>" if dimension == "?" else f"<{dimension}>"

    return tuple(size(axis, dimension) for axis, dimension in enumerate(port.shape))
