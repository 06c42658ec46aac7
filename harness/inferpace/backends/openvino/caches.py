"""A decoder's KV cache in OpenVINO: as the model's state, or in its requests' own tensors."""

import re
from typing import Any

import openvino as ov

from inferpace.backends.decoding import LOGITS, info_of_tensors, zeroed_cache
from inferpace.backends.types import CacheInfo, Decoder
from inferpace.tensors import Array, Tensors

CACHE_PRECISION = "KV_CACHE_PRECISION"
_ATTENTION = re.compile("scaled_?dot_?product_?attention", re.IGNORECASE)


class StatefulCache:
    """A cache that the compiled model keeps to itself."""

    def __init__(self, compiled: Any, request: Any) -> None:
        self._compiled, self._request = compiled, request

    @property
    def info(self) -> CacheInfo:
        layers = [
            {key: value.astype(str) for key, value in layer.get_rt_info().items()}
            for layer in self._compiled.get_runtime_model().get_ops()
        ]
        # Only fused attention follows the property. Otherwise the state is a plain tensor.
        if attention := [one for one in layers if _ATTENTION.match(one["layerType"])]:
            asked = self._compiled.get_property(CACHE_PRECISION).get_type_name()
            found = {one.get("kv_cache_precision", asked) for one in attention}
        else:
            found = {one["outputPrecisions"] for one in layers if one["layerType"] == "MemoryInput"}
        sized = [name.lower() for name in found if _bits(name)]
        return CacheInfo("stateful", min(sized, key=_bits, default=None))

    def clear(self, longest: int) -> None:
        self._request.reset_state()

    def extend(self, feed: Tensors) -> Array:
        return _logits(self._request, feed)


class AlternatingCache:
    """A cache whose new tensors become the inputs of a second request, and back."""

    def __init__(self, compiled: Any, request: Any, decoder: Decoder) -> None:
        # One request would write its outputs over the inputs that it is still reading.
        self._requests = [request, compiled.create_infer_request()]
        self._ports = [
            (compiled.input(past), compiled.output(present))
            for past, present in decoder.cache.items()
        ]
        self._decoder = decoder
        self.info = info_of_tensors(decoder, "shared")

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


def _bits(precision: str) -> int:
    """The number in a name such as `u8`, or 0 for `dynamic`."""
    return int("".join(filter(str.isdigit, precision)) or 0)
