"""Computing a baseline: a model's plainest FP32 run, and its rounding noise."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

from inferpace import machine
from inferpace.backends.protocol import Job, Option
from inferpace.drift import noise
from inferpace.drift.baseline import Baseline, Manifest
from inferpace.errors import InputError
from inferpace.files import sha256
from inferpace.models.dimensions import agrees
from inferpace.models.graph import Graph
from inferpace.models.loading import rewrite_weights
from inferpace.models.samples import Samples
from inferpace.tensors import Tensors, read_series, series_length, write_series
from inferpace.workers.once import run_once
from inferpace.workers.worker import Interpreter

_FOR_ONNX: tuple[str, dict[str, Option]] = (
    "onnxruntime",
    {"graph_optimization_level": "ORT_DISABLE_ALL"},
)
_FOR_IR: tuple[str, dict[str, Option]] = ("openvino", {"EXECUTION_MODE_HINT": "ACCURACY"})


def compute_baseline(graph: Graph, samples: Samples, folder: Path, timeout: float) -> Baseline:
    """Always with the harness's own runtime, never with one under test. May raise CellFailure."""
    backend, options = _FOR_IR if graph.is_ir else _FOR_ONNX
    threads = machine.usable_cores()

    def run(model: Path, inputs: Path, place: Path) -> tuple[Path, str]:
        job = Job("CPU", str(model), samples.shapes, graph.outputs, threads, 1, options)
        results = place / "outputs.npz"
        return results, run_once(Interpreter(), backend, job, inputs, results, timeout)

    def movement(seed: int, ulps: int) -> dict[str, float]:
        nudge = partial(noise.nudged, ulps=ulps, random=np.random.RandomState(seed))
        inputs = (
            {name: a if name in samples.fixed else nudge(a) for name, a in sample.items()}
            for sample in samples
        )
        (place := folder / "nudged").mkdir()
        model = rewrite_weights(graph, nudge, place)
        write_series(place / "inputs.npz", inputs)
        moved, _ = run(model, place / "inputs.npz", place)
        distances = noise.movement(read_series(outputs), read_series(moved))
        shutil.rmtree(place)
        return distances

    raw, version = run(graph.path, samples.path, folder)
    _check_reshape(graph, next(read_series(raw)))
    write_series(outputs := folder / "baseline.npz", read_series(raw), compress=True)
    moves = [movement(seed, noise.NUDGE_ULPS) for seed in range(noise.NUDGES)]
    # A label flips where two scores are within the tolerance of each other, not within the noise.
    has_labels = any(map(noise.is_discrete, next(read_series(outputs)).values()))
    ties = movement(0, noise.NUDGE_ULPS * noise.MARGIN) if has_labels else {}
    manifest = Manifest(
        format=1,
        model_sha256=sha256(*graph.files),
        precision=graph.arithmetic,
        runtime=f"{backend} {version}",
        cpu=machine.cpu_name(),
        samples=series_length(samples.path),
        inputs_sha256=samples.hashes,
        recipe_sha256=samples.recipe,
        outputs=noise.summarise(read_series(outputs), moves, ties),
        outputs_sha256=sha256(outputs),
    )
    return Baseline(manifest, outputs, pinned=False)


def _check_reshape(graph: Graph, outputs: Tensors) -> None:
    """Every runtime is held to the baseline's shapes, so this holds them all to shape inference."""
    for name, promised in graph.inferred.items():
        if not agrees(promised, outputs[name].shape):
            raise InputError(
                f"After reshaping, '{name}' has the shape {list(outputs[name].shape)} where shape "
                f"inference gives {list(promised)}. Export the model in the shape that you want."
            )
