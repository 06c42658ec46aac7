"""OpenCV's DNN module, running its own kernels."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import cv2
import numpy as np

from inferpace.backends.base import Backend
from inferpace.backends.cuda import cuda_devices, memory_in_use
from inferpace.backends.inventory import Adapter, Inventory
from inferpace.backends.threaded import ThreadedPipeline, pool_threads
from inferpace.backends.types import BackendConfig, Call, Effective, Layer, Pipeline, Settings
from inferpace.cells import Device, Precision
from inferpace.clock import stamp_calls
from inferpace.errors import InputError, suggest, unavailable
from inferpace.tensors import Array, Tensors

# For each device: OpenCV's backend, its target, and what `Net.dump` calls a layer that ran there.
_TARGETS = {
    "CPU": ("OPENCV", "CPU", "OCV/CPU"),
    "OpenCL": ("OPENCV", "OPENCL", "OCV/OCL"),
    "OpenCL-f16": ("OPENCV", "OPENCL_FP16", "OCV/OCL_FP16"),
    "CUDA": ("CUDA", "CUDA", "CUDA/CUDA"),
    "CUDA-f16": ("CUDA", "CUDA_FP16", "CUDA/CUDA_FP16"),
}
_NEEDS = {
    "OpenCL": "it needs a GPU with an OpenCL driver, or OPENCV_OPENCL_DEVICE=:CPU: for PoCL",
    "CUDA": "it needs an NVIDIA GPU and an OpenCV 4 built with CUDA, whose python goes to --with",
}
_IGNORES_TARGETS = "this release ignores targets; put opencv-python-headless<5 in runtimes.txt"
_CHOOSERS = {"OpenCL": "OPENCV_OPENCL_DEVICE", "CUDA": "CUDA_VISIBLE_DEVICES"}
_SWITCHES = {"fusion": "enableFusion", "winograd": "enableWinograd"}
_FEWEST_PROFILED = 3


class OpenCv(Backend):
    """Runs a model with OpenCV's DNN module on the CPU, OpenCL or CUDA."""

    errors: ClassVar[tuple[type[Exception], ...]] = (cv2.error,)

    @staticmethod
    def version() -> str:
        return cv2.__version__

    @staticmethod
    def devices() -> Inventory:
        cpu = Adapter("CPU")
        # The newer engine lists the targets as before, and runs on the CPU whichever is set.
        if engines() and "classic" not in engines():
            return Inventory([cpu], _NEEDS | {"OpenCL": _IGNORES_TARGETS})
        found = {"OpenCL": _opencl(), "CUDA": _cuda()}
        missing = {kind: need for kind, need in _NEEDS.items() if not found[kind]}
        return Inventory([cpu, *found["OpenCL"], *found["CUDA"]], missing)

    def __init__(self, config: BackendConfig) -> None:
        self.config = config
        self._device = device = Device.parse(config.device)
        if device.index and device.kind in _CHOOSERS:
            raise unavailable(
                f"OpenCV uses one {device.kind} device; choose it with {_CHOOSERS[device.kind]}"
            )
        os.environ.update(self._environment())
        # A cell on the CPU does not wake the drivers.
        present = Inventory([Adapter("CPU")]) if device.kind == "CPU" else self.devices()
        self._adapter = present.find(device, "OpenCV")
        self._name = str(Device(device.kind, precision=device.precision or Precision.F32))
        if self._name not in _TARGETS:
            raise unavailable(
                f"OpenCV has no {self._name} here, only {', '.join(self._adapter.names())}"
            )
        _check_options(config)
        if config.threads:
            cv2.setNumThreads(config.threads)

    def read(self) -> bool:
        self._net = self._new_net()
        return True

    def compile(self) -> None:
        """Do nothing: OpenCV compiles during its first call."""

    def bind(self, feed: Tensors) -> Call:
        return self._net.bind(feed)

    def infer(self, feed: Tensors) -> Tensors:
        return self._net.infer(feed)

    def effective(self) -> Effective:
        threads = cv2.getNumThreads()
        settings = self._settings(self.config.threads)
        plain = Effective(self.version(), self._device.kind, None, threads, settings=settings)
        if self._device.is_cpu:
            return plain
        # OpenCV only logs a warning when it ignores a target, and has no getter for the one in use.
        places = self._net.placements()
        asked, full = (places.count(_TARGETS[name][2]) for name in (self._name, self._device.kind))
        if not (asked or full):
            raise unavailable(f"OpenCV does not show that any layer ran on {self._name}")
        wants_f16 = self._device.precision is Precision.F16
        used = Precision.F16 if asked else Precision.F32
        return replace(
            plain,
            precision=used if wants_f16 else None,
            emulated=wants_f16 and not asked,
            adapter=self._adapter.product,
            software=self._adapter.software,
            cpu_share=1 - (asked or full) / len(places),
            # A layer without an OpenCL kernel runs on the CPU, and is still shown on the target.
            hidden_fallback=self._device.kind == "OpenCL",
            adapter_memory=self._adapter.memory,
        )

    def device_memory(self) -> int | None:
        return memory_in_use(0) if self._device.kind == "CUDA" else None

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        # Elsewhere a layer's time is only that of putting it in the queue.
        return self._net.profile(feed, seconds) if self._device.is_cpu else None

    def pipeline(self) -> Pipeline:
        del self._net
        if threads := pool_threads(self.config):
            cv2.setNumThreads(threads)
        # A Net that threads share gives wrong results without any error.
        nets = [self._new_net() for _ in range(self.config.requests)]
        return ThreadedPipeline(
            nets, "one Net per thread", cv2.getNumThreads(), self._settings(threads)
        )

    def _new_net(self) -> "Net":
        engine = [engines()[name]] if (name := self._engine()) else []
        return self._configured(cv2.dnn.readNetFromONNX(self.config.model, *engine))

    def _configured(self, native: Any) -> "Net":
        for method, value in self._net_calls().items():
            getattr(native, method)(getattr(cv2.dnn, value) if isinstance(value, str) else value)
        return Net(native, self.config.outputs)

    def _engine(self) -> str | None:
        if "engine" in self.config.options:
            return str(self.config.options["engine"])
        return "classic" if "classic" in engines() and not self._device.is_cpu else None

    def _net_calls(self) -> dict[str, str | bool]:
        """The methods to call on a Net, each with a switch or the name of a constant."""
        backend, target, _ = _TARGETS[self._name]
        options = self.config.options
        return {
            "setPreferableBackend": f"DNN_BACKEND_{backend}",
            "setPreferableTarget": f"DNN_TARGET_{target}",
            **{method: bool(options[key]) for key, method in _SWITCHES.items() if key in options},
        }

    def _environment(self) -> dict[str, str]:
        if self._device.kind == "OpenCL":
            # Or it would turn down, in favour of the CPU, a device that it was not tested on.
            return {"OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1"}
        exact = self._device.kind == "CUDA" and self._device.precision
        return {"NVIDIA_TF32_OVERRIDE": "0"} if exact else {}

    def _settings(self, threads: int | None = None) -> Settings:
        settings = {"setNumThreads": str(threads)} if threads else {}
        if engine := self._engine():
            settings["engine"] = f"ENGINE_{engine.upper()}"
        settings |= {method: str(value) for method, value in self._net_calls().items()}
        return settings | {f"env.{key}": value for key, value in self._environment().items()}


