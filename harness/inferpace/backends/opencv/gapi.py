"""Inference through OpenCV's Graph API, on the OpenVINO that it was built with."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from inferpace.backends.inventory import Inventory
from inferpace.backends.opencv.dnn import as_blob, named_outputs
from inferpace.backends.opencv.openvino import WHICH_BUILD, OpenCvOpenVino, require_stateless
from inferpace.backends.threaded import ThreadedPipeline
from inferpace.backends.types import BackendConfig, Call, Effective, Pipeline
from inferpace.cells import Device
from inferpace.errors import CellFailure, unavailable
from inferpace.tensors import Tensors

_cv: Any = cv2  # Its type stubs are those of a build without G-API.


class OpenCvGapi(OpenCvOpenVino):
    """Runs a model as a G-API graph of one OpenVINO inference, on the CPU in FP32."""

    errors = (cv2.error, RuntimeError)

    @staticmethod
    def devices() -> Inventory:
        # A build without OpenVINO has the same functions, which raise only once they are called.
        with suppress(CellFailure):
            if hasattr(getattr(cv2, "gapi", None), "ov"):
                return OpenCvOpenVino.devices()
        raise unavailable(f"this OpenCV was built without G-API inference; {WHICH_BUILD}")

    def __init__(self, config: BackendConfig) -> None:
        (cpu,) = self.devices().adapters
        if Device.parse(config.device) != cpu.device:
            raise unavailable("inferpace runs G-API on the CPU in FP32 only")
        require_stateless(Path(config.model))
        self.config = config

    def read(self) -> bool:
        self._graph = _Graph(self.config, self.config.threads)
        return False

    def bind(self, feed: Tensors) -> Call:
        return self._graph.bind(feed)

    def infer(self, feed: Tensors) -> Tensors:
        return self._graph.infer(feed)

    def effective(self) -> Effective:
        return Effective(
            self.version(), "CPU", precision=None, threads=None, settings=self._graph.properties
        )

    def pipeline(self) -> Pipeline:
        del self._graph
        threads = self.config.threads and max(1, self.config.threads // self.config.requests)
        graphs = [_Graph(self.config, threads) for _ in range(self.config.requests)]
        return ThreadedPipeline(graphs, "one GComputation per thread", None, graphs[0].properties)


class _Graph:
    """One G-API computation, which reads and compiles the model during its first call."""

    def __init__(self, config: BackendConfig, threads: int | None) -> None:
        self.config = config
        sources = {name: _cv.GMat() for name in config.shapes}
        inputs = _cv.GInferInputs()
        for name, source in sources.items():
            inputs.setInput(name, source)
        outputs = _cv.gapi.infer("model", inputs)
        self._computation = _cv.GComputation(
            _cv.GIn(*sources.values()), _cv.GOut(*map(outputs.at, config.outputs))
        )
        weights = Path(config.model).with_suffix(".bin")
        weights_file = str(weights) if weights.exists() else ""
        params = _cv.gapi.ov.params("model", config.model, weights_file, "CPU")
        self.properties = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": str(threads or 0),
            "ENABLE_CPU_PINNING": "NO",  # Or every graph would pin its thread to the first core.
        } | {key: str(value) for key, value in config.options.items()}
        params.cfgPluginConfig(self.properties)
        self._arguments = _cv.gapi.compile_args(_cv.gapi.networks(params))

    def bind(self, feed: Tensors) -> Call:
        blobs = _cv.gin(*(as_blob(feed[name]) for name in self.config.shapes))
        return partial(self._computation.apply, blobs, args=self._arguments)

    def infer(self, feed: Tensors) -> Tensors:
        results = self.bind(feed)()
        outputs = results if isinstance(results, tuple) else [results]
        return named_outputs(self.config.outputs, outputs)
