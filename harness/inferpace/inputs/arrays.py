"""Reading users' arrays, and checking them against a model's inputs."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import IO

import numpy as np

from inferpace.errors import InputError
from inferpace.models import dimensions
from inferpace.models.dimensions import Shape
from inferpace.models.graph import Ports, TensorSpec
from inferpace.suite.shapes import format_shapes
from inferpace.system.files import require_content
from inferpace.system.limits import require_memory
from inferpace.tensors import Array, Tensors, write_arrays

_SUFFIXES = (".npy", ".npz")
_LARGEST_LIKELY_BATCH = 32
_NAMELESS = "arr_0"
"""What NumPy calls an array that was saved without a name."""


def is_array_file(path: Path) -> bool:
    """Whether the path's suffix is .npy or .npz."""
    return path.suffix.lower() in _SUFFIXES


def load_arrays(path: Path) -> Tensors:
    """The file's arrays by name. That of an `.npy` file has the name that `numpy.savez` gives."""
    require_content(path)
    try:
        with path.open("rb") as stream:
            fix = "If it is whole, split it into files with fewer samples, in one folder."
            # Twice, to leave memory for the samples that are made from it.
            require_memory(2 * _declared_size(stream), f"Reading {path}", fix)
            stream.seek(0)
            loaded = np.load(stream, allow_pickle=False)
            return {_NAMELESS: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is truncated, or is no .npy or .npz file of numbers. "
            "Save it again with numpy.save or numpy.savez."
        ) from None


def read_arrays(path: Path, ports: Ports) -> Tensors:
    """The file's arrays by input. A lone array without a name goes to the only input."""
    arrays = load_arrays(path)
    if list(arrays) != [_NAMELESS] or _NAMELESS in ports:
        return arrays
    if len(ports) != 1:
        raise InputError(
            f"{path} does not say which input it is for. Save an .npz with the names "
            f"{', '.join(ports)}, or give it as `inputs.NAME.file` in the suite."
        )
    return dict.fromkeys(ports, arrays[_NAMELESS])


def save_samples(samples: object, folder: Path, keyword: str) -> None:
    """Write a caller's sample, or each of a list of them, to a file that `read_arrays` takes."""
    is_one = isinstance(samples, Mapping) or hasattr(samples, "__array__")
    several = [samples] if is_one or not isinstance(samples, Iterable) else list(samples)
    if not several:
        raise InputError(f"`{keyword}` is empty. Give at least one sample.")
    for number, sample in enumerate(several):
        if not (isinstance(sample, Mapping) or hasattr(sample, "__array__")):
            raise InputError(
                f"`{keyword}` holds a {type(sample).__name__}. Give a path, an array, a dictionary "
                "of arrays by name, or a list of arrays or of such dictionaries."
            )
        named = sample if isinstance(sample, Mapping) else {_NAMELESS: sample}
        try:
            arrays = {str(name): np.asarray(value) for name, value in named.items()}
            write_arrays(folder / f"{number:08}.npz", arrays)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{keyword}[{number}] is no array of numbers: {error}") from None


def _declared_size(stream: IO[bytes]) -> int:
    """The bytes that the headers announce, which NumPy allocates before it reads."""
    if stream.read(2) != b"PK":
        stream.seek(0)
        return _array_size(stream)
    with zipfile.ZipFile(stream) as archive:
        return sum(_array_size(archive.open(member)) for member in archive.infolist())


def _array_size(stream: IO[bytes]) -> int:
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return math.prod(shape) * dtype.itemsize


def zipped(sources: Iterable[Iterable[Tensors]]) -> Iterator[Tensors]:
    """Join the sources sample by sample. One with a single sample goes with all the others'."""
    shared: Tensors = {}
    longer = []
    for source in map(iter, sources):
        if len(start := list(islice(source, 2))) == 1:
            shared |= start[0]
        else:
            longer.append(chain(start, source))
    for parts in zip_longest(*longer) if longer else [()]:
        if any(part is None for part in parts):
            raise InputError(
                "The inputs differ in their number of samples. Give each the same, or one."
            )
        yield shared | {name: array for part in parts for name, array in (part or {}).items()}


def as_rows(
    arrays: Tensors, ports: Ports, shapes: dict[str, Shape], *, are_items: bool
) -> tuple[Tensors, str | None]:
    """The arrays as a stack of samples of one row each, if that is the likelier meaning.

    If they could be either that or one batch, a sentence says which was chosen.
    """
    if not arrays.keys() <= ports.keys():
        return arrays, None
    fitting = {n: a for n, a in arrays.items() if a.ndim and a.ndim == len(ports[n].shape or ())}
    leading = {name: shapes.get(name, ports[name].shape or ())[0] for name in fitting}
    batched = {
        name: array
        for name, array in fitting.items()
        if len(array) > 1
        and (
            leading[name] == 1 or (name not in shapes and dimensions.is_batch_axis(ports[name], 0))
        )
    }
    if len({len(array) for array in batched.values()}) != 1:
        return arrays, None
    name, array = next(iter(batched.items()))
    stacked = arrays | {name: array[:, np.newaxis] for name, array in batched.items()}
    if are_items or 1 in (leading[name] for name in batched):
        return stacked, None
    rows, start = len(array), f"the {len(array)} rows of '{name}' are taken as"
    as_batch, as_samples = (format_shapes({name: (n, *array.shape[1:])}) for n in (rows, 1))
    if rows > _LARGEST_LIKELY_BATCH:
        return stacked, f"{start} {rows} samples; for one batch, give --shape '{as_batch}'"
    return arrays, f"{start} one batch; for {rows} samples, give --shape '{as_samples}'"


def split(
    arrays: Tensors, ports: Ports, shapes: dict[str, Shape], origin: str
) -> Iterator[Tensors]:
    """The samples in these arrays, checked against the inputs. An extra first axis is a stack."""
    series = []
    for name, array in arrays.items():
        try:
            dimensions.require_input(ports, name)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        port = ports[name]
        stacked = port.shape is not None and array.ndim == len(port.shape) + 1
        shape = array.shape[1:] if stacked else array.shape
        # Other axes may be empty, as that of a transformer's cache is at first.
        counts_items = stacked or name in dimensions.batch_inputs(ports)
        no_items = counts_items and array.shape[:1] == (0,)
        if not dimensions.fits(port, shape) or shapes.get(name, shape) != shape or no_items:
            wanted = f"{name}{list(shapes[name])}" if name in shapes else dimensions.describe(port)
            raise InputError(
                f"{origin} has the shape {list(array.shape)} where the model takes {wanted}. "
                "Give that shape, or a stack of such samples."
            )
        dimensions.require_memory_for(ports, {name: shape})
        series.append(_each(array if stacked else [array], port, origin))
    if not series:
        raise InputError(f"{origin} holds no arrays. Give one for an input: {', '.join(ports)}.")
    return zipped(series)


def _each(arrays: Iterable[Array], port: TensorSpec, origin: str) -> Iterator[Tensors]:
    return ({port.name: converted(np.asarray(one), port, origin)} for one in arrays)


def converted(array: Array, port: TensorSpec, origin: str) -> Array:
    """The array in the input's type. Raises InputError if that type cannot hold its values."""
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            values = np.asarray(array, dtype=port.dtype, order="C")
        if port.dtype.kind == "f":
            if np.array_equal(np.isfinite(values), np.isfinite(array)):
                return values
        elif np.array_equal(values, array):
            return values
    raise InputError(
        f"{origin} has {array.dtype} values that '{port.name}' cannot hold. Give {port.dtype}."
    )
