"""ONNX Runtime's OpenVINO provider, for Intel's CPUs, GPUs and NPUs."""

import json
import re
from typing import Any, ClassVar

from onnxruntime.capi import onnxruntime_pybind11_state as native

from inferpace.backends.inventory import Adapter, numbered
from inferpace.backends.onnxruntime.provider import Load, Provider, ProviderOptions
from inferpace.backends.types import BackendConfig, Option
from inferpace.cells import Device, Precision
from inferpace.errors import unavailable


class OpenVinoProvider(Provider):
    """The OpenVINO provider: the plug-in, or the one that onnxruntime-openvino has built in."""

    name = "OpenVINOExecutionProvider"
    memory = None
    plugin = "onnxruntime-ep-openvino"
    build = "onnxruntime-openvino"
    own_threads = True
    # It cannot tell what ran, so only what all hardware of a kind has is offered.
    _PRECISIONS: ClassVar = {
        "CPU": (Precision.F32,),
        "GPU": (Precision.F32, Precision.F16),
        "NPU": (Precision.F16,),
    }

    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self._target = kind.partition("_")[2] or "CPU"

    def adapters(self) -> list[Adapter]:
        precisions = self._PRECISIONS[self._target]
        if found := [Adapter(hardware, None, precisions) for hardware in self._targets()]:
            return found
        if self._target == "CPU":
            raise unavailable(
                f"{self.plugin} takes only Intel's CPUs; onnxruntime-openvino takes others too"
            )
        raise unavailable(f"it needs an Intel {self._target} and its driver")

    def chain(self, device: Device, load: Load) -> dict[str, ProviderOptions]:
        properties = {"PERFORMANCE_HINT": "LATENCY" if load.requests == 1 else "THROUGHPUT"}
        if self._target == "CPU" and load.threads:
            properties["INFERENCE_NUM_THREADS"] = str(load.threads)
            properties["NUM_STREAMS"] = str(min(load.requests, load.threads))
        if self._target == "NPU":
            properties["NPU_BYPASS_UMD_CACHING"] = "YES"
        if device.precision:
            properties["INFERENCE_PRECISION_HINT"] = device.precision.value
            if self._target != "NPU":
                properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        options = {"load_config": json.dumps({self._target: properties})}
        if not self.release():
            options |= {"device_type": self._target_of(device)} | _older_options(properties)
        return {self.name: options}

    def option(self, key: str, value: Option) -> tuple[str, str]:
        return self.name, str(value)  # It takes no 0 or 1 for a boolean.

    def cache_options(self, config: BackendConfig) -> ProviderOptions:
        return {"cache_dir": config.model_cache} if config.model_cache else {}

    def hides_fallback(self) -> bool:
        return self._target != "CPU"

    def plugin_device(self, device: Device) -> Any:
        if not self.release():
            return None
        target = self._target_of(device)
        return next(one for one in self._handles() if one.ep_metadata.get("ov_device") == target)

    def _target_of(self, device: Device) -> str:
        return self._targets()[numbered(self.kind, device.index or 0)]

    def _targets(self) -> dict[str, str]:
        """OpenVINO's name for each of this provider's devices, by our name."""
        if self.release():
            names = [handle.ep_metadata.get("ov_device", "") for handle in self._handles()]
        else:
            self._require_built_in(f"add {self.plugin} to runtimes.txt")
            names = native.get_available_openvino_device_ids()
        matches = (re.fullmatch(rf"{self._target}(?:\.(\d+))?", name) for name in names)
        return {numbered(self.kind, int(match[1] or 0)): match[0] for match in matches if match}


def _older_options(properties: dict[str, str]) -> ProviderOptions:
    """The same settings in the options whose defaults override `load_config` up to 1.22."""
    names = {"INFERENCE_NUM_THREADS": "num_of_threads", "NUM_STREAMS": "num_streams"}
    options = {option: properties[key] for key, option in names.items() if key in properties}
    if precision := properties.get("INFERENCE_PRECISION_HINT"):
        options["precision"] = precision.replace("f", "FP")
    return options
