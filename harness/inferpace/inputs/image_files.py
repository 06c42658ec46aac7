"""Decoding images: BMP, PNG and JPEG, MNIST's IDX files, and raw NV12 frames."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from inferpace.errors import InputError
from inferpace.inputs.idx import open_idx
from inferpace.system.files import require_content
from inferpace.system.limits import require_memory
from inferpace.tensors import Array

_ENCODED = (".bmp", ".png", ".jpg", ".jpeg")
_IDX = ("idx3-ubyte", "idx3-ubyte.gz")
_RAW = (".nv12", ".yuv")
_IDX_HEADER = struct.Struct(">4I")
_IDX_IMAGES_MAGIC = 0x803
_BYTES_PER_PIXEL = 14
"""Decoded, in RGB order, and twice in Pillow, which takes four."""

Image.MAX_IMAGE_PIXELS = None  # The limit is the memory's; see `_require_memory_for`.


def is_image_file(path: Path) -> bool:
    """Whether the path's suffix is that of an image format which can be read."""
    return path.name.lower().endswith(_ENCODED + _IDX + _RAW)


def is_single_image(path: Path) -> bool:
    """Whether the path's suffix is that of a format which holds exactly one image."""
    return path.name.lower().endswith(_ENCODED)


def read_images(path: Path, frame: Sequence[int] | None) -> Iterator[Array]:
    """Each image in the file, as 8-bit RGB or grey. `frame` is a raw frame's width and height."""
    require_content(path)
    name = path.name.lower()
    if name.endswith(_IDX):
        return _idx(path)
    return _nv12(path, frame) if name.endswith(_RAW) else iter([_decoded(path)])


def _decoded(path: Path) -> Array:
    import cv2

    with suppress(OSError, ValueError), Image.open(path) as header:
        _require_memory_for(path, *header.size)
    # This one call also turns by EXIF, drops alpha, and brings grey and 16 bits to 8-bit colour.
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{path} is damaged, or is no BMP, PNG or JPEG. Replace or remove it.")
    return np.ascontiguousarray(pixels[..., ::-1])


def _idx(path: Path) -> Iterator[Array]:
    with open_idx(path, "images") as stream:
        magic, count, height, width = _IDX_HEADER.unpack(stream.read(_IDX_HEADER.size))
        if magic != _IDX_IMAGES_MAGIC or not count * height * width:
            raise ValueError(magic)
        _require_memory_for(path, width, height)
        for _ in range(count):
            yield np.frombuffer(stream.read(height * width), np.uint8).reshape(height, width)


def _nv12(path: Path, frame: Sequence[int] | None) -> Iterator[Array]:
    import cv2

    if not frame:
        raise InputError(f"{path} is raw NV12. Give its `preprocess.frame = [WIDTH, HEIGHT]`.")
    width, height = frame
    size, needed = path.stat().st_size, width * height * 3 // 2
    if not size or size % needed:
        raise InputError(
            f"{path} has {size} bytes, but an NV12 frame of {width}×{height} has {needed}. "
            "Fix `preprocess.frame`."
        )
    _require_memory_for(path, width, height)
    with path.open("rb") as stream:
        while planes := stream.read(needed):
            rows = np.frombuffer(planes, np.uint8).reshape(-1, width)
            yield cv2.cvtColor(rows, cv2.COLOR_YUV2RGB_NV12)


def _require_memory_for(path: Path, width: int, height: int) -> None:
    what = f"{path}, an image of {width}×{height},"
    require_memory(_BYTES_PER_PIXEL * width * height, what, "Scale it down, or remove it.")
