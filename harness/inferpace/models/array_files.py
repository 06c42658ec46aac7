"""Inputs that users saved with NumPy."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from inferpace.errors import InputError
from inferpace.files import require_content
from inferpace.models.graph import Port
from inferpace.tensors import Tensors

_SUFFIXES = (".npy", ".npz")


def array_files(path: Path) -> Iterator[Path]:
    """The file itself, or those in the folder."""
    if not path.is_dir():
        yield path
        return
    found = sorted(
        file
        for file in path.iterdir()
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")
    )
    if not found:
        raise InputError(f"{path} holds no .npy or .npz file. Save the inputs there with NumPy.")
    yield from found


def read_arrays(path: Path, ports: Mapping[str, Port]) -> Tensors:
    """The file's arrays by input. A lone array without a name goes to the only input."""
    require_content(path)
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(
            f"{path} is truncated, or is no .npy or .npz file of numbers. "
            "Save it again with numpy.save or numpy.savez."
        ) from None
    if list(arrays) != ["arr_0"] or "arr_0" in ports:
        return arrays
    if len(ports) != 1:
        raise InputError(
            f"{path} does not say which input it is for. Save an .npz with the names "
            f"{', '.join(ports)}, or give it as `inputs.NAME.file` in the suite."
        )
    return dict.fromkeys(ports, arrays["arr_0"])
