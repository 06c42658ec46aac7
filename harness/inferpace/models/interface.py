"""What a model's callers can no longer do with another version of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from inferpace.backends.decoding import BEAMS
from inferpace.backends.types import Decoder
from inferpace.models.dimensions import agrees, describe
from inferpace.models.graph import Graph, TensorSpec


def interface_losses(old: Graph, new: Graph) -> Iterator[str]:
    """What callers lose, each as the end of a sentence on the new model. Widening is no loss."""
    if old.decoder and new.decoder:
        # One sentence stands for dozens of inputs and outputs.
        old_cache, new_cache = _cache_of(old.decoder), _cache_of(new.decoder)
        if old_cache != new_cache:
            yield f"has {new_cache} as its KV cache instead of {old_cache}"
        old, new = _without_cache(old, old.decoder), _without_cache(new, new.decoder)
    own_names = {given: own for own, given in new.new_names.items()}
    successors = {own: own_names.get(given, given) for own, given in _names(old).items()}
    old, new = old.as_exported, new.as_exported
    for name, successor in successors.items():
        if successor != name and successor in (*new.inputs, *new.outputs):
            yield f"has '{successor}' in place of '{name}'"
    for name, port in old.inputs.items():
        if not (other := new.inputs.get(successors[name])):
            yield f"has no input '{name}'"
        elif other.dtype != port.dtype:
            yield f"takes '{name}' as {other.dtype.name} instead of {port.dtype.name}"
        elif not _takes_every_shape(other, port):
            yield f"takes {describe(other)} instead of {describe(port)}"
    for name in new.inputs:
        if name not in map(successors.get, old.inputs):
            yield f"needs another input, '{name}'"
    for name in old.outputs:
        before, after = old.output_types.get(name), new.output_types.get(successors[name])
        if successors[name] not in new.outputs:
            yield f"has no output '{name}'"
        elif before and after and before != after:
            yield f"gives '{name}' as {after} instead of {before}"


def _cache_of(decoder: Decoder) -> str:
    kinds = Counter(f"{decoder.dtypes[name]}{decoder.shapes[name]}" for name in decoder.cache)
    return " and ".join(f"{count} × {kind}" for kind, count in sorted(kinds.items())) or "a state"


def _without_cache(graph: Graph, decoder: Decoder) -> Graph:
    cache = {BEAMS, *decoder.cache, *decoder.cache.values()}
    return replace(
        graph,
        inputs={name: port for name, port in graph.inputs.items() if name not in cache},
        outputs={name: rank for name, rank in graph.outputs.items() if name not in cache},
    )


def _names(graph: Graph) -> dict[str, str]:
    """The name under which each of the file's own inputs and outputs is run."""
    own = graph.as_exported
    return {name: graph.new_names.get(name, name) for name in (*own.inputs, *own.outputs)}


def _takes_every_shape(new: TensorSpec, old: TensorSpec) -> bool:
    return new.shape is None or (old.shape is not None and agrees(new.shape, old.shape))
