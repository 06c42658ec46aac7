"""The samples that a suite's files and functions give. They may lack some inputs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from inferpace.errors import InputError
from inferpace.inputs.arrays import as_rows, is_array_file, read_arrays, split
from inferpace.inputs.export_folder import PREPROCESSOR, ExportFolder, NotFollowed
from inferpace.inputs.image_files import is_image_file
from inferpace.inputs.images import ImageFeed
from inferpace.inputs.listing import Listing, read_table
from inferpace.inputs.onnx_tensors import DATA_SETS, is_tensor_file, read_tensor_files
from inferpace.inputs.tables import Text, is_table
from inferpace.inputs.texts import TextFeed
from inferpace.models import dimensions
from inferpace.models.dimensions import Shape
from inferpace.models.functions import Script
from inferpace.models.graph import Ports, TensorSpec
from inferpace.models.sources import fetch_all
from inferpace.suite.inputs import InputSpec, Preprocess
from inferpace.suite.project import Project
from inferpace.suite.sources import Source
from inferpace.tensors import Tensors


@dataclass(frozen=True)
class Recipe:
    """All that a model's samples are made from."""

    project: Project
    spec: InputSpec
    ports: Ports
    export: ExportFolder
    listing: Listing | None = None
    """The files or texts that the labels name. They take the place of `data`."""
    chosen: frozenset[int] | None = None
    """The numbers of the given samples to keep. None: all."""
    pads_texts: bool = False
    """Some texts are padded although none need be, so that an export must heed its mask."""
    by_role: bool = True
    """Otherwise values are made up by their type alone, and rows are never samples."""

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shapes that the suite states."""
        return dimensions.requested(self.ports, self.spec.shape).shapes


@dataclass
class Given:
    """The sources of the values that the user gives, and what is known about them."""

    sources: list[Iterator[Tensors]] = field(default_factory=list)
    """Files are read only as these are consumed."""
    images: list[ImageFeed] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    machine_dependent: list[Path] = field(default_factory=list)
    """The files from which another machine may make slightly other values."""
    notes: list[str] = field(default_factory=list)
    together: int = 1
    """How many images or texts go into each sample."""
    count: Callable[[], int] | None = None
    """Counts those images or texts."""


def gather(recipe: Recipe) -> Given:
    """The sources that `generate`, `data` or the labels, and each input's `file` name."""
    project, spec, ports, given = recipe.project, recipe.spec, recipe.ports, Given()
    if spec.generate:
        script, shapes = Script.of(project, spec.generate), recipe.shapes
        with script.loaded() as function:
            made = _as_samples(function())
        given.sources.append(
            sample for one in made for sample in split(one, ports, shapes, script.spec.function)
        )
        given.machine_dependent.append(script.path)
        given.files += [script.path, *script.files.values()]
    if recipe.listing:
        _add_items(given, recipe, recipe.listing.files, recipe.listing.texts, ports)
    elif spec.data:
        _add_sources(given, recipe, spec.data, ports)
    for name, one in spec.inputs.items():
        if one.file:
            _add_sources(given, recipe, one.file, {name: ports[name]})
    return given


def data_files(project: Project, source: Source) -> list[Path]:
    """The source's file, or the images and arrays in its folder."""
    kinds = (is_array_file, is_image_file, is_tensor_file)
    found = fetch_all(project, source, DATA_SETS)
    files = [file for file in found if any(is_of_kind(file) for is_of_kind in kinds)]
    if not files and len(found) == 1 and is_table(found[0]):
        files = found
    if source.is_local:
        project.consulted.update(files)
    if not files:
        raise InputError(
            f"There are no inputs in {source.path or source.url or source.file}. Give .npy, .npz, "
            ".pb, BMP, PNG, JPEG, .nv12 or idx3-ubyte files, or one file of texts; of subfolders, "
            "only those called test_data_set_N are searched. A folder for each class goes to "
            "--labels."
        )
    return files


def require_one_order(files: Sequence[Path]) -> None:
    """Refuse files that are matched by position if their numbers and their names sort apart."""

    def by_number(file: Path) -> list[str]:
        return [
            part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.name)
        ]

    for first, second in pairwise(files):
        if (
            first.parent == second.parent
            and first.name < second.name
            and by_number(first) > by_number(second)
        ):
            raise InputError(
                f"By name {first} comes before {second.name}, and by number after it, so their "
                "order is unclear. Give the numbers equal lengths, as in 002 and 010."
            )


