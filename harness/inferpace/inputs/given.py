"""The samples that a suite's files and functions give. They may lack some inputs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from inferpace.errors import InputError
from inferpace.inputs.arrays import is_array_file, read_arrays, split
from inferpace.inputs.image_files import is_image_file
from inferpace.inputs.images import ImageFeed
from inferpace.models.dimensions import Shape
from inferpace.models.functions import Script
from inferpace.models.graph import TensorSpec
from inferpace.models.sources import fetch_all
from inferpace.suite.inputs import InputSpec, Preprocess
from inferpace.suite.project import Project
from inferpace.suite.sources import Source
from inferpace.tensors import Tensors


@dataclass
class Given:
    sources: list[Iterator[Tensors]] = field(default_factory=list)
    """Files are read only as these are consumed."""
    images: list[ImageFeed] = field(default_factory=list)
    machine_dependent: list[Path] = field(default_factory=list)
    """The files from which another machine may make slightly other values."""
    notes: list[str] = field(default_factory=list)


def gather(
    project: Project, spec: InputSpec, ports: Mapping[str, TensorSpec], shapes: dict[str, Shape]
) -> Given:
    given = Given()

    def arrays(files: list[Path], fed: Mapping[str, TensorSpec]) -> Iterator[Tensors]:
        return (s for f in files for s in split(read_arrays(f, fed), fed, shapes, str(f)))

    def images(files: list[Path], fed: Mapping[str, TensorSpec]) -> Iterator[Tensors]:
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
        return (s for one in feed.samples() for s in split(one, fed, shapes, origin))

    if spec.generate:
        script = Script.of(project, spec.generate)
        with script.loaded() as function:
            made = _as_samples(function())
        given.sources.append(
            s for one in made for s in split(one, ports, shapes, script.spec.function)
        )
        given.machine_dependent.append(script.path)
    listed = [(spec.data, ports)] if spec.data else []
    listed += [(s.file, {name: ports[name]}) for name, s in spec.inputs.items() if s.file]
    for sources, fed in listed:
        files = [file for source in sources for file in _usable(project, source)]
        if len(kinds := {is_image_file(file): file for file in files}) > 1:
            raise InputError(
                f"{kinds[True]} is an image and {kinds[False]} an array. Give one kind."
            )
        given.sources.append((images if True in kinds else arrays)(files, fed))
    return given


def _usable(project: Project, source: Source) -> list[Path]:
    files = [f for f in fetch_all(project, source) if is_array_file(f) or is_image_file(f)]
    if source.is_local:
        project.consulted.update(files)
    if not files:
        raise InputError(
            f"There are no inputs in {source.path or source.url or source.file}. Give .npy, .npz, "
            "BMP, PNG, JPEG, .nv12 or idx3-ubyte files; subfolders are not searched."
        )
    return files


def _image_port(spec: InputSpec, ports: Mapping[str, TensorSpec]) -> TensorSpec:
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
