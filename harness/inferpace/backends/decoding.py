"""Calling a decoder: its inputs for some new tokens, and the KV cache that lasts between calls."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from inferpace.backends.types import CacheInfo, CacheKind, Decoder
from inferpace.tensors import Array, Tensors

TOKENS, LOGITS, BEAMS = "input_ids", "logits", "beam_idx"

STEP_INPUTS: dict[str, Callable[[int, int, int], object]] = {
    "attention_mask": lambda cached, new, rows: np.ones((1, cached + new)),
    "position_ids": lambda cached, new, rows: np.arange(cached, cached + new)[np.newaxis],
    "cache_position": lambda cached, new, rows: np.arange(cached, cached + new),
    "use_cache_branch": lambda cached, new, rows: cached > 0,
    "num_logits_to_keep": lambda cached, new, rows: rows,
    "logits_to_keep": lambda cached, new, rows: rows,
    BEAMS: lambda cached, new, rows: 0,
}
"""The inputs beside the tokens and the cache, by the names that exporters give them.

Each follows from the number of cached tokens, of new tokens, and of the rows of logits wanted.
"""
_PRECISIONS = {"float32": "f32", "float16": "f16", "int8": "i8", "uint8": "u8"}


class KvCache(Protocol):
    """A compiled decoder, with the keys and values of the tokens that it has been fed."""

    @property
    def info(self) -> CacheInfo:
        """Where the cache is kept, and in which precision."""

    def clear(self, longest: int) -> None:
        """Forget all tokens. The next text will have at most so many."""

    def extend(self, feed: Tensors) -> Array:
        """The logits for these inputs and the cache, which grows. The next call may reuse them."""


def step_feed(decoder: Decoder, tokens: Array, cached: int, rows: int = 1) -> Tensors:
    """The inputs, but for the cache, that add these tokens to so many cached ones."""
    feed = {TOKENS: tokens.astype(decoder.dtypes[TOKENS])[np.newaxis]}
    for name, value_of in STEP_INPUTS.items():
        if dtype := decoder.dtypes.get(name):
            value = value_of(cached, len(tokens), rows)
            feed[name] = np.array(value, dtype, ndmin=len(decoder.shapes[name]))
    return feed


def zeroed_cache(decoder: Decoder, length: int = 0) -> Tensors:
    """The cache's inputs, with room for so many tokens."""
    return {
        name: np.zeros([length if n < 0 else n for n in decoder.shapes[name]], decoder.dtypes[name])
        for name in decoder.cache
    }


def info_of_tensors(decoder: Decoder, kind: CacheKind) -> CacheInfo:
    """The description of a cache whose precision is that of the file's inputs."""
    dtype = decoder.dtypes[next(iter(decoder.cache))]
    return CacheInfo(kind, _PRECISIONS.get(dtype, dtype))


class CopiedCache:
    """A cache that leaves the runtime as NumPy arrays after each call, and goes back in."""

    def __init__(self, decoder: Decoder, infer: Callable[[Tensors], Tensors]) -> None:
        self._decoder, self._infer = decoder, infer
        self._past = zeroed_cache(decoder)
        self.info = info_of_tensors(decoder, "copied")

    def clear(self, longest: int) -> None:
        self._past = zeroed_cache(self._decoder)

    def extend(self, feed: Tensors) -> Array:
        outputs = self._infer(feed | self._past)
        self._past = {past: outputs[present] for past, present in self._decoder.cache.items()}
        return outputs[LOGITS]