class Net:
    """One `cv2.dnn.Net`, with named inputs and outputs. Threads must not share it."""

    def __init__(self, native: Any, ranks: dict[str, int | None]) -> None:
        self._net, self._ranks = native, ranks

    def bind(self, feed: Tensors) -> Call:
        """The call that sets these inputs and runs the model."""
        blobs = [(as_blob(array), name) for name, array in feed.items()]
        # Without names, 4.x returns the outputs in alphabetical order.
        net, names = self._net, list(self._ranks)

        def call() -> object:
            for blob, name in blobs:
                net.setInput(blob, name)
            return net.forward(names)

        return call

    def infer(self, feed: Tensors) -> Tensors:
        """The outputs for these inputs, by name."""
        return self.named(self.bind(feed)())

    def start(self, feed: Tensors) -> Any:
        """Start an inference, and return a future of the model's only output."""
        for name, array in feed.items():
            self._net.setInput(as_blob(array), name)
        return self._net.forwardAsync(*self._ranks)

    def named(self, results: Any) -> Tensors:
        """The results of a call, by output name."""
        return named_outputs(self._ranks, results)

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        """The median time of each layer, or None if OpenCV gives no usable times."""
        net, call = self._net, self.bind(feed)
        if hasattr(net, "setProfilingMode"):  # The newer engine counts only when told to.
            net.setProfilingMode(cv2.dnn.DNN_PROFILE_DETAILED)
        ticks = []

        def counted() -> None:
            call()
            ticks.append(np.ravel(net.getPerfProfile()[1]))

        call()
        stamp_calls(counted, seconds, _FEWEST_PROFILED)
        if hasattr(net, "setProfilingMode"):
            net.setProfilingMode(cv2.dnn.DNN_PROFILE_NONE)
        names, times = net.getLayerNames(), np.median(ticks, axis=0) / cv2.getTickFrequency()
        if len(names) != len(times):
            return None
        return [
            Layer(name.removeprefix("onnx_node!"), net.getLayer(name).type, float(time))
            for name, time in zip(names, times, strict=True)
            if time  # A layer that was fused into another has none.
        ] or None

    def placements(self) -> list[str]:
        """Where each layer ran, such as OCV/CPU. Layers that were fused count as one."""
        return re.findall(r"(?:OCV|CUDA|OpenVINO)/[A-Z0-9_]+(?=\\n)", self._net.dump())


