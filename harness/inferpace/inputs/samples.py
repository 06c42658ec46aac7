"""The samples that a model is fed, each a value for every input. One is in memory at a time."""

import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, repeat, starmap
from pathlib import Path
from typing import Any, Literal

import numpy as np

from inferpace.backends.decoding import TOKENS
from inferpace.backends.types import GENERATION, SINGLE_CALL
from inferpace.errors import InputError
from inferpace.inputs.arrays import converted, split, zipped
from inferpace.inputs.batches import batched
from inferpace.inputs.given import Recipe, gather
from inferpace.inputs.images import ImageFeed
from inferpace.inputs.random_values import random_values
from inferpace.inputs.roles import MadeUp
from inferpace.inputs.texts import padded_without_mask
from inferpace.models import dimensions
from inferpace.models.dimensions import Shape
from inferpace.models.graph import Ports, TensorSpec
from inferpace.suite.inputs import InputSpec
from inferpace.suite.shapes import ShapeRequest
from inferpace.system.files import sha256
from inferpace.system.limits import require_disk
from inferpace.tensors import Array, Tensors, blocks, read_series, write_series
from inferpace.worker.workloads.generation import CONTINUATION, PROMPT

PromptOrigin = Literal["given", "built in", "seeded"]

_MOST_TIMED = 16
_VALUES_TIMED = 2**26
"""Each worker holds the samples that it times in memory."""
_BYTES_BESIDE_AN_ARRAY = 256
"""Its header, and its entries in the file's directory."""


