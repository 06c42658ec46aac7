"""Reading the outputs that the user expects of a model, from any framework."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from inferpace.errors import InputError, suggest
from inferpace.inputs.arrays import is_array_file, load_arrays
from inferpace.inputs.onnx_tensors import DATA_SETS, load_tensor
from inferpace.models.sources import fetch_all
from inferpace.suite.project import Project
from inferpace.suite.sources import Source
from inferpace.tensors import Array, Outputs, Tensors

_BY_POSITION = re.compile(r"(?:arr|output)_(\d+)", re.IGNORECASE)


def expected_files(project: Project, sources: Sequence[Source]) -> list[Path]:
    """The files of expected outputs, in the order of the samples."""
    found = [file for source in sources for file in fetch_all(project, source, DATA_SETS)]
    files = [file for file in found if is_array_file(file) or _is_output_tensor(file)]
    project.consulted.update(files if any(source.is_local for source in sources) else ())
    if not files:
        raise InputError(
            f"There are no outputs in {sources[0].path or sources[0].url or sources[0].file}. Give "
            "an .npz file with an array for each output's name, ONNX's output_N.pb, or a folder."
        )
    return files


def read_expected(files: Sequence[Path], computed: Outputs, samples: int) -> Iterator[Tensors]:
    """Each sample's expected outputs. The `computed` ones tell their names and their axes."""
    names = list(next(computed()))
    groups = [list(group) for _, group in groupby(files, _sample_of)]
    if len(groups) == 1:
        return _of_one_file(groups[0][0], _by_output(groups[0], names), computed, samples)
    if len(groups) != samples:
        raise InputError(
            f"There are {len(groups)} files of expected outputs for {samples} samples. Give one "
            "for each, or one for all."
        )
    return (_by_output(group, names) for group in groups)


def _is_output_tensor(file: Path) -> bool:
    return file.suffix.lower() == ".pb" and not file.name.lower().startswith("input_")


def _sample_of(file: Path) -> Path:
    is_numbered = file.suffix.lower() == ".pb" and _BY_POSITION.fullmatch(file.stem)
    return file.parent if is_numbered else file


def _by_output(files: list[Path], names: list[str]) -> Tensors:
    """The arrays of one sample's files under the names of the model's outputs."""
    arrays: Tensors = {}
    for file in files:
        if is_array_file(file):
            arrays |= load_arrays(file)
        else:
            name, array = load_tensor(file)
            arrays[name if name in names else file.stem] = array
    found = {}
    for name, array in arrays.items():
        position = _BY_POSITION.fullmatch(name)
        if name in names:
            found[name] = array
        elif len(arrays) == len(names) == 1:
            found[names[0]] = array
        elif position and len(arrays) == len(names) > int(position[1]):
            found[names[int(position[1])]] = array
        else:
            raise InputError(
                f"{files[0]} has '{name}', which is no output of the model. {suggest(name, names)}"
            )
    if not found or any(array.dtype.kind not in "biuf" for array in found.values()):
        raise InputError(f"{files[0]} must hold an array of numbers for an output: {names}.")
    return found


def _of_one_file(
    origin: Path, arrays: Tensors, computed: Outputs, samples: int
) -> Iterator[Tensors]:
    parts = {
        name: _split(origin, name, array, [sample[name].shape for sample in computed()])
        for name, array in arrays.items()
    }
    return ({name: parts[name][number] for name in parts} for number in range(samples))


def _split(origin: Path, name: str, array: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    """An array that holds all samples, stacked along a new first axis or joined along their own."""
    rank, rows = len(shapes[0]), [shape[0] for shape in shapes if shape]
    if array.ndim == rank + 1 and len(array) == len(shapes):
        return [np.asarray(one) for one in array]
    if array.ndim == rank and len(shapes) == 1:
        return [array]
    if array.ndim == rank > 0 and len(array) == sum(rows):
        return np.split(array, np.cumsum(rows)[:-1])
    raise InputError(
        f"{origin} has the shape {list(array.shape)} for '{name}', where the model gives "
        f"{len(shapes)} samples of {list(shapes[0])}. Give the outputs of exactly these inputs."
    )
