"""OpenCV's DNN module handing the whole model to the OpenVINO that it was built with."""

import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import cv2

from inferpace.backends.inventory import Adapter, Inventory
from inferpace.backends.opencv.dnn import Net, OpenCv, engines
from inferpace.backends.threaded import ThreadedPipeline
from inferpace.backends.types import (
    BackendConfig,
    Concurrency,
    Effective,
    Layer,
    Pipeline,
    Settings,
    Span,
)
from inferpace.cells import Device
from inferpace.errors import InputError, unavailable
from inferpace.tensors import Tensors

WHICH_BUILD = "conda-forge's opencv has it, so give that environment's python to --with"


class OpenCvOpenVino(OpenCv):
    @staticmethod
    def devices() -> Inventory:
        if cv2.dnn.DNN_TARGET_CPU not in cv2.dnn.getAvailableTargets(
            cv2.dnn.DNN_BACKEND_INFERENCE_ENGINE
        ):
            raise unavailable(f"this OpenCV was built without OpenVINO; {WHICH_BUILD}")
        return Inventory([Adapter("CPU")])

    def __init__(self, job: BackendConfig) -> None:
        os.environ.update(self._environment())
        (cpu,) = self.devices().adapters
        if Device.parse(job.device) != cpu.device:
            raise unavailable("inferpace runs OpenCV's OpenVINO backend on the CPU in FP32 only")
        if job.options:
            raise InputError("opencv-openvino has no options. Remove them from the suite.")
        self._job = job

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
        if len(self._job.outputs) == 1:
            return _Futures(self._new_net(), self._job, self._settings())
        # forwardAsync returns one output only.
        nets = [self._new_net() for _ in range(self._job.requests)]
        return ThreadedPipeline(nets, "one Net per thread", None, self._settings())

    def _new_net(self) -> Net:
        path = Path(self._job.model)
        if path.suffix.lower() == ".xml":
            native = cv2.dnn.readNetFromModelOptimizer(str(path), str(path.with_suffix(".bin")))
        else:
            classic = [engines()[name]] if (name := self._engine()) else []
            native = cv2.dnn.readNetFromONNX(str(path), *classic)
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


class _Futures:
    def __init__(self, net: Net, job: BackendConfig, settings: Settings) -> None:
        self._net, self._requests = net, job.requests
        self.concurrency = Concurrency("forwardAsync", job.requests, None, settings=settings)

    def saturate(self, feed: Tensors, seconds: float, waves: int) -> list[Span]:
        flying: deque[tuple[int, Any]] = deque()
        spans: list[Span] = []

        def land() -> None:
            start, future = flying.popleft()
            future.get()
            spans.append((start, perf_counter_ns()))

        deadline = perf_counter_ns() + seconds * 1e9
        while len(spans) < waves * self._requests or perf_counter_ns() < deadline:
            flying.append((perf_counter_ns(), self._net.start(feed)))
            if len(flying) == self._requests:
                land()
        while flying:
            land()
        return spans

    def infer_all(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        futures = [self._net.start(feed) for feed in feeds]
        return [self._net.named([future.get()]) for future in futures]
