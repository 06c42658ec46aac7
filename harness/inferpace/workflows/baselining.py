"""Computing a baseline: a model's plainest FP32 run, and its rounding noise."""

import shutil
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from inferpace import machine
from inferpace.backends.protocol import Job, Option
from inferpace.drift import noise
from inferpace.drift.baseline import Baseline, Manifest
from inferpace.files import sha256
from inferpace.models.graph import Graph
from inferpace.models.loading import rewrite_weights
from inferpace.models.samples import Samples, common_shapes
from inferpace.tensors import Tensors, read_series, write_series
from inferpace.workers.worker import Interpreter, Worker

_FOR_ONNX: tuple[str, dict[str, Option]] = (
    "onnxruntime",
    {"graph_optimization_level": "ORT_DISABLE_ALL"},
)
_FOR_IR: tuple[str, dict[str, Option]] = ("openvino", {"EXECUTION_MODE_HINT": "ACCURACY"})


def compute_baseline(graph: Graph, samples: Samples, folder: Path, timeout: float) -> Baseline:
    """Always with the harness's own runtime, never with one under test. May raise CellFailure."""
    backend, options = _FOR_IR if graph.is_ir else _FOR_ONNX
    shapes, threads = common_shapes(samples.values), machine.usable_cores()

    def run(model: Path, inputs: Iterator[Tensors], place: Path) -> tuple[Path, str]:
        write_series(place / "inputs.npz", inputs)
        job = Job("CPU", str(model), shapes, graph.outputs, threads, 1, options)
        with Worker(Interpreter(), backend, timeout) as worker:
            worker.ask("load", asdict(job), str(place / "inputs.npz"))
            worker.ask("save_outputs", str(place / "outputs.npz"))
            return place / "outputs.npz", worker.ask("version")

    def movement(seed: int, ulps: int) -> dict[str, float]:
        nudge = partial(noise.nudged, ulps=ulps, random=np.random.RandomState(seed))
        inputs = (
            {name: a if name in samples.fixed else nudge(a) for name, a in sample.items()}
            for sample in samples.values
        )
        (place := folder / "nudged").mkdir()
        moved, _ = run(rewrite_weights(graph, nudge, place), inputs, place)
        distances = noise.movement(read_series(outputs), read_series(moved))
        shutil.rmtree(place)
        return distances

    raw, version = run(graph.path, iter(samples.values), folder)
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
        samples=len(samples.values),
        inputs_sha256=samples.hashes(),
        recipe_sha256=samples.recipe,
        outputs=noise.summarise(read_series(outputs), moves, ties),
        outputs_sha256=sha256(outputs),
    )
    return Baseline(manifest, outputs, pinned=False)
