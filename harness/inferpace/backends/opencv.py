"""OpenCV's DNN module, running its own kernels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np

from inferpace.backends.protocol import Call, Effective, Job, Layer, Pipeline
from inferpace.backends.threaded import ThreadedPipeline, pool_threads
from inferpace.cells import Device
from inferpace.clock import stamp_calls
from inferpace.errors import InputError, suggest, unavailable, unsupported
from inferpace.tensors import Array, Tensors

# For each device: OpenCV's backend, its target, and what `Net.dump` calls a layer that ran there.
_TARGETS = {
    "CPU": ("OPENCV", "CPU", "OCV/CPU"),
    "OpenCL": ("OPENCV", "OPENCL", "OCV/OCL"),
    "CUDA": ("CUDA", "CUDA", "CUDA/CUDA"),
}
_SWITCHES = {"fusion": "enableFusion", "winograd": "enableWinograd"}
_FEWEST_PROFILED = 3


class OpenCv:
    errors: ClassVar[tuple[type[Exception], ...]] = (cv2.error,)

    @staticmethod
    def version() -> str:
        return cv2.__version__

    @staticmethod
    def devices() -> dict[str, str]:
        return {
            name: f"DNN_TARGET_{target}"
            for name, (backend, target, _) in _TARGETS.items()
            if _constant("TARGET", target)
            in cv2.dnn.getAvailableTargets(_constant("BACKEND", backend))
        }

    def __init__(self, job: Job) -> None:
        self._job = job
        self._device = Device.parse(job.device)
        self._name = str(self._device).removesuffix("-auto")
        if self._name not in self.devices():
            raise unavailable(f"OpenCV has no {self._name} here, only {', '.join(self.devices())}")
        if Path(job.model).suffix.lower() == ".xml":
            raise unsupported("OpenCV's own kernels do not read OpenVINO IR")
        _check_options(job)
        cv2.setNumThreads(job.threads)

    def read(self) -> bool:
        self._net = self._new_net()
        return True

    def reshape(self) -> bool:
        return False

    def compile(self) -> None:
        """OpenCV compiles during its first call."""

    def bind(self, feed: Tensors) -> Call:
        return self._net.bind(feed)

    def infer(self, feed: Tensors) -> Tensors:
        return self._net.infer(feed)

    def effective(self) -> Effective:
        # OpenCV only logs a warning when it ignores a target, and has no getter for the one in use.
        if not self._device.is_cpu and self._net.placements() != {_TARGETS[self._name][2]}:
            raise unavailable(f"OpenCV does not show that every layer ran on {self._name}")
        return Effective(self.version(), self._name, precision=None, threads=cv2.getNumThreads())

    def kernels(self) -> list[str] | None:
        return None

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        # Elsewhere a layer's time is only that of putting it in the queue.
        return self._net.profile(feed, seconds) if self._device.is_cpu else None

    def cached_compile(self, folder: Path) -> Call | None:
        return None

    def pipeline(self) -> Pipeline:
        del self._net
        cv2.setNumThreads(pool_threads(self._job))
        # A Net that threads share gives wrong results without any error.
        nets = [self._new_net() for _ in range(self._job.requests)]
        return ThreadedPipeline(nets, "one Net per thread", pool=cv2.getNumThreads())

    def _new_net(self) -> "Net":
        options = self._job.options
        engine = [engines()[str(options["engine"])]] if "engine" in options else []
        native = cv2.dnn.readNetFromONNX(self._job.model, *engine)
        backend, target, _ = _TARGETS[self._name]
        native.setPreferableBackend(_constant("BACKEND", backend))
        native.setPreferableTarget(_constant("TARGET", target))
        for option, method in _SWITCHES.items():
            if option in options:
                getattr(native, method)(options[option])
        return Net(native, self._job.outputs)


class Net:
    def __init__(self, native: Any, ranks: dict[str, int | None]) -> None:
        self._net, self._ranks = native, ranks

    def bind(self, feed: Tensors) -> Call:
        blobs = [(as_blob(array), name) for name, array in feed.items()]
        # Without names, 4.x returns the outputs in alphabetical order.
        net, names = self._net, list(self._ranks)

        def call() -> object:
            for blob, name in blobs:
                net.setInput(blob, name)
            return net.forward(names)

        return call

    def infer(self, feed: Tensors) -> Tensors:
        return self.named(self.bind(feed)())

    def start(self, feed: Tensors) -> Any:
        """A future of the only output."""
        for name, array in feed.items():
            self._net.setInput(as_blob(array), name)
        return self._net.forwardAsync(*self._ranks)

    def named(self, results: Any) -> Tensors:
        return named_outputs(self._ranks, results)

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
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
            Layer(
                name.removeprefix("onnx_node!"), net.getLayer(name).type, float(time), on_cpu=True
            )
            for name, time in zip(names, times, strict=True)
            if time  # A layer that was fused into another has none.
        ] or None

    def placements(self) -> set[str]:
        return set(re.findall(r"(?:OCV|CUDA|OpenVINO)/[A-Z0-9_]+", self._net.dump()))


def as_blob(array: Array) -> Array:
    """Up to 4.10, a plain 3-D array is taken for an image with channels."""
    return cv2.Mat(array, wrap_channels=False) if array.ndim == 3 else array


def named_outputs(ranks: dict[str, int | None], results: Sequence[Any]) -> Tensors:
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


def _constant(kind: str, name: str) -> int:
    return int(getattr(cv2.dnn, f"DNN_{kind}_{name}"))


def engines() -> dict[str, int]:
    """By name, since both the names and their numbers differ between releases."""
    return {
        name.removeprefix("ENGINE_").lower(): value
        for name, value in vars(cv2.dnn).items()
        if name.startswith("ENGINE_")
    }


def _check_options(job: Job) -> None:
    for key, value in job.options.items():
        if key == "engine":
            if value not in engines():
                mend = suggest(str(value), engines()) if engines() else "Remove the option."
                raise InputError(f"OpenCV {cv2.__version__} has no engine '{value}'. {mend}")
        elif key not in _SWITCHES:
            raise InputError(
                f"OpenCV has no option '{key}'. {suggest(key, [*_SWITCHES, 'engine'])}"
            )
        elif not isinstance(value, bool):
            raise InputError(f"OpenCV's option '{key}' must be true or false, not {value!r}.")