def _add_sources(given: Given, recipe: Recipe, sources: Sequence[Source], fed: Ports) -> None:
    files: list[Path] = []
    texts: list[Text] = []
    for file in (one for source in sources for one in data_files(recipe.project, source)):
        if is_table(file):
            listing = read_table(recipe.project, file, None, with_labels=False)
            files += listing.files
            texts += listing.texts
            given.files.append(file)
        else:
            files.append(file)
    _add_items(given, recipe, files, texts, fed)


def _add_items(
    given: Given, recipe: Recipe, files: Sequence[Path], texts: Sequence[Text], fed: Ports
) -> None:
    images = [file for file in files if is_image_file(file)]
    arrays = [file for file in files if not is_image_file(file)]
    if images and arrays:
        raise InputError(f"{images[-1]} is an image and {arrays[-1]} an array. Give one kind.")
    if texts and files:
        raise InputError(f"There are both texts and files, such as {files[0]}. Give one kind.")
    given.files += files
    if texts:
        feed = TextFeed.plan(fed, recipe.shapes, recipe.export)
        given.together, given.count = feed.batch, texts.__len__
        given.sources.append(feed.samples(texts, recipe.spec.batch or 1, pads=recipe.pads_texts))
    elif images:
        given.sources.append(_images(given, recipe, images, fed))
    else:
        given.sources.append(_arrays(given, recipe, arrays, fed))


def _arrays(given: Given, recipe: Recipe, files: list[Path], fed: Ports) -> Iterator[Tensors]:
    spec, shapes = recipe.spec, recipe.shapes
    contents = chain(
        ((file, read_arrays(file, fed)) for file in files if is_array_file(file)),
        read_tensor_files(filter(is_tensor_file, files), fed),
    )
    for origin, found in contents:
        if recipe.by_role and len(files) == 1 and is_array_file(origin):
            found, choice = as_rows(found, fed, shapes, are_items=bool(spec.batch or spec.labels))
            given.notes += [choice] if choice else []
        yield from split(found, fed, shapes, str(origin))


def _images(given: Given, recipe: Recipe, files: list[Path], fed: Ports) -> Iterator[Tensors]:
    spec, shapes, port = recipe.spec, recipe.shapes, _image_port(recipe.spec, fed)
    own = spec.inputs[port.name].preprocess if port.name in spec.inputs else None
    if stated := own or spec.preprocess:
        feed = ImageFeed.plan(port, shapes.get(port.name), files, stated)
    else:
        feed = _unstated_feed(given, recipe, port, files)
    given.images.append(feed)
    given.machine_dependent += files
    given.together, given.count = feed.batch, lambda: sum(1 for _ in feed.items())
    if feed.preprocessing.size:
        return feed.samples()
    origin = f"An image from {files[0].parent}"
    return (sample for one in feed.samples() for sample in split(one, fed, shapes, origin))


def _unstated_feed(given: Given, recipe: Recipe, port: TensorSpec, files: list[Path]) -> ImageFeed:
    """The feed that the preprocessor beside the model describes, or else the default one."""
    shape = recipe.shapes.get(port.name)
    try:
        # A model that takes bytes has its preprocessing built in.
        if port.dtype.kind == "f" and (found := recipe.export.preprocess()):
            feed = ImageFeed.plan(port, shape, files, *found)
            given.notes.append(f"images follow {PREPROCESSOR}: {feed.preprocessing.describe()}")
            return feed
    except NotFollowed as step:
        why = f"{PREPROCESSOR} has a step that inferpace lacks ({step})"
        if recipe.spec.labels:
            raise InputError(f"{why}. State `preprocess` in a suite, or give arrays.") from None
        given.notes.append(f"{why}, so it was not followed")
    feed = ImageFeed.plan(port, shape, files, Preprocess())
    steps = feed.preprocessing.describe()
    given.notes.append(f"assumed for '{port.name}': {steps}; set `preprocess` in a suite")
    return feed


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