def as_blob(array: Array) -> Array:
    """An input for OpenCV. Up to 4.10, a plain 3-D array is taken for an image with channels."""
    return cv2.Mat(array, wrap_channels=False) if array.ndim == 3 else array


def named_outputs(ranks: dict[str, int | None], results: Sequence[Any]) -> Tensors:
    """Copies of a call's results, by output name and in the ranks that the graph declares."""
    return {
        name: _with_rank(array.copy(), rank)
        for (name, rank), array in zip(ranks.items(), results, strict=True)
        if array is not None
    }


def _with_rank(array: Array, rank: int | None) -> Array:
    """Undo the padding of scalars and vectors: a Mat of OpenCV 4 has at least two dimensions."""
    if rank == 0 and array.size == 1:
        return array.reshape(())
    if rank == 1 and array.ndim == 2 and 1 in array.shape:
        return array.reshape(-1)
    return array


def _is_available(name: str) -> bool:
    backend, target, _ = _TARGETS[name]
    available = cv2.dnn.getAvailableTargets(getattr(cv2.dnn, f"DNN_BACKEND_{backend}"))
    return getattr(cv2.dnn, f"DNN_TARGET_{target}") in available


def _opencl() -> list[Adapter]:
    if not _is_available("OpenCL"):
        return []
    device = cv2.ocl.Device.getDefault()
    f16 = [Precision.F16] if device.isExtensionSupported("cl_khr_fp16") else []
    software = device.type() == cv2.ocl.DEVICE_TYPE_CPU
    name, memory = device.name().strip(), device.globalMemSize()
    return [Adapter("OpenCL", name, (Precision.F32, *f16), software, memory)]


def _cuda() -> list[Adapter]:
    if not _is_available("CUDA"):
        return []
    f16 = [Precision.F16] if _is_available("CUDA-f16") else []
    cards = cuda_devices()[:1]
    return [Adapter("CUDA", card.name, (Precision.F32, *f16), memory=card.memory) for card in cards]


def engines() -> dict[str, int]:
    """This release's DNN engines by name. Both names and numbers differ between releases."""
    return {
        name.removeprefix("ENGINE_").lower(): value
        for name, value in vars(cv2.dnn).items()
        if name.startswith("ENGINE_")
    }


def _check_options(config: BackendConfig) -> None:
    for key, value in config.options.items():
        if key == "engine":
            if value not in engines():
                fix = suggest(str(value), engines()) if engines() else "Remove the option."
                raise InputError(f"OpenCV {cv2.__version__} has no engine '{value}'. {fix}")
        elif key not in _SWITCHES:
            fix = suggest(key, [*_SWITCHES, "engine"])
            raise InputError(f"OpenCV has no option '{key}'. {fix}")
        elif not isinstance(value, bool):
            raise InputError(f"OpenCV's option '{key}' must be true or false, not {value!r}.")
