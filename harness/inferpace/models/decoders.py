"""Recognising a language model's decoder by the names that exporters give its inputs."""

import re

from inferpace.backends.decoding import BEAMS, LOGITS, STEP_INPUTS, TOKENS
from inferpace.backends.types import Decoder
from inferpace.models.graph import Graph, TensorSpec

_PAST = re.compile(r"past(_key_values)?(?=[._]|$)")
_SEQUENCE = re.compile("past|seq", re.IGNORECASE)


class CannotGenerate(Exception):
    """A decoder cannot generate by itself. The message is the end of a sentence about it."""


def is_decoder(graph: Graph) -> bool:
    """Whether it takes tokens, and has a KV cache or takes an encoder's results."""
    signs = (name == BEAMS or _PAST.match(name) or "encoder" in name for name in graph.inputs)
    return TOKENS in graph.inputs and LOGITS in graph.outputs and any(signs)


def decoder_of(graph: Graph, head_size: int | None, context: int | None) -> Decoder:
    """How to generate with a decoder, given what its configuration says. Raises CannotGenerate."""
    if any("encoder" in name for name in graph.inputs):
        raise CannotGenerate("needs an encoder")
    presents = {name: _PAST.sub("present", name, count=1) for name in graph.inputs}
    cache = {name: one for name, one in presents.items() if one != name and one in graph.outputs}
    shapes = {}
    for name, port in graph.inputs.items():
        if name in cache:
            shapes[name] = _cache_shape(port, head_size)
        elif name == TOKENS or name in STEP_INPUTS:
            shapes[name] = _step_shape(port)
        else:
            raise CannotGenerate(f"takes '{name}', for which generation has no value")
    vocabulary = (graph.declared.get(LOGITS) or ("?",))[-1]
    if isinstance(vocabulary, str):
        vocabulary = graph.inputs[TOKENS].table_rows or 0
    if not vocabulary:
        raise CannotGenerate("does not tell the size of its vocabulary")
    positions = graph.inputs.get("position_ids")
    limits = context, positions.table_rows if positions else None
    return Decoder(
        shapes,
        {name: port.dtype.name for name, port in graph.inputs.items()},
        cache,
        vocabulary,
        min(filter(None, limits), default=None),
        is_in_place=bool(cache) and cache.items() <= graph.updated_in_place.items(),
    )


def _step_shape(port: TensorSpec) -> list[int]:
    if port.shape is None:
        raise CannotGenerate(f"does not tell the shape of '{port.name}'")
    if len(port.shape) < 2:
        return [size if isinstance(size, int) else -1 for size in port.shape]
    batch, length, *others = port.shape
    if others or isinstance(length, int) or (isinstance(batch, int) and batch != 1):
        raise CannotGenerate(f"takes '{port.name}' in a fixed shape")
    return [batch if isinstance(batch, int) else -1, -1]


def _cache_shape(port: TensorSpec, head_size: int | None) -> list[int]:
    shape = port.shape or ()
    dynamic = [axis for axis, size in enumerate(shape) if isinstance(size, str)]
    named = [axis for axis in dynamic if _SEQUENCE.search(str(shape[axis]))]
    sequence = named[0] if named else len(shape) - 2
    if sequence not in dynamic:
        raise CannotGenerate("has a cache of a fixed length")
    sizes = [size if isinstance(size, int) else 1 for size in shape]
    sizes[sequence] = -1
    for axis in dynamic:
        is_batch = (axis == 0 or "batch" in str(shape[axis])) and "head" not in str(shape[axis])
        if axis == len(shape) - 1 != sequence and head_size:
            sizes[axis] = head_size
        elif axis != sequence and not is_batch:
            raise CannotGenerate(
                f"leaves the size '{shape[axis]}' of its cache open, and no config.json or "
                "genai_config.json beside it tells that"
            )
    return sizes
