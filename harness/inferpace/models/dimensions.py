"""Choosing sizes for a model's dynamic dimensions, and checking shapes against its inputs."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence

from inferpace.errors import InputError, suggest
from inferpace.models.graph import Ports, TensorSpec
from inferpace.models.named_sizes import evaluate, formula_of, names_in
from inferpace.suite.shapes import EVERY_INPUT, ShapeRequest, format_shapes, parse_shapes
from inferpace.system.limits import COPIES, require_memory

Shape = tuple[int, ...]

_BATCH = re.compile("batch", re.IGNORECASE)
_NO_BATCH = re.compile("seq|len|time|frame|token|width|height|node|point|edge", re.IGNORECASE)
_BYTES_BESIDE_AN_ITEM = 100
"""Until they are joined, each item of a batch is an array of its own."""


def requested(ports: Ports, text: str | None) -> ShapeRequest:
    """What the user typed: sizes by name, and every shape that is given or follows from them."""
    shapes, sizes = parse_shapes(text) if text else ({}, {})
    if EVERY_INPUT in shapes:
        shapes = dict.fromkeys(ports, shapes[EVERY_INPUT])
    for name in shapes:
        require_input(ports, name)
    dimensions = _dimensions(ports)
    names = [name for one in dimensions for name in (one, *names_in(formula_of(one, dimensions)))]
    for name in sizes:
        if name not in names:
            fix = suggest(name, dict.fromkeys(names)) if names else "Give its shapes, as in x[1,8]."
            raise InputError(f"The model has no dimension called '{name}'. {fix}")
    for name, port in ports.items():
        filled = _filled(port, sizes, dimensions)
        if sizes and port.is_dynamic and all(isinstance(n, int) for n in filled):
            shapes.setdefault(name, tuple(map(int, filled)))
        if 0 in shapes.get(name, ()) and _has_no_items(port, shapes[name]):
            raise InputError(f"In '{text}', '{name}' has nothing to compute. Give a size above 0.")
    if ports and all(0 in shapes.get(name, ()) for name in ports):
        raise InputError(f"In '{text}', the model has nothing to compute. Give a size above 0.")
    return ShapeRequest(shapes, sizes)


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
    shapes, sizes = requested(ports, text)
    for name, port in ports.items():
        if batch and port.shape and port.shape[0] == 1:
            known = {name: shapes[name]} if name in shapes else {}
            shapes[name] = (batch, *complete_shapes({name: port}, known, sizes)[name][1:])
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


def size_of(ports: Ports, shapes: Mapping[str, Shape], batch: int) -> int:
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


def is_batch_axis(port: TensorSpec, axis: int) -> bool:
    """Whether an axis is dynamic and is called a batch, or leads and is called nothing else."""
    shape = port.shape or ()
    if not isinstance(dimension := shape[axis], str):
        return False
    has_named_batch = any(_BATCH.search(str(one)) for one in shape)
    leads = axis == 0 and not has_named_batch and not _NO_BATCH.search(dimension)
    return leads or bool(_BATCH.search(dimension))


def complete_shapes(
    ports: Ports, known: Mapping[str, Shape], named: Mapping[str, int]
) -> dict[str, Shape]:
    """Every input's shape. A named dimension has one size everywhere, and a batch defaults to 1."""
    sizes = dict(named) | {
        dimension: size
        for name, shape in known.items()
        for dimension, size in zip(ports[name].shape or (), shape, strict=False)
        if isinstance(dimension, str) and dimension != "?"
    }
    dimensions = _dimensions(ports)
    shapes = {
        name: known[name] if name in known else _filled(port, sizes, dimensions)
        for name, port in ports.items()
    }
    open_shapes = {n: s for n, s in shapes.items() if any(isinstance(size, str) for size in s)}
    if open_shapes:
        raise _asking_for_sizes(open_shapes, known, named, sizes, dimensions)
    return {name: tuple(map(int, shape)) for name, shape in shapes.items()}


def _dimensions(ports: Ports) -> list[str]:
    every = (size for port in ports.values() for size in port.shape or ())
    return list(dict.fromkeys(size for size in every if isinstance(size, str) and size != "?"))


def _has_no_items(port: TensorSpec, shape: Shape) -> bool:
    """Whether a zero in the shape is that of a batch, or of a size that the file has built in."""
    declared = port.shape or ()
    return len(declared) == len(shape) and any(
        not size and (is_batch_axis(port, axis) or not isinstance(declared[axis], str))
        for axis, size in enumerate(shape)
        if declared[axis] != 0
    )


def _filled(
    port: TensorSpec, sizes: Mapping[str, int], dimensions: list[str]
) -> tuple[int | str, ...]:
    """The input's shape, with the dimensions that cannot be worked out left as they are."""

    def size(axis: int, dimension: int | str) -> int | str:
        if isinstance(dimension, int):
            return dimension
        if dimension in sizes:
            return sizes[dimension]
        formula = formula_of(dimension, dimensions)
        if sizes.keys() >= set(names_in(formula)):
            return max(0, evaluate(formula, sizes))
        return 1 if is_batch_axis(port, axis) else dimension

    if port.shape is None:
        return ("...",)
    return tuple(size(axis, dimension) for axis, dimension in enumerate(port.shape))


def _asking_for_sizes(
    open_shapes: Mapping[str, tuple[int | str, ...]],
    known: Mapping[str, Shape],
    named: Mapping[str, int],
    sizes: Mapping[str, int],
    dimensions: list[str],
) -> InputError:
    """The error for dimensions without a size: by name, or for the nameless, by whole shapes."""
    nameless = {
        name: [size if isinstance(size, int) or size == "..." else "N" for size in shape]
        for name, shape in open_shapes.items()
        if {"?", "..."} & set(shape)
    }
    unknown = dict.fromkeys(
        needed
        for name, shape in open_shapes.items()
        for size in shape
        if isinstance(size, str) and name not in nameless
        for needed in names_in(formula_of(size, dimensions))
        if needed not in sizes
    )
    entries = [f"{name}={size}" for name, size in named.items()] + [f"{n}=N" for n in unknown]
    entries.append(format_shapes(nameless if named else {**known, **nameless}))
    what = [*unknown, *(f"the shape of {name}" for name in nameless)]
    return InputError(
        f"The model leaves {', '.join(what)} dynamic. Give "
        f"--shape {shlex.quote(','.join(filter(None, entries)))} with your sizes for N, or the "
        "same as `shape` in the suite."
    )
