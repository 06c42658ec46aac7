"""The samples that a suite's files and functions give. They may lack some inputs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from inferpace.errors import InputError
from inferpace.inputs.arrays import as_rows, is_array_file, read_arrays, split
from inferpace.inputs.image_files import is_image_file
from inferpace.inputs.images import ImageFeed
from inferpace.inputs.onnx_tensors import DATA_SETS, is_tensor_file, read_tensor_files
from inferpace.models.dimensions import Shape
from inferpace.models.functions import Script
from inferpace.models.graph import Ports, TensorSpec
from inferpace.models.sources import fetch_all
from inferpace.suite.inputs import InputSpec, Preprocess
from inferpace.suite.project import Project
from inferpace.suite.sources import Source
from inferpace.tensors import Tensors


@dataclass
class Given:
    """The sources of the values that the user gives, and what is known about them."""

    sources: list[Iterator[Tensors]] = field(default_factory=list)
    """Files are read only as these are consumed."""
    images: list[ImageFeed] = field(default_factory=list)
    machine_dependent: list[Path] = field(default_factory=list)
    """The files from which another machine may make slightly other values."""
    notes: list[str] = field(default_factory=list)


def gather(
    project: Project, spec: InputSpec, ports: Ports, shapes: dict[str, Shape], *, splits_rows: bool
) -> Given:
    """The sources that `generate`, `data` and each input's `file` name.

    With `splits_rows`, the rows of a lone file's arrays may be taken for samples.
    """
    given = Given()

    def arrays(files: list[Path], fed: Ports) -> Iterator[Tensors]:
        contents = chain(
            ((file, read_arrays(file, fed)) for file in files if is_array_file(file)),
            read_tensor_files(filter(is_tensor_file, files), fed),
        )
        for origin, found in contents:
            if splits_rows and len(files) == 1 and is_array_file(origin):
                found, choice = as_rows(found, fed, shapes, in_batches=bool(spec.batch))
                given.notes += [choice] if choice else []
            yield from split(found, fed, shapes, str(origin))

    def images(files: list[Path], fed: Ports) -> Iterator[Tensors]:
        port = _image_port(spec, fed)
        own = spec.inputs[port.name].preprocess if port.name in spec.inputs else None
        stated = own or spec.preprocess
        feed = ImageFeed.plan(port, shapes.get(port.name), files, stated or Preprocess())
        given.images.append(feed)
        given.machine_dependent += files
        if not stated:
            steps = feed.preprocessing.describe()
            given.notes.append(f"assumed for '{port.name}': {steps}; set `preprocess` in a suite")
        origin = f"An image from {files[0].parent}"
        return (sample for one in feed.samples() for sample in split(one, fed, shapes, origin))

    if spec.generate:
        script = Script.of(project, spec.generate)
        with script.loaded() as function:
            made = _as_samples(function())
        given.sources.append(
            sample for one in made for sample in split(one, ports, shapes, script.spec.function)
        )
        given.machine_dependent.append(script.path)
    listed = [(spec.data, ports)] if spec.data else []
    listed += [(one.file, {name: ports[name]}) for name, one in spec.inputs.items() if one.file]
    for sources, fed in listed:
        files = [file for source in sources for file in _usable(project, source)]
        image_files = [file for file in files if is_image_file(file)]
        array_files = [file for file in files if not is_image_file(file)]
        if image_files and array_files:
            image, array = image_files[-1], array_files[-1]
            raise InputError(f"{image} is an image and {array} an array. Give one kind.")
        given.sources.append(images(files, fed) if image_files else arrays(files, fed))
    return given


def _usable(project: Project, source: Source) -> list[Path]:
    kinds = (is_array_file, is_image_file, is_tensor_file)
    found = fetch_all(project, source, DATA_SETS)
    files = [file for file in found if any(is_of_kind(file) for is_of_kind in kinds)]
    if source.is_local:
        project.consulted.update(files)
    if not files:
        raise InputError(
            f"There are no inputs in {source.path or source.url or source.file}. Give .npy, .npz, "
            ".pb, BMP, PNG, JPEG, .nv12 or idx3-ubyte files; of subfolders, only those called "
            "test_data_set_N are searched."
        )
    return files


def _image_port(spec: InputSpec, ports: Ports) -> TensorSpec:
    fed = {name for name, source in spec.inputs.items() if source.value is not None or source.file}
    fitting = [p for p in ports.values() if p.name not in fed and len(p.shape or ()) == 4]
    if len(ports) > 1 and len(fitting) != 1:
        raise InputError(
            f"Cannot tell which of {', '.join(ports)} the images are for. Give them as "
            "`inputs.NAME.file` in a suite."
        )
    return next(iter(fitting or ports.values()))


def _as_samples(result: Any) -> list[Tensors]:
    made = [result] if isinstance(result, Mapping) or not isinstance(result, Iterable) else result
    # Copies, since a generator may fill one array again and again.
    samples = [
        {name: np.array(value) for name, value in one.items()} if isinstance(one, Mapping) else {}
        for one in made
    ]
    if not samples or not all(samples):
        raise InputError(
            "An input function must return a dictionary of arrays by input name, or several."
        )
    return samples
