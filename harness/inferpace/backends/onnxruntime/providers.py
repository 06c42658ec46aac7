"""ONNX Runtime's execution providers: the hardware that each has, and how to hold it to FP32."""

import json
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any, ClassVar

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as native
from onnxruntime.datasets import get_example

from inferpace.backends.drivers import cuda_devices, vulkan_devices
from inferpace.backends.inventory import Adapter, Inventory, numbered
from inferpace.backends.messages import gist
from inferpace.backends.onnxruntime.profiler import CPU_PROVIDER
from inferpace.cells import Device, Precision
from inferpace.errors import CellFailure, unavailable

ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(cls for cls in vars(native).values() if isinstance(cls, type) and issubclass(cls, Exception)),
)
SMALL_MODEL = get_example("sigmoid.onnx")
_AMPERE = 8


@dataclass(frozen=True)
class Load:
    """The threads of a session, and the requests that it is to have in flight."""

    threads: int
    requests: int = 1


class Provider:
    """An execution provider. This base class is the CPU's; the others override what differs."""

    name: ClassVar[str] = CPU_PROVIDER
    plugin: ClassVar[str | None] = None
    """The distribution that brings it, if it is a plug-in."""
    concurrent: ClassVar[bool] = True
    """Whether threads may call one session at once."""
    own_threads: ClassVar[bool] = False
    """Whether it computes on threads that ONNX Runtime does not know of."""
    session_options: ClassVar[dict[str, bool]] = {}
    memory: ClassVar[str | None] = "cpu"
    """The type of device to which its tensors can be bound. None: they go through the host."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def adapters(self) -> list[Adapter]:
        """The hardware that it can use. Raises CellFailure with what to install if it has none."""
        return [Adapter("CPU")]

    def chain(self, device: Device, load: Load) -> dict[str, dict[str, str]]:
        """The options of this provider, then of any that takes the nodes which it leaves."""
        return {self.name: {}}

    def environment(self, device: Device) -> dict[str, str]:
        """The environment variables that must be set before a session starts."""
        return {}

    def hides_fallback(self) -> bool:
        """Whether it may itself compute on the CPU without saying so."""
        return False

    def release(self) -> str | None:
        """The plug-in in use, as a requirement."""
        if self.plugin and find_spec(self.plugin.replace("-", "_")):
            return f"{self.plugin}=={metadata.version(self.plugin)}"
        return None

    def plugin_device(self, device: Device) -> Any:
        """ONNX Runtime's handle on the device if the provider is a plug-in, else None."""
        return self._handles()[0] if self.release() else None

    def _handles(self) -> list[Any]:
        assert self.plugin
        _register(self.plugin)
        return [handle for handle in ort.get_ep_devices() if handle.ep_name == self.name]

    def _require_built_in(self, fix: str) -> None:
        if self.name not in ort.get_available_providers():
            raise unavailable(fix)


class Cuda(Provider):
    """The provider for NVIDIA's GPUs, on CUDA and cuDNN."""

    name = "CUDAExecutionProvider"
    memory = "cuda"

    def adapters(self) -> list[Adapter]:
        self._require_built_in("put onnxruntime-gpu in runtimes.txt, in place of onnxruntime")
        if not (cards := cuda_devices()):
            raise unavailable("it needs an NVIDIA GPU and its driver")
        if hasattr(ort, "preload_dlls"):
            ort.preload_dlls()  # Or it would miss a CUDA and a cuDNN that pip installed.
        return [
            Adapter(numbered(self.kind, index), card.name, self._precisions(card.generation))
            for index, card in enumerate(cards)
        ]

    def chain(self, device: Device, load: Load) -> dict[str, dict[str, str]]:
        exact = {"use_tf32": "0"} if device.precision else {}
        return {Cuda.name: {"device_id": str(device.index or 0)} | exact}

    def _precisions(self, generation: int) -> tuple[Precision, ...]:
        return (Precision.F32,)


class TensorRt(Cuda):
    """The TensorRT provider, which leaves to CUDA's the nodes that it cannot run."""

    name = "TensorrtExecutionProvider"
    _SWITCHES: ClassVar = {Precision.F16: "trt_fp16_enable", Precision.BF16: "trt_bf16_enable"}

    def chain(self, device: Device, load: Load) -> dict[str, dict[str, str]]:
        own = {"device_id": str(device.index or 0)}
        if device.precision in self._SWITCHES:
            own[self._SWITCHES[device.precision]] = "True"
        return {self.name: own} | super().chain(device, load)

    def environment(self, device: Device) -> dict[str, str]:
        # Unlike CUDA's provider, it has no option for this.
        return {"NVIDIA_TF32_OVERRIDE": "0"} if device.precision else {}

    def _precisions(self, generation: int) -> tuple[Precision, ...]:
        always = (Precision.F32, Precision.F16)
        return (*always, Precision.BF16) if generation >= _AMPERE else always


