"""Feeding one input with images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from inferpace.errors import InputError
from inferpace.inputs.batches import batched
from inferpace.inputs.image_files import read_images
from inferpace.models import dimensions
from inferpace.models.dimensions import Shape
from inferpace.models.graph import TensorSpec
from inferpace.suite.inputs import Preprocess
from inferpace.tensors import Array, Tensors
from inferpace.worker.preprocessing import Preprocessing, Region

_AXES = {"nchw": (1, 2, 3), "nhwc": (3, 1, 2)}
"""Where each layout has its channels, height and width."""


@dataclass(frozen=True)
class ImageFeed:
    """The image files for one input, with the preprocessing that turns them into its values."""

    name: str
    files: Sequence[Path]
    spec: Preprocess
    preprocessing: Preprocessing
    batch: int

    @classmethod
    def plan(
        cls,
        port: TensorSpec,
        shape: Shape | None,
        files: list[Path],
        spec: Preprocess,
        size: tuple[int, int] | None = None,
    ) -> Self:
        """The feed for an input, whose shape and type decide whatever the suite leaves unsaid.

        `size` is the width and height for an input of channels first that leaves them open.
        """
        if (
            size
            and not shape
            and port.shape
            and len(port.shape) == 4
            and not {1, 3}.intersection(port.shape[2:])
        ):
            usual = zip(port.shape, (1, 3, size[1], size[0]), strict=True)
            shape = tuple(own if isinstance(own, int) else other for own, other in usual)
        sizes = shape or port.shape or ()
        layouts = [
            name for name, axes in _AXES.items() if len(sizes) == 4 and sizes[axes[0]] in (1, 3)
        ]
        if spec.layout in layouts:
            layouts = [spec.layout]
        if len(layouts) != 1 or spec.layout not in (None, *layouts):
            raise InputError(
                f"Cannot tell how images fit {dimensions.describe(port)}. They need four axes, "
                "one of them of 1 or 3 channels; give `preprocess.layout` or a shape."
            )
        if spec.fit != "none":
            ports = {port.name: port}
            shapes = dimensions.complete_shapes(ports, {port.name: shape} if shape else {}, {})
            dimensions.require_memory_for(ports, shapes)
            sizes = shapes[port.name]
        channels, height, width = (sizes[axis] for axis in _AXES[layouts[0]])
        colour = spec.colour or ("grey" if channels == 1 else "rgb")
        _check(port, spec, colour, int(channels))
        as_bytes = port.dtype.kind != "f"
        preprocessing = Preprocessing(
            None if spec.fit == "none" else (int(width), int(height)),
            **spec.model_dump(include={"fit", "crop", "resize", "fill", "filter", "mean", "std"}),
            colour=colour,
            scale=spec.scale or (1 if as_bytes else 1 / 255),
            layout=layouts[0],
            dtype=port.dtype.name,
        )
        batch = sizes[0] if isinstance(sizes[0], int) else 1
        return cls(port.name, files, spec, preprocessing, batch)

    def samples(self) -> Iterator[Tensors]:
        """The preprocessed images, joined into batches of the input's size."""
        singles = ({self.name: self.preprocessing.apply(*item)} for item in self.items())
        return singles if self.batch == 1 else batched(singles, self.batch, [self.name])

    def items(self) -> Iterator[tuple[Array, Region | None]]:
        """Each image, once for each region of interest."""
        for file in self.files:
            for image in read_images(file, self.spec.frame):
                height, width = image.shape[:2]
                for region in self.spec.regions:
                    if region[0] + region[2] > width or region[1] + region[3] > height:
                        raise InputError(
                            f"The region {list(region)} lies outside {file}, which is "
                            f"{width}×{height}. Write it as [left, top, width, height]."
                        )
                    yield image, region
                if not self.spec.regions:
                    yield image, None


def _check(port: TensorSpec, spec: Preprocess, colour: str, channels: int) -> None:
    lengths_fit = {len(spec.mean), len(spec.std)} <= {1, channels}
    if (colour == "grey") != (channels == 1) or not lengths_fit:
        raise InputError(
            f"'{port.name}' has {channels} channels. Choose a colour, mean and std that fit."
        )
    normalising = spec.model_fields_set & {"scale", "mean", "std"}
    if port.dtype.kind != "f" and (port.dtype.name != "uint8" or normalising):
        raise InputError(
            f"'{port.name}' is {port.dtype}. Images go into floats, or into uint8 without "
            "scale, mean and std."
        )
