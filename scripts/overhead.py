"""What the harness adds to a measurement: `python -m scripts.overhead`.

Targets: the timed loop adds under 2 µs to a call, and the reported latency is within 2% of a bare
loop over the runtime's own call. Exits 1 if one is missed.
"""

import importlib
import pkgutil
import sys
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import onnx

from inferpace.backends.registry import DEFAULT_BACKENDS, all_backends
from inferpace.backends.types import BackendConfig
from inferpace.clock import stamp_calls
from inferpace.system import machine
from inferpace.tensors import Array, write_series
from inferpace.units import duration
from inferpace.worker.probe import Probe
from models.convnet import build

TURNS = 150
BURST = 0.02
MODELS = {"tiny": (1, 8, 8), "convnet": (8, 32, 56)}


def bare_call(backend: str, model: str, x: Array) -> Callable[[], object]:
    """The call as each runtime's manual has it, on one thread and in FP32."""
    if backend == "onnxruntime":
        ort = importlib.import_module("onnxruntime")
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = ort.InferenceSession(model, options)
        return lambda: session.run(["features"], {"input": x})
    if backend == "openvino":
        config = {"INFERENCE_NUM_THREADS": "1", "INFERENCE_PRECISION_HINT": "f32"}
        compiled = importlib.import_module("openvino").compile_model(model, "CPU", config)
        request = compiled.create_infer_request()
        return lambda: request.infer({0: x}, share_inputs=True)
    net = importlib.import_module("cv2").dnn.readNetFromONNX(model)
    return lambda: (net.setInput(x, "input"), net.forward(["features"]))


def bare_latency(call: Callable[[], object]) -> float:
    call()
    times, end = [], perf_counter() + BURST
    while perf_counter() < end:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return median(times)


def compare(backend: str, shape: tuple[int, int, int], folder: Path) -> tuple[float, float]:
    """The bare latency, and the median of reported ÷ bare over A B B A turns."""
    _, channels, size = shape
    x = np.random.default_rng(0).uniform(-1, 1, (1, channels, size, size)).astype(np.float32)
    onnx.save(build(*shape), model := str(folder / "model.onnx"))
    write_series(inputs := folder / "inputs.npz", [{"input": x}])
    probe = Probe(pkgutil.resolve_name(all_backends()[backend].implementation))
    config = BackendConfig("CPU", model, {"input": list(x.shape)}, {"features": 4}, 1, 1, {})
    probe.compile(config, inputs)
    probe.first_calls()
    call = bare_call(backend, model, x)
    bare, ratios = [], []
    for _ in range(TURNS):
        first = bare_latency(call)
        ours = [median(probe.time_calls(BURST, 3)) / 1e9 for _ in range(2)]
        bare += [first, bare_latency(call)]
        ratios += [a / b for a, b in zip(ours, bare[-2:], strict=True)]
    return median(bare), median(ratios)


def main() -> bool:
    added = median(b - a for a, b in pairwise(stamp_calls(lambda: None, 1, 1))) / 1e9
    print(f"timed loop around an empty call: {duration(added)}")
    met = added < 2e-6
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in MODELS.items():
            for backend in DEFAULT_BACKENDS:
                bare, ratio = compare(backend, shape, Path(folder))
                print(f"{name:8}{backend:12} bare {duration(bare):>8}   reported {ratio - 1:+.1%}")
                met &= abs(ratio - 1) <= 0.02
    return met


if __name__ == "__main__":
    with machine.exclusively(print):
        sys.exit(0 if main() else 1)
