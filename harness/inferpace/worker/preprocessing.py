"""From a decoded image to an input tensor.

This uses Pillow, not OpenCV: it also runs inside workers, and must give the same bytes whatever
release of OpenCV they test.
"""

from collections.abc import Sequence
from dataclasses import dataclass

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
        image = Image.fromarray(decoded).convert("L" if self.colour == "grey" else "RGB")
        pixels = np.atleast_3d(np.asarray(self._fitted(image)))
        if self.colour == "bgr":
            pixels = pixels[..., ::-1]
        if self.layout == "nchw":
            pixels = pixels.transpose(2, 0, 1)
        if self.dtype == "uint8":
            return np.ascontiguousarray(pixels)[np.newaxis]
        by_channel = (-1, 1, 1) if self.layout == "nchw" else (-1,)
        values = pixels.astype(np.float32, order="C")
        values *= np.float32(self.scale)
        values -= np.array(self.mean, np.float32).reshape(by_channel)
        values /= np.array(self.std, np.float32).reshape(by_channel)
        return values.astype(self.dtype, copy=False)[np.newaxis]

    def describe(self) -> str:
        """The steps in one line, for people."""
        size = f"{self.fit} to {self.size[0]}×{self.size[1]}" if self.size else "its own size"
        values = "0 to 255" if self.scale == 1 else f"0 to {255 * self.scale:g}"
        return f"{size}, {self.colour.upper()}, {values}, {self.layout.upper()}, {self.dtype}"

    def _fitted(self, image: Image.Image) -> Image.Image:
        if self.size is None:
            return image
        width, height = self.size
        resampling = Image.Resampling[self.filter.upper()]
        if self.fit == "resize":
            return image.resize((width, height), resampling)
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
