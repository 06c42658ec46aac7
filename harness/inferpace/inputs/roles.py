"""Made-up values that exercise a model: what each input is for, and what suits that.

A length of 0 or 1 would hide a broken model, and have it timed on almost no work.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from inferpace.errors import InputError
from inferpace.inputs.random_values import random_values
from inferpace.models.dimensions import Shape, is_batch_axis
from inferpace.models.graph import Ports, TensorSpec
from inferpace.tensors import Array


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({'|'.join(patterns)})(?![a-z])")


_POSITION = _words("position_?ids?", "pos_?ids?", "positions", "cache_position")
_ITEM_NUMBER = _words("beam_idx")
_LENGTH = _words("(seq)?len(gth)?s?", "n(um)?_(frames|tokens|samples)")
_LIMIT = _words("max", "min", "out(put)?", "target")
_IMAGE_SIZE = _words(r"(im|img|image|orig\w*)_(shape|size)s?")
_SCALE = _words("scales?", "temperature", "speed", "sigma", "std")
_CACHE = _words("past", "cache")
_SEQUENCE = re.compile("seq|len|time|frame|token|sample|phoneme|^t$", re.IGNORECASE)
_SEGMENT = _words("token_type_ids", "segment_ids")


@dataclass(frozen=True)
class MadeUp:
    """The values for one sample's inputs that the user left open."""

    ports: Ports
    shapes: Mapping[str, Shape]
    seed: int
    sample: int

    def values(self, port: TensorSpec) -> Array:
        """Values that suit the input's role. Raises InputError if it has none that is known."""
        name, shape = _snake_case(port.name), self.shapes[port.name]
        is_integer = port.dtype.kind in "iu" and not port.is_bytes
        if port.is_mask or 0 in shape:
            return self._random(port)
        if port.dtype.kind == "b":
            is_switch = _CACHE.search(name) and port.is_small
            return np.full(shape, self._cached() > 0) if is_switch else self._random(port)
        if is_integer and _POSITION.search(name):
            return self._counting(port, self._cached())
        if is_integer and _ITEM_NUMBER.search(name):
            return self._counting(port, 0)
        if rows := port.table_rows or self._size_named(port.indexed_axis):
            return np.floor(self._random(port, (0, rows - 1))).astype(port.dtype)
        is_named_length = _LENGTH.search(name) and not _LIMIT.search(name) and port.is_small
        # A float may be a share of the length, unless it is compared with positions as it is.
        if (isinstance(port.counts, int) and port.is_small) or (
            is_integer and (port.counts or is_named_length)
        ):
            return self._lengths(port, name)
        if _IMAGE_SIZE.search(name) and port.is_small:
            return self._image_size(port)
        if port.sizing:
            raise _asking_for(port, "decides the size of a tensor")
        if _SCALE.search(name) and port.is_small and not is_integer:
            return self._random(port, (0.5, 1.5)) if self.sample else np.ones(shape, port.dtype)
        if port.counts and port.is_small:
            raise _asking_for(port, "is a length")
        takes_any = not port.is_read or _SEGMENT.search(name)
        if is_integer and not (takes_any or (port.is_number and not port.is_small)):
            raise _asking_for(port, "holds integers, and nothing shows which ones it expects")
        return self._random(port)

    def _random(self, port: TensorSpec, bounds: tuple[float, float] | None = None) -> Array:
        if bounds and port.dtype.kind != "f":
            bounds = bounds[0], min(bounds[1], np.iinfo(port.dtype).max)
        return random_values(port, self.shapes[port.name], bounds, self.seed, self.sample)

    def _counting(self, port: TensorSpec, start: int) -> Array:
        shape = self.shapes[port.name]
        numbers = start + np.arange(shape[-1] if shape else 1)
        if port.table_rows:
            numbers = numbers.clip(max=port.table_rows - 1)
        return np.resize(numbers, shape).astype(port.dtype)

    def _lengths(self, port: TensorSpec, name: str) -> Array:
        """The whole length for the sample that is timed. The others end in padding, as masks do."""
        if _CACHE.search(name):
            return np.full(self.shapes[port.name], self._cached(), port.dtype)
        counts = port.counts
        whole = counts if isinstance(counts, int) else self._size_named(counts)
        if not (whole := whole or self._sequence_length(port)):
            raise _asking_for(port, "is a length, and nothing shows of what")
        # Where it sizes a tensor, that must fit the padded input.
        can_pad = self.sample and counts and not port.sizing
        return np.full(self.shapes[port.name], whole - whole // 4 if can_pad else whole, port.dtype)

    def _sequence_length(self, port: TensorSpec) -> int | None:
        """The length of the input that this one is named after, or that all the others have."""
        others = [one for one in self.ports.values() if not (one.is_small or _is_cache(one))]
        if "total" in port.name:
            others = [one for one in others if one.is_mask]
        namesakes = [one for one in others if port.name.startswith(one.name.removesuffix("s"))]
        sizes = {size for one in namesakes or others for size in self._sequence_sizes(one)}
        return sizes.pop() if len(sizes) == 1 else None

    def _sequence_sizes(self, port: TensorSpec) -> list[int]:
        shape, declared = self.shapes[port.name], port.shape or ()
        dynamic = [
            axis
            for axis, size in enumerate(declared)
            if isinstance(size, str) and not is_batch_axis(port, axis)
        ]
        named = [axis for axis in dynamic if _SEQUENCE.search(str(declared[axis]))]
        return [shape[axis] for axis in named or dynamic or range(1, len(shape))]

    def _cached(self) -> int:
        """How many earlier positions a decoder's cache holds."""
        for port in filter(_is_cache, self.ports.values()):
            if "encoder" not in port.name and len(sizes := self._sequence_sizes(port)) == 1:
                return sizes[0]
        return 0

    def _image_size(self, port: TensorSpec) -> Array:
        images = [shape for shape in self.shapes.values() if len(shape) == 4 and 3 in shape[1::2]]
        if len(images) != 1 or self.shapes[port.name][-1:] != (2,):
            raise _asking_for(port, "is the size of an image")
        size = images[0][2:] if images[0][1] == 3 else images[0][1:3]
        return np.resize(size, self.shapes[port.name]).astype(port.dtype)

    def _size_named(self, dimension: str | None) -> int | None:
        for name, port in self.ports.items():
            if dimension not in (None, "?") and dimension in (port.shape or ()):
                return self.shapes[name][(port.shape or ()).index(dimension)]
        return None


def how_to_give(port: TensorSpec) -> str:
    """The ways in which the user can give an input's values, as the end of a sentence."""
    shape = port.shape or ()
    count = shape[-1] if port.is_small and shape and isinstance(shape[-1], int) else 1
    value = "N" if count == 1 else f"[{','.join('N' * count)}]"
    key = port.name if re.fullmatch(r"[\w-]+", port.name) else f'"{port.name}"'
    return (
        f"--inputs {shlex.quote(f'{port.name}={value}')} with your own values for N, --inputs "
        f"with a file, or in the suite inputs.{key}.value or inputs.{key}.range"
    )


def _asking_for(port: TensorSpec, why: str) -> InputError:
    return InputError(
        f"Values for '{port.name}' cannot be made up: it {why}. Give {how_to_give(port)}."
    )


def _is_cache(port: TensorSpec) -> bool:
    return port.dtype.kind == "f" and bool(_CACHE.search(_snake_case(port.name)))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
