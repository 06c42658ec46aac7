"""A decoder's KV cache in ONNX Runtime's own tensors."""

from typing import Any

import onnxruntime as ort

from inferpace.backends.decoding import LOGITS, info_of_tensors, zeroed_cache
from inferpace.backends.types import Decoder
from inferpace.tensors import Array, Tensors

Memory = tuple[str, int]
"""The type and the number of a device, as `IOBinding` takes them."""


class HandedBackCache:
    """A cache whose new tensors are bound as the next call's inputs, on the device."""

    def __init__(self, session: Any, decoder: Decoder, memory: Memory) -> None:
        self._session, self._decoder, self._memory = session, decoder, memory
        self._binding = session.io_binding()
        self.info = info_of_tensors(decoder, "shared")

    def clear(self, longest: int) -> None:
        for name, empty in zeroed_cache(self._decoder).items():
            self._binding.bind_cpu_input(name, empty)

    def extend(self, feed: Tensors) -> Array:
        binding, cache = self._binding, self._decoder.cache
        # An output that stayed bound would be written in the shape of the last call.
        binding.clear_binding_outputs()
        for present in cache.values():
            binding.bind_output(present, *self._memory)
        *presents, logits = _run(self._session, binding, feed)
        for past, value in zip(cache, presents, strict=True):
            binding.bind_ortvalue_input(past, value)
        array: Array = logits.numpy()
        return array


class InPlaceCache:
    """A cache with one buffer for each past and present, which GroupQueryAttention fills."""

    def __init__(self, session: Any, decoder: Decoder, memory: Memory) -> None:
        self._session, self._decoder, self._memory = session, decoder, memory
        self._binding, self._room = session.io_binding(), 0
        self._buffers: dict[str, Any] = {}
        """A binding does not keep the arrays behind its tensors alive."""
        self.info = info_of_tensors(decoder, "shared")

    def clear(self, longest: int) -> None:
        # The mask tells how much of a buffer is valid, so it needs no wiping.
        if longest != self._room:
            self._room = longest
            for past, zeros in zeroed_cache(self._decoder, longest).items():
                buffer = ort.OrtValue.ortvalue_from_numpy(zeros, *self._memory)
                self._binding.bind_ortvalue_input(past, buffer)
                self._binding.bind_ortvalue_output(self._decoder.cache[past], buffer)
                self._buffers[past] = buffer

    def extend(self, feed: Tensors) -> Array:
        array: Array = _run(self._session, self._binding, feed)[-1].numpy()
        return array


def _run(session: Any, binding: Any, feed: Tensors) -> list[Any]:
    """The outputs in the order of their binding, and so with the logits last."""
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output(LOGITS)
    session.run_with_iobinding(binding)
    return list(binding.get_outputs())