class CoreMl(Provider):
    """The provider for Apple's Core ML."""

    name = "CoreMLExecutionProvider"
    memory = None

    def adapters(self) -> list[Adapter]:
        self._require_built_in("it needs macOS")
        if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 21):
            raise unavailable("it needs ONNX Runtime 1.21 or newer, to be held to a precision")
        return [Adapter(self.kind, precisions=(Precision.F32, Precision.F16))]

    def chain(self, device: Device, load: Load) -> dict[str, dict[str, str]]:
        # A NeuralNetwork computes in f16 off the CPU, and the Neural Engine has nothing else.
        options: dict[Precision | None, dict[str, str]] = {
            Precision.F32: {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
            Precision.F16: {"ModelFormat": "NeuralNetwork", "MLComputeUnits": "ALL"},
        }
        return {self.name: options.get(device.precision, {})}

    def hides_fallback(self) -> bool:
        return True


class DirectMl(Provider):
    """The provider for GPUs under Windows."""

    name = "DmlExecutionProvider"
    memory = None
    concurrent = False
    session_options: ClassVar[dict[str, bool]] = {"enable_mem_pattern": False}

    def adapters(self) -> list[Adapter]:
        self._require_built_in("it needs Windows and onnxruntime-directml")
        handles = ort.get_ep_devices() if hasattr(ort, "get_ep_devices") else []
        return [
            Adapter(
                numbered(self.kind, int(handle.ep_options["device_id"])),
                handle.device.metadata.get("Description"),
            )
            for handle in handles
            if handle.ep_name == self.name and "device_id" in handle.ep_options
        ] or [Adapter(self.kind)]

    def chain(self, device: Device, load: Load) -> dict[str, dict[str, str]]:
        return {self.name: {"device_id": str(device.index or 0)}}


class WebGpu(Provider):
    """The WebGPU plug-in.

    It never tells which adapter it took, so Vulkan is asked, and the two lists must agree.
    """

    name = "WebGpuExecutionProvider"
    memory = None
    plugin = "onnxruntime-ep-webgpu"
    # The sessions of a process share one queue, and some releases leave it to us to take turns.
    concurrent = False

    def adapters(self) -> list[Adapter]:
        if not self.release():
            raise unavailable(f"add {self.plugin} to runtimes.txt")
        os.environ.update(self.environment(Device(self.kind)))
        if sys.platform == "darwin":
            return [Adapter(numbered(self.kind, n)) for n in range(self._adapter_count())]
        found = vulkan_devices()
        if not found:
            raise unavailable("it needs the Vulkan loader, libvulkan.so.1, and a Vulkan driver")
        if {each.software for each in found} == {True, False}:
            # Or a GPU that WebGPU passes over would leave its place to the software.
            hidden = [os.environ.get("VK_LOADER_DRIVERS_DISABLE"), "*lvp*", "*swiftshader*"]
            os.environ["VK_LOADER_DRIVERS_DISABLE"] = ",".join(filter(None, hidden))
            found = vulkan_devices()
        if (count := self._adapter_count()) != len(found):
            names = ", ".join(each.name for each in found)
            raise unavailable(
                f"it accepts {count} of Vulkan's adapters ({names}); "
                "update the driver, or name the manifest of a good one in VK_DRIVER_FILES"
            )
        return [
            Adapter(numbered(self.kind, index), each.name, software=each.software)
            for index, each in enumerate(sorted(found, key=lambda each: each.rank))
        ]

    def chain(self, device: Device, load: Load) -> dict[str, dict[str, str]]:
        choice = {"powerPreference": "high-performance", "adapterIndex": str(device.index or 0)}
        return {self.name: choice}

    def environment(self, device: Device) -> dict[str, str]:
        # Without it, a GPU that is not under /sys/class/drm, as in containers, is not found either.
        return {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}

    def _adapter_count(self) -> int:
        """The number of its adapters, which it tells only when asked for one beyond them."""
        settings = ort.SessionOptions()
        options = self.chain(Device(self.kind, index=1000), Load(threads=1))[self.name]
        settings.add_provider_for_devices(self._handles()[:1], options)
        try:
            ort.InferenceSession(SMALL_MODEL, settings, enable_fallback=0)
        except ERRORS as error:
            if told := re.search(r"enumerated (\d+) adapter", str(error)):
                return int(told[1])
        raise unavailable(f"{self.release()} does not tell its adapters, as 0.5 does")


class OpenVinoProvider(Provider):
    """The OpenVINO provider: the plug-in, or the one that onnxruntime-openvino has built in."""

    name = "OpenVINOExecutionProvider"
    memory = None
    plugin = "onnxruntime-ep-openvino"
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

    def chain(self, device: Device, load: Load) -> dict[str, dict[str, str]]:
        properties = {"PERFORMANCE_HINT": "LATENCY" if load.requests == 1 else "THROUGHPUT"}
        if self._target == "CPU":
            properties["INFERENCE_NUM_THREADS"] = str(load.threads)
            properties["NUM_STREAMS"] = str(min(load.requests, load.threads))
        if device.precision:
            properties["INFERENCE_PRECISION_HINT"] = device.precision.value
            if self._target != "NPU":
                properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        options = {"load_config": json.dumps({self._target: properties})}
        if not self.release():
            options["device_type"] = self._target_of(device)
        return {self.name: options}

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


PROVIDERS = {
    provider.kind: provider
    for provider in (
        Provider("CPU"),
        Cuda("CUDA"),
        TensorRt("TensorRT"),
        CoreMl("CoreML"),
        DirectMl("DirectML"),
        WebGpu("WebGPU"),
        OpenVinoProvider("OpenVINO"),
        OpenVinoProvider("OpenVINO_GPU"),
        OpenVinoProvider("OpenVINO_NPU"),
    )
}


def inventory(kinds: Iterable[str]) -> Inventory:
    """The adapters of these kinds of provider, and what each that has none needs."""
    adapters, missing = [], {}
    for kind in kinds:
        try:
            adapters += PROVIDERS[kind].adapters()
        except CellFailure as failure:
            missing[kind] = failure.reason
    return Inventory(adapters, missing)


@cache
def _register(plugin: str) -> None:
    if not hasattr(ort, "register_execution_provider_library"):
        raise unavailable(f"ONNX Runtime {ort.__version__} is too old for {plugin}")
    library = import_module(plugin.replace("-", "_")).get_library_path()
    try:
        ort.register_execution_provider_library(plugin, library)
    except ERRORS as error:
        raise unavailable(f"{plugin} did not load: {gist(error)}") from None
