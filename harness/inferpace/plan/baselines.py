"""Computing a baseline: a model's plainest run, its rounding noise, and its audit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path

from inferpace.audit.auditing import audited
from inferpace.cells import Precision
from inferpace.drift import noise
from inferpace.drift.baseline import Baseline, Manifest
from inferpace.drift.noise import Noise
from inferpace.drift.ordering import Ordering, best_keys, find_orderings, reordered
from inferpace.drift.padding import without_padding
from inferpace.drift.perturbing import PerturbedRuns, estimate_noise, run_perturbed
from inferpace.drift.tolerance import FORMATS
from inferpace.errors import InputError
from inferpace.inputs.samples import Samples
from inferpace.models.dimensions import agrees
from inferpace.models.graph import Graph
from inferpace.plan.reference_runs import ReferenceRuns, reference_for
from inferpace.progress import Progress
from inferpace.system import machine
from inferpace.system.files import sha256
from inferpace.system.scratch import temporary_folder
from inferpace.tensors import Outputs, Tensors, read_series, series_length, write_series


def compute_baseline(
    graph: Graph, samples: Samples, folder: Path, timeout: float, progress: Progress
) -> Baseline:
    """Run and audit the reference, and keep its outputs in `folder`. May raise CellFailure."""
    measured = measure_baseline(graph, samples, folder, timeout, progress)
    return audited(measured, graph, samples, timeout, progress)


def measure_baseline(
    graph: Graph, samples: Samples, folder: Path, timeout: float, progress: Progress
) -> Baseline:
    """Run the reference for its outputs and their noise, with no audit. May raise CellFailure."""
    runner, config = reference_for(graph, samples, timeout)
    outputs, noise_file, keys = (folder / f"{name}.npz" for name in ("outputs", "noise", "keys"))
    with runner, temporary_folder() as scratch:
        runs = ReferenceRuns(graph, samples, runner, config, scratch, progress)
        exact = runs.exact()
        random = runs.unrepeatable(exact) if graph.may_be_random else set()
        write_series(outputs, map(runs.own_outputs, exact()))
        _check_reshape(graph, next(read_series(outputs)))
        is_smooth = bool(graph.decoder) and not graph.has_steps
        perturbed = run_perturbed(
            runs.perturbed, graph.arithmetic, has_steps=graph.has_steps, is_smooth=is_smooth
        )
        orderings = find_orderings(graph.selections, exact, runs.reversing)
        has_keys = _write_keys(keys, graph, orderings, exact, perturbed)
        found = _noise(outputs, perturbed, samples, orderings, keys if has_keys else None)
        runtime, warnings = f"{runner.backend} {runner.version()}", runner.warnings()
    write_series(noise_file, [noise.as_tensors(found.slices)])
    suppressed = _kept_by_nms(graph, orderings)
    manifest = Manifest(
        format=1,
        model_sha256=sha256(*graph.files),
        precision=graph.arithmetic,
        runtime=runtime,
        cpu=machine.cpu_name(),
        samples=series_length(samples.path),
        inputs_sha256=samples.hashes,
        recipe_sha256=samples.recipe,
        outputs={
            name: replace(
                one, random=name in random, size_varies=one.size_varies or name in suppressed
            )
            for name, one in found.outputs.items()
        },
        outputs_sha256=sha256(outputs),
        noise_sha256=sha256(noise_file),
        orderings=tuple(orderings),
        keys_sha256=sha256(keys) if has_keys else None,
        warnings=tuple(warnings),
        made_up=samples.made_up,
        workload=samples.workload,
    )
    return Baseline(manifest, outputs, False, noise_file, keys if has_keys else None)


def doubts(graph: Graph, baseline: Baseline) -> list[str]:
    """Notes on where the baseline lacks an output or contradicts the file, which may be wrong."""
    if graph.decoder:
        return []
    if baseline.manifest.source:
        lacking = (name for name in graph.outputs if name not in baseline.manifest.outputs)
        return [
            f"'{name}' is not among the expected outputs, so it is not judged" for name in lacking
        ]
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


def _kept_by_nms(graph: Graph, orderings: Sequence[Ordering]) -> set[str]:
    """The outputs whose length can turn on any rounding, whether or not a perturbation shows it."""
    suppressing = {selection.indices for selection in graph.selections if not selection.keys}
    return {name for one in orderings if one.name in suppressing for name in one.axes}


def _write_keys(
    path: Path, graph: Graph, orderings: Sequence[Ordering], exact: Outputs, runs: PerturbedRuns
) -> bool:
    """Write the keys of the orderings' rows in units of their noise, and say if there are any."""
    names = {ordering.name for ordering in orderings}
    selections = [one for one in graph.selections if one.indices in names and one.keys]

    def keys_of(run: Outputs) -> Outputs:
        return lambda: ({s.indices: best_keys(s, sample) for s in selections} for sample in run())

    if selections:
        sizes = estimate_noise(keys_of(exact), runs.mapped(keys_of)).outputs
        scaled = ({n: keys / sizes[n].floored for n, keys in k.items()} for k in keys_of(exact)())
        write_series(path, scaled)
    return bool(selections)


def _noise(
    outputs: Path,
    runs: PerturbedRuns,
    samples: Samples,
    orderings: Sequence[Ordering],
    keys: Path | None,
) -> Noise:
    """The noise of the outputs as they will be judged: rows in order and, below FP32, unpadded."""

    def comparable(run: Outputs, precision: Precision = runs.arithmetic) -> Iterator[Tensors]:
        reach = 2 * FORMATS[precision].reach
        every_key = read_series(keys) if keys else repeat({})
        for before, after, ties, feed in zip(
            read_series(outputs), run(), every_key, samples, strict=False
        ):
            pair = before, reordered(before, after, orderings, ties, reach)
            if runs.arithmetic is not Precision.F32:
                (pair,) = without_padding([pair], [feed])
            yield pair[1]

    judged = runs.mapped(lambda run: partial(comparable, run))
    if runs.coarse:
        judged = replace(judged, coarse=partial(comparable, runs.coarse, Precision.BF16))
    return estimate_noise(partial(comparable, partial(read_series, outputs)), judged)


def _check_reshape(graph: Graph, outputs: Tensors) -> None:
    """Refuse outputs whose shapes contradict shape inference: every runtime is held to them."""
    for name, promised in graph.inferred.items():
        if not agrees(promised, outputs[name].shape):
            raise InputError(
                f"After reshaping, '{name}' has the shape {list(outputs[name].shape)} where shape "
                f"inference gives {list(promised)}. Export the model in the shape that you want."
            )
