"""Computing a baseline: a model's plainest FP32 run, and its rounding noise."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from inferpace.backends.base import BackendConfig, Option
from inferpace.drift import noise
from inferpace.drift.baseline import Baseline, Manifest
from inferpace.drift.steps import with_steps
from inferpace.errors import InputError
from inferpace.inputs.samples import Samples
from inferpace.models.dimensions import agrees
from inferpace.models.graph import Graph
from inferpace.models.loading import rewrite_weights
from inferpace.runner.process import Interpreter, Worker
from inferpace.runner.untimed import run_in
from inferpace.system import machine
from inferpace.system.files import sha256
from inferpace.tensors import Tensors, read_series, series_length, write_series

FOR_ONNX: tuple[str, dict[str, Option]] = (
    "onnxruntime",
    {"graph_optimization_level": "ORT_DISABLE_ALL"},
)
_FOR_IR: tuple[str, dict[str, Option]] = ("openvino", {"EXECUTION_MODE_HINT": "ACCURACY"})


def compute_baseline(graph: Graph, samples: Samples, folder: Path, timeout: float) -> Baseline:
    """Always with the harness's own runtime, never with one under test. May raise CellFailure."""
    backend, options = _FOR_IR if graph.is_ir else FOR_ONNX
    job = BackendConfig(
        "CPU", "", samples.shapes, graph.outputs, machine.usable_cores(), 1, options
    )
    with Worker(Interpreter(), backend, timeout) as worker:
        return _baseline(graph, samples, folder, backend, job, worker)


def _baseline(
    graph: Graph, samples: Samples, folder: Path, backend: str, job: BackendConfig, worker: Worker
) -> Baseline:
    def run(model: Path, inputs: Path, place: Path) -> tuple[Path, str]:
        results = place / "outputs.npz"
        return results, run_in(worker, replace(job, model=str(model)), inputs, results)

    @contextmanager
    def nudged_results(seed: int, ulps: int) -> Iterator[Path]:
        nudge = partial(noise.perturbed, ulps=ulps, random=np.random.RandomState(seed))
        inputs = (
            {name: a if name in samples.fixed else nudge(a) for name, a in sample.items()}
            for sample in samples
        )
        (place := folder / "perturbed").mkdir()
        model = rewrite_weights(graph, nudge, place)
        write_series(place / "inputs.npz", inputs)
        yield run(model, place / "inputs.npz", place)[0]
        shutil.rmtree(place)

    outputs, version = run(graph.path, samples.path, folder)
    if graph.inferred:
        _check_reshape(graph, next(read_series(outputs)))
    moves = []
    for seed in range(noise.PERTURBATIONS):
        with nudged_results(seed, noise.PERTURBATION_ULPS) as moved:
            moves.append(noise.movement(read_series(outputs), read_series(moved)))
    # A label flips, and a float jumps, within the tolerance of a tie, not within the noise.
    with nudged_results(0, noise.PERTURBATION_ULPS * noise.MARGIN) as moved:
        ties = noise.movement(read_series(outputs), read_series(moved))
        found = noise.summarise(read_series(outputs), moves, ties)
        pairs = zip(read_series(outputs), read_series(moved), strict=True)
        found = with_steps(found, ties, pairs)
    if graph.sums:
        fed, first = next(iter(samples)), next(read_series(outputs))
        largest = max((array.size for array in fed.values()), default=0)
        for name in graph.sums:
            found[name] = noise.of_long_sum(found[name], largest / (first[name].size or 1))
    random = graph.random_outputs(samples)
    manifest = Manifest(
        format=1,
        model_sha256=sha256(*graph.files),
        precision=graph.arithmetic,
        runtime=f"{backend} {version}",
        cpu=machine.cpu_name(),
        samples=series_length(samples.path),
        inputs_sha256=samples.hashes,
        recipe_sha256=samples.recipe,
        outputs={name: replace(o, random=name in random) for name, o in found.items()},
        outputs_sha256=sha256(outputs),
    )
    return Baseline(manifest, outputs, pinned=False)


def doubts(graph: Graph, baseline: Baseline) -> list[str]:
    """Where the reference runtime contradicts the file. Exporters err too, so this only warns."""
    # With open inputs, a fixed output size is most often left over from the export.
    if any(port.is_open for port in graph.inputs.values()):
        return []
    outputs = next(read_series(baseline.outputs))
    return [
        f"the baseline of '{name}' has the shape {list(outputs[name].shape)} where the model "
        f"declares {list(shape)}; if the model is right, {baseline.manifest.runtime} is wrong, "
        "and so are these verdicts"
        for name, shape in graph.declared.items()
        if name in outputs and not agrees(shape, outputs[name].shape)
    ]


def _check_reshape(graph: Graph, outputs: Tensors) -> None:
    """Every runtime is held to the baseline's shapes, so this holds them all to shape inference."""
    for name, promised in graph.inferred.items():
        if not agrees(promised, outputs[name].shape):
            raise InputError(
                f"After reshaping, '{name}' has the shape {list(outputs[name].shape)} where shape "
                f"inference gives {list(promised)}. Export the model in the shape that you want."
            )
