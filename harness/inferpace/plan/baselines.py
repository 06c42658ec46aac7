"""Computing a baseline: a model's plainest FP32 run, and its rounding noise."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from inferpace.backends.types import BackendConfig
from inferpace.drift import noise
from inferpace.drift.baseline import Baseline, Manifest
from inferpace.drift.noise import OutputNoise
from inferpace.drift.perturbing import Outputs, estimate_noise, perturbed_inputs
from inferpace.errors import InputError
from inferpace.inputs.samples import Samples
from inferpace.models.dimensions import agrees
from inferpace.models.formats import format_of
from inferpace.models.graph import Graph, Rewrite
from inferpace.runner.untimed import UntimedRunner
from inferpace.system import machine
from inferpace.system.environments import Interpreter
from inferpace.system.files import sha256
from inferpace.tensors import Tensors, read_series, series_length, write_series


def reference_for(
    graph: Graph, samples: Samples, timeout: float
) -> tuple[UntimedRunner, BackendConfig]:
    """What computes a file's reference outputs: inferpace's own runtime, never a tested one."""
    reference, threads = format_of(graph.path).reference, machine.usable_cores()
    config = BackendConfig(
        "CPU", str(graph.path), samples.shapes, graph.outputs, threads, 1, reference.options
    )
    return UntimedRunner(Interpreter(), reference.backend, timeout), config


def compute_baseline(graph: Graph, samples: Samples, folder: Path, timeout: float) -> Baseline:
    """Run the reference, and keep its outputs in `folder`. May raise CellFailure."""
    runner, config = reference_for(graph, samples, timeout)
    outputs, scratch = folder / "outputs.npz", folder / "perturbed"

    def run_perturbed(perturb: Rewrite) -> Outputs:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        model = format_of(graph.path).rewrite_weights(graph.path, perturb, scratch)
        inputs, results = scratch / "inputs.npz", scratch / "outputs.npz"
        write_series(inputs, (perturbed_inputs(one, perturb, samples.fixed) for one in samples))
        runner.run(replace(config, model=str(model)), inputs, results)
        return partial(read_series, results)

    with runner:
        runner.run(config, samples.path, outputs)
        if graph.inferred:
            _check_reshape(graph, next(read_series(outputs)))
        noises = estimate_noise(partial(read_series, outputs), run_perturbed)
        runtime = f"{runner.backend} {runner.version()}"
    shutil.rmtree(scratch)
    manifest = Manifest(
        format=1,
        model_sha256=sha256(*graph.files),
        precision=graph.arithmetic,
        runtime=runtime,
        cpu=machine.cpu_name(),
        samples=series_length(samples.path),
        inputs_sha256=samples.hashes,
        recipe_sha256=samples.recipe,
        outputs=_with_what_the_graph_shows(noises, graph, samples, outputs),
        outputs_sha256=sha256(outputs),
    )
    return Baseline(manifest, outputs, pinned=False)


def _with_what_the_graph_shows(
    noises: dict[str, OutputNoise], graph: Graph, samples: Samples, outputs: Path
) -> dict[str, OutputNoise]:
    """No perturbation shows the rounding of a long sum, or that an output is random."""
    if graph.sums:
        first = next(read_series(outputs))
        largest = max((array.size for array in next(iter(samples)).values()), default=0)
        for name in graph.sums:
            noises[name] = noise.of_long_sum(noises[name], largest / (first[name].size or 1))
    random = graph.random_outputs(samples)
    return {name: replace(one, random=name in random) for name, one in noises.items()}


def doubts(graph: Graph, baseline: Baseline) -> list[str]:
    """Notes on where the reference runtime contradicts the file, which may itself be wrong."""
    # With dynamic inputs, a fixed output size is most often left over from the export.
    if any(port.is_dynamic for port in graph.inputs.values()):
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
