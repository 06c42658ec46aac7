"""Making the samples that a model is fed: each one a value for every input."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from inferpace.errors import InputError
from inferpace.files import sha256
from inferpace.models import dimensions, functions
from inferpace.models.array_files import array_files, read_arrays
from inferpace.models.dimensions import Shape
from inferpace.models.graph import Port
from inferpace.models.random_inputs import random_values
from inferpace.suite.project import Project
from inferpace.suite.schema import Feeding
from inferpace.tensors import Array, Tensors

Ports = Mapping[str, Port]


@dataclass(frozen=True)
class Samples:
    values: list[Tensors]
    recipe: str
    """A hash of the suite's keys and the files from which the values were made."""
    reproducible: bool
    """Whether every machine makes the same bits, which a user's function need not."""
    fixed: frozenset[str]
    """The masks and constants among the inputs."""

    def hashes(self) -> dict[str, str]:
        digests = {name: hashlib.sha256() for name in self.values[0]}
        for sample in self.values:
            for name, array in sample.items():
                digests[name].update(f"{array.dtype.name}{array.shape}".encode())
                digests[name].update(array.tobytes())
        return {name: digest.hexdigest() for name, digest in digests.items()}


def make_samples(project: Project, spec: Feeding, ports: Ports) -> Samples:
    for name in spec.inputs:
        dimensions.require_input(ports, name)
    shapes = dimensions.requested_shapes(ports, spec.shape)
    given = _given(project, spec, ports, shapes) or [{} for _ in range(spec.samples)]
    values = [_completed(spec, ports, shapes, part, index) for index, part in enumerate(given)]
    constants = {name for name, source in spec.inputs.items() if source.value is not None}
    recipe = spec.model_dump(mode="json", include=set(Feeding.model_fields), exclude_defaults=True)
    if spec.generate:
        recipe["script"] = sha256(functions.script_of(project, spec.generate))
    return Samples(
        values,
        hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest(),
        reproducible=spec.generate is None,
        fixed=frozenset(constants | {name for name, port in ports.items() if port.is_mask}),
    )


def adapt(samples: Iterable[Tensors], ports: Ports) -> list[Tensors]:
    """An original's samples in the types of a variant's inputs."""
    adapted = []
    for sample in samples:
        if missing := ports.keys() - sample.keys():
            raise InputError(
                f"Its input '{min(missing)}' is not among the baseline's ({', '.join(sample)}). "
                "Export it with the same names."
            )
        adapted += _split(
            {name: sample[name] for name in ports}, ports, {}, "The baseline's sample"
        )
    return adapted


def common_shapes(samples: list[Tensors]) -> dict[str, list[int]]:
    """The shape of each input, with -1 where the samples differ."""
    return {
        name: [
            sizes[0] if len(set(sizes)) == 1 else -1
            for sizes in zip(*(sample[name].shape for sample in samples), strict=False)
        ]
        for name in samples[0]
    }


def _given(
    project: Project, spec: Feeding, ports: Ports, shapes: dict[str, Shape]
) -> list[Tensors]:
    """The samples that files and functions give, which may lack some inputs."""
    series: list[list[Tensors]] = []
    if spec.generate:
        made = functions.call(project, spec.generate, _as_samples)
        series.append(
            [s for one in made for s in _split(one, ports, shapes, spec.generate.function)]
        )
    sources = [(spec.data, ports)] if spec.data else []
    sources += [([s.file], {name: ports[name]}) for name, s in spec.inputs.items() if s.file]
    for paths, fed in sources:
        files = [file for path in paths for file in array_files(project.resolve(path))]
        project.consulted.update(files)
        series.append([s for f in files for s in _split(read_arrays(f, fed), fed, shapes, str(f))])
    return _zipped(series)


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


def _zipped(series: list[list[Tensors]]) -> list[Tensors]:
    """Join the sources sample by sample. One with a single sample goes with all the others'."""
    count = max(map(len, series), default=0)
    if any(len(samples) not in (1, count) for samples in series):
        raise InputError(
            f"The inputs have {' and '.join(str(len(samples)) for samples in series)} samples. "
            "Give each the same number, or one."
        )
    return [
        {name: array for samples in series for name, array in samples[i % len(samples)].items()}
        for i in range(count)
    ]


def _split(arrays: Tensors, ports: Ports, shapes: dict[str, Shape], origin: str) -> list[Tensors]:
    """Check arrays against their inputs. One axis more than its input has counts samples."""
    series = []
    for name, array in arrays.items():
        try:
            dimensions.require_input(ports, name)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        port = ports[name]
        stacked = port.shape is not None and array.ndim == len(port.shape) + 1
        shape = array.shape[1:] if stacked else array.shape
        if not dimensions.fits(port, shape) or shapes.get(name, shape) != shape or not array.size:
            wanted = f"{name}{list(shapes[name])}" if name in shapes else dimensions.describe(port)
            raise InputError(
                f"{origin} has the shape {list(array.shape)} where the model takes {wanted}. "
                "Give that shape, or a stack of such samples."
            )
        converted = _converted(array, port, origin)
        series.append([{name: np.asarray(one)} for one in (converted if stacked else [converted])])
    if not series:
        raise InputError(f"{origin} holds no arrays. Give one for an input: {', '.join(ports)}.")
    return _zipped(series)


def _converted(array: Array, port: Port, origin: str) -> Array:
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            converted = np.asarray(array, dtype=port.dtype, order="C")
        if port.dtype.kind == "f":
            if np.array_equal(np.isfinite(converted), np.isfinite(array)):
                return converted
        elif np.array_equal(converted, array):
            return converted
    raise InputError(
        f"{origin} has {array.dtype} values that '{port.name}' cannot hold. Give {port.dtype}."
    )


def _completed(
    spec: Feeding, ports: Ports, shapes: dict[str, Shape], given: Tensors, index: int
) -> Tensors:
    """Add constants, which win over everything, and random values for what is left."""
    constants = {
        name: _constant(source.value, ports[name])
        for name, source in spec.inputs.items()
        if source.value is not None
    }
    known = {
        name: c.shape for name, c in constants.items() if dimensions.fits(ports[name], c.shape)
    }
    known |= shapes | {name: array.shape for name, array in given.items()}
    sample = {}
    for name, shape in dimensions.complete_shapes(ports, known).items():
        _require_room(name, shape, spec.samples)
        if name in constants:
            sample[name] = _spread(constants[name], name, shape)
        elif name in given:
            sample[name] = given[name]
        else:
            bounds = spec.inputs[name].range if name in spec.inputs else None
            sample[name] = random_values(ports[name], shape, bounds, spec.seed, index)
    return sample


def _constant(value: object, port: Port) -> Array:
    try:
        return _converted(np.array(value), port, f"inputs.{port.name}.value")
    except ValueError:
        raise InputError(f"Give inputs.{port.name}.value rows of equal length.") from None


def _spread(constant: Array, name: str, shape: Shape) -> Array:
    try:
        return np.broadcast_to(constant, shape).copy()
    except ValueError:
        raise InputError(
            f"inputs.{name}.value has the shape {list(constant.shape)}, which does not fill "
            f"{list(shape)}. Give one number, or values of that shape."
        ) from None


def _require_room(name: str, shape: Shape, samples: int) -> None:
    needed, total = math.prod(shape) * 8 * samples, psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"Making {samples} samples of {name}{list(shape)} takes {needed / 1e9:.0f} GB, and "
            f"this machine has {total / 1e9:.0f} GB. Choose a smaller shape."
        )
