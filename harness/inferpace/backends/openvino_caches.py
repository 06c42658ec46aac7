"""A decoder's KV cache in OpenVINO: as the model's state, or in its requests' own tensors."""

from typing import Any

import openvino as ov

from inferpace.backends.decoding import LOGITS, info_of_tensors, zeroed_cache
from inferpace.backends.types import CacheInfo, Decoder
from inferpace.tensors import Array, Tensors

CACHE_PRECISION = "KV_CACHE_PRECISION"
_OF_EACH_HALF = ("KEY_CACHE_PRECISION", "VALUE_CACHE_PRECISION")


class StatefulCache:
    """A cache that the compiled model keeps to itself."""

    def __init__(self, compiled: Any, request: Any) -> None:
        self._compiled, self._request = compiled, request

    @property
    def info(self) -> CacheInfo:
        known = self._compiled.get_property("SUPPORTED_PROPERTIES")
        keys = [key for key in _OF_EACH_HALF if key in known] or [CACHE_PRECISION]
        types = [self._compiled.get_property(key) for key in keys if key in known]
        coarsest = min((one for one in types if one.is_static()), key=_bits, default=None)
        return CacheInfo("stateful", coarsest and coarsest.get_type_name())

    def clear(self, longest: int) -> None:
        self._request.reset_state()

    def extend(self, feed: Tensors) -> Array:
        return _logits(self._request, feed)


class HandedBackCache:
    """A cache whose new tensors become the inputs of a second request, and back."""

    def __init__(self, compiled: Any, request: Any, decoder: Decoder) -> None:
        # One request would write its outputs over the inputs that it is still reading.
        self._requests = [request, compiled.create_infer_request()]
        self._ports = [
            (compiled.input(past), compiled.output(present))
            for past, present in decoder.cache.items()
        ]
        self._decoder = decoder

    @property
    def info(self) -> CacheInfo:
        return info_of_tensors(self._decoder, "shared")

    def clear(self, longest: int) -> None:
        for name, empty in zeroed_cache(self._decoder).items():
            self._requests[0].set_tensor(name, ov.Tensor(empty))

    def extend(self, feed: Tensors) -> Array:
        current, following = self._requests
        logits = _logits(current, feed)
        for past, present in self._ports:
            following.set_tensor(past, current.get_tensor(present))
        self._requests = [following, current]
        return logits


def _logits(request: Any, feed: Tensors) -> Array:
    for name, array in feed.items():
        request.set_tensor(name, ov.Tensor(array))
    # `infer` would wrap each of the cache's outputs in an array.
    request.start_async()
    request.wait()
    logits: Array = request.get_tensor(LOGITS).data
    return logits


def _bits(element: Any) -> int:
    return int(element.bitwidth)
