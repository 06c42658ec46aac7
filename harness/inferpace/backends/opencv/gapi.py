"""Inference through OpenCV's Graph API, on the OpenVINO that it was built with."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from inferpace.backends.inventory import Inventory
from inferpace.backends.opencv.dnn import OpenCv, as_blob, named_outputs
from inferpace.backends.opencv.openvino import WHICH_BUILD, OpenCvOpenVino
from inferpace.backends.threaded import ThreadedPipeline
from inferpace.backends.types import BackendConfig, Call, Effective, Layer, Pipeline
from inferpace.cells import Device
from inferpace.errors import CellFailure, unavailable
from inferpace.tensors import Tensors

_cv: Any = cv2  # Its type stubs are those of a build without G-API.


class OpenCvGapi(OpenCv):
    errors = (cv2.error, RuntimeError)

    @staticmethod
    def devices() -> Inventory:
        # A build without OpenVINO has the same functions, which raise only once they are called.
        with suppress(CellFailure):
            if hasattr(getattr(cv2, "gapi", None), "ov"):
                return OpenCvOpenVino.devices()
        raise unavailable(f"this OpenCV was built without G-API inference; {WHICH_BUILD}")

    def __init__(self, job: BackendConfig) -> None:
        (cpu,) = self.devices().adapters
        if Device.parse(job.device) != cpu.device:
            raise unavailable("inferpace runs G-API on the CPU in FP32 only")
        self._job = job

    def read(self) -> bool:
        self._graph = _Graph(self._job, self._job.threads)
        return False

    def bind(self, feed: Tensors) -> Call:
        return self._graph.bind(feed)

    def infer(self, feed: Tensors) -> Tensors:
        return self._graph.infer(feed)

    def effective(self) -> Effective:
        return Effective(
            self.version(), "CPU", precision=None, threads=None, settings=self._graph.config
        )

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        return None

    def pipeline(self) -> Pipeline:
        del self._graph
        threads = max(1, self._job.threads // self._job.requests)
        graphs = [_Graph(self._job, threads) for _ in range(self._job.requests)]
        return ThreadedPipeline(graphs, "one GComputation per thread", None, graphs[0].config)


class _Graph:
    """It reads and compiles the model during its first call."""

    def __init__(self, job: BackendConfig, threads: int) -> None:
        self._job = job
        sources, inputs = {name: _cv.GMat() for name in job.shapes}, _cv.GInferInputs()
        for name, source in sources.items():
            inputs.setInput(name, source)
        outputs = _cv.gapi.infer("model", inputs)
        self._computation = _cv.GComputation(
            _cv.GIn(*sources.values()), _cv.GOut(*map(outputs.at, job.outputs))
        )
        weights = Path(job.model).with_suffix(".bin")
        params = _cv.gapi.ov.params(
            "model", job.model, str(weights) if weights.exists() else "", "CPU"
        )
        self.config = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": str(threads),
            "ENABLE_CPU_PINNING": "NO",  # Or every graph would pin its thread to the first core.
        } | {key: str(value) for key, value in job.options.items()}
        params.cfgPluginConfig(self.config)
        self._arguments = _cv.gapi.compile_args(_cv.gapi.networks(params))

    def bind(self, feed: Tensors) -> Call:
        blobs = _cv.gin(*(as_blob(feed[name]) for name in self._job.shapes))
        return partial(self._computation.apply, blobs, args=self._arguments)

    def infer(self, feed: Tensors) -> Tensors:
        results = self.bind(feed)()
        return named_outputs(
            self._job.outputs, results if isinstance(results, tuple) else [results]
        )