@dataclass(frozen=True)
class Samples:
    """A file of samples, with their hashes, shapes and origin. Iterating reads the samples."""

    path: Path
    hashes: dict[str, str]
    shapes: dict[str, list[int]]
    """With -1 where the samples differ."""
    dtypes: dict[str, str] = field(default_factory=dict)
    recipe: str = ""
    """A hash of the suite's keys and the files from which the values were made."""
    reproducible: bool = True
    """Whether every machine makes the same bits, which decoders and users' functions need not."""
    fixed: frozenset[str] = frozenset()
    """The inputs that must not be perturbed: masks, constants and those that decide sizes."""
    images: tuple[ImageFeed, ...] = ()
    notes: tuple[str, ...] = ()
    made_up: tuple[str, ...] = ()
    """The inputs for which the user gave no values."""
    sizes: tuple[int, ...] = ()
    """The number of values in each sample."""
    varying: frozenset[str] = frozenset()
    """The inputs that are not the same in all samples."""
    prompts: PromptOrigin | None = None
    """Set if they are a decoder's texts, and not values for the inputs of one call."""

    def __iter__(self) -> Iterator[Tensors]:
        return read_series(self.path)

    @property
    def workload(self) -> str:
        """The name of the workload that takes them."""
        return GENERATION if self.prompts else SINGLE_CALL

    def holding(self, series: Iterable[Tensors], path: Path) -> "Samples":
        """Samples of the same origin with other contents, which are written to `path`."""
        origin = {key: getattr(self, key) for key in ("fixed", "made_up", "prompts", "notes")}
        return replace(store_samples(path, series), **origin)

    @property
    def timed(self) -> tuple[int, ...]:
        """The numbers of the samples that are timed: an even selection, from small to large.

        Made-up samples of one shape are all the same job, so the first stands for them. Of
        prompts, that of the median length is timed: a time to the first token is for one length.
        """
        if self.prompts:
            return (int(np.argsort(self.sizes, kind="stable")[len(self.sizes) // 2]),)
        if self.varying <= set(self.made_up) and len(set(self.sizes)) <= 1:
            return (0,)
        fitting = _VALUES_TIMED // max(1, *self.sizes)
        count = max(1, min(_MOST_TIMED, len(self.sizes), fitting))
        by_size = np.argsort(self.sizes, kind="stable")
        return tuple(sorted(int(part[len(part) // 2]) for part in np.array_split(by_size, count)))

    @property
    def are_own(self) -> bool:
        """Whether the user gave the values that tell the samples apart."""
        return not self.made_up or bool(self.varying.difference(self.made_up))

    def digests(self, batched: Collection[str]) -> set[bytes]:
        """A hash of each sample or, where these inputs hold a batch, of each of its items."""
        found = set()
        for sample in self:
            if self.prompts:  # The continuation is the model's own choice.
                sample = {PROMPT: sample[PROMPT], CONTINUATION: np.zeros_like(sample[CONTINUATION])}
            sizes = {n: len(array) for n, array in sample.items() if n in batched and array.ndim}
            for item in range(min(sizes.values(), default=1)):
                digest = hashlib.sha256(repr(sorted(sizes.items())).encode())
                for name, array in sorted(sample.items()):
                    _update_hash(digest, array[item] if name in sizes else array)
                found.add(digest.digest())
        return found


def make_samples(recipe: Recipe, path: Path) -> Samples:
    """Write the recipe's samples to `path`: given values, constants and made-up ones."""
    spec, ports = recipe.spec, recipe.ports
    for name in spec.inputs:
        dimensions.require_input(ports, name)
    given, completion = gather(recipe), _Completion(recipe)
    parts: Iterable[Tensors] = zipped(given.sources)
    if not given.sources:
        parts = repeat({}, spec.samples * (spec.batch or 1))
        _require_disk(spec, ports, completion.request, path.parent)
    chosen = recipe.chosen
    kept = (part for number, part in enumerate(parts) if chosen is None or number in chosen)
    stored = store_samples(path, _joined(starmap(completion.of, enumerate(kept)), recipe))
    constants = {name for name, source in spec.inputs.items() if source.value is not None}
    structural = {name for name, port in ports.items() if port.is_mask or port.sizing}
    keys = spec.model_dump(mode="json", include=set(InputSpec.model_fields), exclude_defaults=True)
    identity = json.dumps([keys, sha256(*given.machine_dependent)], sort_keys=True)
    return replace(
        stored,
        recipe=hashlib.sha256(identity.encode()).hexdigest(),
        reproducible=not given.machine_dependent,
        fixed=frozenset(constants | structural),
        images=tuple(given.images),
        notes=tuple(dict.fromkeys(given.notes)),
        made_up=tuple(completion.made_up),
    )


def stream_samples(recipe: Recipe) -> Iterator[Tensors]:
    """A sample for each of the given ones. What they lack is made up once for each shape."""
    completion = _Completion(recipe)

    def completed() -> Iterator[Tensors]:
        parts = zipped(gather(recipe).sources)
        for _, alike in groupby(parts, lambda part: [array.shape for array in part.values()]):
            rest = None
            for part in alike:
                if rest is None:
                    whole = completion.of(0, part)
                    rest = {name: one for name, one in whole.items() if one is not part.get(name)}
                yield part | rest

    return _joined(completed(), recipe)


def make_as_first_pinned(recipe: Recipe, path: Path, pinned: Mapping[str, str]) -> Samples:
    """The samples of a pin without a noise file, whose inputs have the hashes `pinned`.

    Its inputs had no roles, and which of them were known to index a table, only a hash can tell.
    """
    ports, recipe = recipe.ports, replace(recipe, by_role=False)
    plain = {name: replace(port, table_rows=None) for name, port in ports.items()}
    samples = make_samples(replace(recipe, ports=plain), path)
    other = [name for name in samples.made_up if samples.hashes[name] != pinned.get(name)]
    if not other:
        return samples
    return make_samples(replace(recipe, ports=plain | {n: ports[n] for n in other}), path)


class _Completion:
    """Makes whole samples of the given parts, and notes which inputs it made up."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.request = dimensions.requested(recipe.ports, recipe.spec.shape)
        self.made_up: dict[str, None] = {}

    def of(self, index: int, part: Tensors) -> Tensors:
        """A whole sample: constants, which win over everything, given values, and made-up ones."""
        spec, ports = self._recipe.spec, self._recipe.ports
        constants = _constants(spec, ports)
        known = self.request.shapes | {name: array.shape for name, array in part.items()}
        shapes = _final_shapes(spec, ports, constants, known, self.request.sizes)
        sample = {}
        for name, shape in shapes.items():
            bounds = spec.inputs[name].range if name in spec.inputs else None
            if name in constants:
                sample[name] = _broadcast(constants[name], name, shape)
            elif name in part:
                sample[name] = part[name]
            elif bounds or not self._recipe.by_role:
                sample[name] = random_values(ports[name], shape, bounds, spec.seed, index)
            else:
                sample[name] = MadeUp(ports, shapes, spec.seed, index).values(ports[name])
        if (
            self._recipe.pads_texts
            and index
            and TOKENS in shapes.keys() - (constants | part).keys()
        ):
            sample[TOKENS] = padded_without_mask(sample[TOKENS], ports, self._recipe.export)
        self.made_up.update((name, None) for name in shapes if name not in constants | part)
        return sample


def _joined(samples: Iterator[Tensors], recipe: Recipe) -> Iterator[Tensors]:
    size = recipe.spec.batch or 1
    if size == 1:
        return samples
    if not (names := dimensions.batch_inputs(recipe.ports)):
        raise InputError("`batch` needs inputs whose first axis is 1 or dynamic. Use `shape`.")
    return batched(samples, size, names)


def store_samples(path: Path, series: Iterable[Tensors]) -> Samples:
    """Write the samples to `path`, noting each input's hash, shape and type on the way."""
    digests: dict[str, Any] = {}
    shapes: dict[str, list[int]] = {}
    dtypes: dict[str, str] = {}
    counts: list[int] = []
    checksums: dict[str, set[int]] = defaultdict(set)

    def noted(sample: Tensors) -> Tensors:
        for name, array in sample.items():
            _update_hash(digests.setdefault(name, hashlib.sha256()), array)
            sizes = zip(shapes.get(name, array.shape), array.shape, strict=False)
            shapes[name] = [new if new == old else -1 for old, new in sizes]
            dtypes[name] = array.dtype.name
            if len(checksums[name]) < 2:
                checksums[name].add(zlib.crc32(np.ascontiguousarray(array).data))
        counts.append(sum(array.size for array in sample.values()))
        return sample

    write_series(path, map(noted, series))
    hashes = {name: digest.hexdigest() for name, digest in digests.items()}
    varying = frozenset(name for name, seen in checksums.items() if len(seen) > 1)
    return Samples(path, hashes, shapes, dtypes, sizes=tuple(counts), varying=varying)


def first_samples(samples: Samples, count: int, path: Path) -> Samples:
    """At most so many of the samples. `path` is for a new file."""
    if len(samples.sizes) <= count:
        return samples
    return samples.holding(islice(samples, count), path)


def adapt(samples: Samples, ports: Ports, path: Path) -> Samples:
    """A baseline's samples in the types of another model's inputs. `path` is for a new file."""
    if missing := ports.keys() - samples.shapes.keys():
        raise InputError(
            f"Its input '{min(missing)}' is not among the baseline's "
            f"({', '.join(samples.shapes)}). Export it with the same names."
        )
    for name, port in ports.items():
        # With one axis more it would be taken for a stack of samples, each a smaller job.
        if port.shape is not None and len(port.shape) != len(samples.shapes[name]):
            raise InputError(
                f"The baseline's sample has the shape {samples.shapes[name]} where the model "
                f"takes {dimensions.describe(port)}. Export it with the same axes."
            )
    # In the same order too: a runtime may know an input only by its place.
    if list(ports) == list(samples.shapes) and all(
        samples.dtypes.get(name) == port.dtype.name and dimensions.fits(port, samples.shapes[name])
        for name, port in ports.items()
    ):
        return samples
    if not ports:
        return store_samples(path, ({} for _ in samples))
    made_up = tuple(name for name in samples.made_up if name in ports)
    own = ({name: sample[name] for name in ports} for sample in samples)
    adapted = (sample for one in own for sample in split(one, ports, {}, "The baseline's sample"))
    return replace(store_samples(path, adapted), fixed=samples.fixed, made_up=made_up)


def _update_hash(digest: Any, array: Array) -> None:
    digest.update(f"{array.dtype.name}{array.shape}".encode())
    for part in blocks(array):
        digest.update(part.tobytes())


def _final_shapes(
    spec: InputSpec,
    ports: Ports,
    constants: Tensors,
    known: dict[str, Shape],
    named: Mapping[str, int],
) -> dict[str, Shape]:
    """Every input's shape, if a batch of them fits in memory."""
    fitting = {n: c.shape for n, c in constants.items() if dimensions.fits(ports[n], c.shape)}
    shapes = dimensions.complete_shapes(ports, fitting | known, named)
    dimensions.require_memory_for(ports, shapes, spec.batch or 1)
    return shapes


def _require_disk(spec: InputSpec, ports: Ports, request: ShapeRequest, folder: Path) -> None:
    """Require disk space for the samples, and for the perturbed copy that finds the noise."""
    final = _final_shapes(spec, ports, _constants(spec, ports), *request)
    each = dimensions.size_of(ports, final, spec.batch or 1) + _BYTES_BESIDE_AN_ARRAY * len(ports)
    what = f"Making {spec.samples} samples"
    require_disk(2 * spec.samples * each, folder, what, "Lower `samples`.")


def _constants(spec: InputSpec, ports: Ports) -> Tensors:
    return {
        name: _constant(source.value, ports[name])
        for name, source in spec.inputs.items()
        if source.value is not None
    }


def _constant(value: object, port: TensorSpec) -> Array:
    try:
        return converted(np.array(value), port, f"inputs.{port.name}.value")
    except ValueError:
        raise InputError(f"Give inputs.{port.name}.value rows of equal length.") from None


def _broadcast(constant: Array, name: str, shape: Shape) -> Array:
    try:
        return np.broadcast_to(constant, shape).copy()
    except ValueError:
        raise InputError(
            f"inputs.{name}.value has the shape {list(constant.shape)}, which does not fill "
            f"{list(shape)}. Give one number, or values of that shape."
        ) from None
