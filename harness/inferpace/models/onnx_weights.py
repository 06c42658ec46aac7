"""Weights in files beside an ONNX model. They may fill the memory, so one is read at a time."""

import math
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from inferpace.errors import InputError
from inferpace.models.graph import Rewrite
from inferpace.system.files import require_content


def weight_files(
    model: Path, tensors: Iterable[TensorProto], provide: Callable[[Iterable[Path]], None]
) -> list[Path]:
    """The files in which these tensors are stored. Raises InputError if one is missing or short."""
    needed: dict[Path, int] = {}
    for place in map(ExternalDataInfo, filter(uses_external_data, tensors)):
        file = model.parent / place.location
        needed[file] = max(needed.get(file, 0), (place.offset or 0) + (place.length or 0))
    provide(needed)
    for file, size in needed.items():
        if not file.is_file():
            raise InputError(f"{model} keeps its weights in {file.name}. Put that file beside it.")
        require_content(file)
        if file.stat().st_size < size:
            raise InputError(f"{file} is truncated: it needs {size} bytes. Download it again.")
    return sorted(needed)


def copy_weight_files(model: Path, tensors: Iterable[TensorProto], folder: Path) -> None:
    """Copy weight files to the folder and point the tensors there. The runtimes refuse links."""
    copies: dict[str, str] = {}
    for entry in (entry for tensor in tensors for entry in tensor.external_data):
        if entry.key == "location":
            if entry.value not in copies:
                copies[entry.value] = f"weights-{len(copies)}.data"
                shutil.copyfile(model.parent / entry.value, folder / copies[entry.value])
            entry.value = copies[entry.value]


def rewrite_in_file(tensor: TensorProto, rewrite: Rewrite, folder: Path) -> None:
    """Rewrite one tensor's values in place, in its weight file in the folder."""
    place, dtype = ExternalDataInfo(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    with (folder / place.location).open("r+b") as stream:
        stream.seek(place.offset or 0)
        values = rewrite(np.fromfile(stream, dtype, math.prod(tensor.dims)).reshape(tensor.dims))
        stream.seek(place.offset or 0)
        np.asarray(values, dtype).tofile(stream)
