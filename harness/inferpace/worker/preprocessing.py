"""From a decoded image to an input tensor.

This uses Pillow, not OpenCV: it also runs inside workers, and must give the same bytes whatever
release of OpenCV they test.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from inferpace.tensors import Array

Region = Sequence[int]
"""Left, top, width and height, in pixels."""


@dataclass(frozen=True)
class Preprocessing:
    """The steps that turn an image into an input: the suite's `preprocess`, filled in."""

    size: Sequence[int] | None
    """Width and height. None keeps the image's own."""
    fit: str
    crop: float
    resize: int | Sequence[int] | None
    """Before a crop, the length of the shorter edge, or the width and height."""
    fill: int
    filter: str
    colour: str
    scale: float
    mean: Sequence[float]
    std: Sequence[float]
    layout: str
    dtype: str

    def apply(self, decoded: Array, region: Region | None = None) -> Array:
        """The input tensor, a batch of one, for an RGB or grey image or a region of it."""
        if region:
            left, top, width, height = region
            decoded = decoded[top : top + height, left : left + width]
        if not self._fits_already(decoded):
            image = Image.fromarray(decoded).convert("L" if self.colour == "grey" else "RGB")
            decoded = np.asarray(self._fitted(image))
        pixels = decoded if decoded.ndim == 3 else decoded[..., np.newaxis]
        if self.colour == "bgr":
            pixels = pixels[..., ::-1]
        if self.layout == "nchw":
            pixels = pixels.transpose(2, 0, 1)
        if self.dtype == "uint8":
            return np.ascontiguousarray(pixels)[np.newaxis]
        values = np.multiply(pixels, self.scale, dtype=np.float32, order="C")
        if self._normalisation:
            values -= self._normalisation[0]
            values /= self._normalisation[1]
        return values.astype(self.dtype, copy=False)[np.newaxis]

    def to_image(self, points: Array, size: Sequence[int]) -> Array:
        """Points of x and y in the input tensor, in the pixels of an image of that size."""
        if self.size is None:
            return points
        own, taken = np.array(size), np.array(self.size)
        if self.resize:
            scaled = np.array(_resized((size[0], size[1]), self.resize))
            start = (scaled - taken) // 2
        elif self.fit == "crop":
            scaled = own / (min(own / taken) * self.crop)
            start = (scaled - taken) / 2
        elif self.fit == "letterbox":
            scaled = np.maximum(1, np.rint(own / max(own / taken)))
            start = -((taken - scaled) // 2)
        else:
            scaled, start = taken, np.zeros(2)
        moved: Array = (points + start) * own / scaled
        return moved

    def describe(self) -> str:
        """The steps in one line, for people."""
        size = f"{self.fit} to {self.size[0]}×{self.size[1]}" if self.size else "its own size"
        values = "0 to 255" if self.scale == 1 else f"0 to {255 * self.scale:g}"
        if self._normalisation:
            values = "normalised"
        return f"{size}, {self.colour.upper()}, {values}, {self.layout.upper()}, {self.dtype}"

    @cached_property
    def _normalisation(self) -> tuple[Array, ...]:
        """The mean and the deviation by channel, unless they change nothing."""
        if not any(self.mean) and set(self.std) == {1}:
            return ()
        by_channel = (-1, 1, 1) if self.layout == "nchw" else (-1,)
        return tuple(np.array(one, np.float32).reshape(by_channel) for one in (self.mean, self.std))

    def _fits_already(self, decoded: Array) -> bool:
        has_its_size = not self.size or decoded.shape[:2] == (self.size[1], self.size[0])
        has_its_colour = (decoded.ndim == 2) == (self.colour == "grey")
        return has_its_size and has_its_colour and self.crop == 1 and not self.resize

    def _fitted(self, image: Image.Image) -> Image.Image:
        if self.size is None:
            return image
        width, height = self.size
        resampling = Image.Resampling[self.filter.upper()]
        if self.fit == "resize":
            return image.resize((width, height), resampling)
        if self.resize:
            image = image.resize(_resized(image.size, self.resize), resampling)
            corner = (image.width - width) // 2, (image.height - height) // 2
            return image.crop((*corner, corner[0] + width, corner[1] + height))
        if self.fit == "crop":
            step = min(image.width / width, image.height / height) * self.crop
            left = max(0.0, (image.width - width * step) / 2)
            top = max(0.0, (image.height - height * step) / 2)
            box = (left, top, image.width - left, image.height - top)
            return image.resize((width, height), resampling, box)
        step = max(image.width / width, image.height / height)
        inner = max(1, round(image.width / step)), max(1, round(image.height / step))
        canvas = Image.new(image.mode, (width, height), (self.fill,) * len(image.mode))
        corner = (width - inner[0]) // 2, (height - inner[1]) // 2
        canvas.paste(image.resize(inner, resampling), corner)
        return canvas


def _resized(size: tuple[int, int], resize: int | Sequence[int]) -> tuple[int, int]:
    if isinstance(resize, int):
        return resize * size[0] // min(size), resize * size[1] // min(size)
    return resize[0], resize[1]
