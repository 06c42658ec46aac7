"""Opening the IDX files in which MNIST and its kin keep their images and labels."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from inferpace.errors import InputError


@contextmanager
def open_idx(path: Path, content: str) -> Iterator[BufferedIOBase]:
    """The file's bytes, unpacked. The block raises ValueError if they are not of that content."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except (ValueError, EOFError, struct.error, gzip.BadGzipFile, zlib.error):
        raise InputError(
            f"{path} is truncated, or is no IDX file of {content}. Get it again."
        ) from None
