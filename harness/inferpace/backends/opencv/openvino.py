"""OpenCV's DNN module handing the whole model to the OpenVINO that it was built with."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import cv2

from inferpace.backends.inventory import Adapter, Inventory
from inferpace.backends.opencv.dnn import Net, OpenCv, engines
from inferpace.backends.threaded import ThreadedPipeline
from inferpace.backends.types import BackendConfig, Concurrency, Effective, Layer, Pipeline, Span
from inferpace.cells import Device
from inferpace.errors import InputError, unavailable, unsupported
from inferpace.tensors import Tensors

WHICH_BUILD = "conda-forge's opencv has it, so give that environment's python to --with"


class OpenCvOpenVino(OpenCv):
    """Runs a model through OpenCV's OpenVINO backend, on the CPU in FP32."""

    @staticmethod
    def devices() -> Inventory:
        targets = cv2.dnn.getAvailableTargets(cv2.dnn.DNN_BACKEND_INFERENCE_ENGINE)
        if cv2.dnn.DNN_TARGET_CPU not in targets:
            raise unavailable(f"this OpenCV was built without OpenVINO; {WHICH_BUILD}")
        return Inventory([Adapter("CPU")])

    def __init__(self, config: BackendConfig) -> None:
        os.environ.update(self._environment())
        (cpu,) = self.devices().adapters
        if Device.parse(config.device) != cpu.device:
            raise unavailable("inferpace runs OpenCV's OpenVINO backend on the CPU in FP32 only")
        if config.options:
            raise InputError("opencv-openvino has no options. Remove them from the suite.")
        require_stateless(Path(config.model))
        self.config = config

    def effective(self) -> Effective:
        if {place.partition("/")[0] for place in self._net.placements()} != {"OpenVINO"}:
            raise unavailable("OpenCV ran some layers with its own code instead of OpenVINO")
        return Effective(
            self.version(), "CPU", precision=None, threads=None, settings=self._settings()
        )

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        return None

    def pipeline(self) -> Pipeline:
        del self._net  # On a Net that has run `forward`, a future never completes.
        requests = self.config.requests
        if len(self.config.outputs) == 1:
            concurrency = Concurrency("forwardAsync", requests, settings=self._settings())
            return _Futures(self._new_net(), concurrency)
        # forwardAsync returns one output only.
        nets = [self._new_net() for _ in range(requests)]
        return ThreadedPipeline(nets, "one Net per thread", None, self._settings())

    def _new_net(self) -> Net:
        path = Path(self.config.model)
        if path.suffix.lower() != ".xml":
            return super()._new_net()
        native = cv2.dnn.readNetFromModelOptimizer(str(path), str(path.with_suffix(".bin")))
        return self._configured(native)

    def _engine(self) -> str | None:
        # The newer engine ignores the choice of backend.
        return "classic" if "classic" in engines() else None

    def _net_calls(self) -> dict[str, str | bool]:
        return {
            "setPreferableBackend": "DNN_BACKEND_INFERENCE_ENGINE",
            "setPreferableTarget": "DNN_TARGET_CPU",
        }

    def _environment(self) -> dict[str, str]:
        # OpenCV has no way to ask OpenVINO for FP32, and OpenVINO takes bf16 wherever the CPU has
        # it. So hide those instructions, before it looks.
        return {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"}


def require_stateless(model: Path) -> None:
    """Refuse a model whose calls would depend on the earlier ones."""
    if model.suffix.lower() == ".xml" and b'type="ReadValue"' in model.read_bytes():
        raise unsupported("OpenCV cannot reset the state of a stateful model")


@dataclass
class _Futures:
    """A pipeline that keeps several `forwardAsync` calls of one Net in flight."""

    net: Net
    concurrency: Concurrency

    def saturate(self, feeds: Sequence[Tensors], seconds: float, waves: int) -> list[Span]:
        in_flight: deque[tuple[int, Any]] = deque()
        spans: list[Span] = []

        def finish_oldest() -> None:
            start, future = in_flight.popleft()
            future.get()
            spans.append((start, perf_counter_ns()))

        deadline, upcoming = perf_counter_ns() + seconds * 1e9, cycle(feeds)
        while len(spans) < waves * self.concurrency.requests or perf_counter_ns() < deadline:
            in_flight.append((perf_counter_ns(), self.net.start(next(upcoming))))
            if len(in_flight) == self.concurrency.requests:
                finish_oldest()
        while in_flight:
            finish_oldest()
        return spans

    def infer_all(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        futures = [self.net.start(feed) for feed in feeds]
        return [self.net.named([future.get()]) for future in futures]
