"""Random values that are valid for an input."""

import math
import zlib

import numpy as np

from inferpace.errors import InputError
from inferpace.models.graph import TensorSpec
from inferpace.tensors import Array, blocks


def random_values(
    port: TensorSpec,
    shape: tuple[int, ...],
    bounds: tuple[float, float] | None,
    seed: int,
    sample: int,
) -> Array:
    """One sample's random values for an input, with the same bits on every machine."""
    if bounds is None and port.is_mask:
        return _mask(port, shape, padded=sample > 0)
    # NumPy has frozen RandomState's stream, unlike Generator's.
    random = np.random.RandomState([seed, sample, zlib.crc32(port.name.encode())])
    values = np.empty(shape, port.dtype)
    if port.dtype.kind == "f":
        low, high = bounds or (-1, 1)
        for part in blocks(values):
            part[:] = low + (high - low) * random.random_sample(part.size)
    else:
        low, high = _integer_bounds(port, bounds)
        for part in blocks(values):
            part[:] = random.randint(low, high + 1, part.size, dtype=np.int64)
    return values


def _mask(port: TensorSpec, shape: tuple[int, ...], *, padded: bool) -> Array:
    """A mask: all ones for the sample that is timed. In the others, the last quarter is padding."""
    mask = np.ones(shape, port.dtype)
    if padded and shape:
        mask[..., shape[-1] - shape[-1] // 4 :] = 0
    return mask


def _integer_bounds(port: TensorSpec, bounds: tuple[float, float] | None) -> tuple[int, int]:
    if port.dtype.kind == "b":
        least, most = 0, 1
    else:
        least, most = np.iinfo(port.dtype).min, min(np.iinfo(port.dtype).max, 2**62)
    if bounds:
        low, high = math.ceil(bounds[0]), math.floor(bounds[1])
        if not least <= low <= high <= most:
            raise InputError(
                f"The range {list(bounds)} does not suit '{port.name}', which is {port.dtype}. "
                f"Choose whole numbers from {least} to {most}."
            )
        return low, high
    if port.table_rows:
        return 0, min(port.table_rows - 1, most)
    # Bytes are pixels or quantised values. Wider integers index something of unknown size.
    return (least, most) if port.dtype.itemsize == 1 else (0, 1)
