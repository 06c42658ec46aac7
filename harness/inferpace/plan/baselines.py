"""Computing a baseline: a model's plainest run, its rounding noise, and its audit."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, repeat
from pathlib import Path

import numpy as np

from inferpace.audit.auditing import audited
from inferpace.backends.types import BackendConfig
from inferpace.cells import Precision
from inferpace.drift import noise
from inferpace.drift.baseline import Baseline, Manifest
from inferpace.drift.noise import Noise
from inferpace.drift.ordering import Ordering, best_keys, find_orderings, reordered
from inferpace.drift.padding import without_padding
from inferpace.drift.perturbing import (
    Outputs,
    PerturbedRuns,
    estimate_noise,
    perturbed_inputs,
    run_perturbed,
)
from inferpace.drift.tolerance import FORMATS
from inferpace.errors import CellFailure, InputError, Status
from inferpace.inputs.roles import how_to_give
from inferpace.inputs.samples import Samples
from inferpace.models.dimensions import agrees
from inferpace.models.formats import format_of
from inferpace.models.graph import Graph, Rewrite, Selection
from inferpace.progress import Progress
from inferpace.runner.untimed import UntimedRunner
from inferpace.system import machine
from inferpace.system.environments import Interpreter
from inferpace.system.files import sha256
from inferpace.system.scratch import temporary_folder
from inferpace.tensors import Tensors, read_series, series_length, write_series

_REPEATS = 4


def reference_for(
    graph: Graph, samples: Samples, timeout: float
) -> tuple[UntimedRunner, BackendConfig]:
    """What computes a file's reference outputs: inferpace's own runtime, never a tested one."""
    reference, threads = format_of(graph.path).reference, machine.usable_cores()
    config = BackendConfig(
        "CPU", str(graph.path), samples.shapes, graph.outputs, threads, 1, reference.options
    )
    return UntimedRunner(Interpreter(), reference.backend, timeout), config


def compute_baseline(
    graph: Graph, samples: Samples, folder: Path, timeout: float, progress: Progress
) -> Baseline:
    """Run and audit the reference, and keep its outputs in `folder`. May raise CellFailure."""
    runner, config = reference_for(graph, samples, timeout)
    outputs, noise_file, keys = (folder / f"{name}.npz" for name in ("outputs", "noise", "keys"))
    with runner, temporary_folder() as scratch:
        runs = _ReferenceRuns(graph, samples, runner, config, scratch, progress)
        exact = runs.exact()
        random = runs.unrepeatable(exact) if graph.may_be_random else set()
        write_series(outputs, map(runs.own_outputs, exact()))
        _check_reshape(graph, next(read_series(outputs)))
        perturbed = run_perturbed(runs.perturbed, graph.arithmetic, has_steps=graph.has_steps)
        orderings = find_orderings(graph.selections, exact, runs.reversing)
        has_keys = _write_keys(keys, graph, orderings, exact, perturbed)
        found = _noise(outputs, perturbed, samples, orderings, keys if has_keys else None)
        runtime, warnings = f"{runner.backend} {runner.version()}", runner.warnings()
    write_series(noise_file, [noise.as_tensors(found.slices)])
    # How many boxes an NMS keeps can turn on any rounding, whether or not a perturbation shows it.
    suppressing = {selection.indices for selection in graph.selections if not selection.keys}
    kept = {name for one in orderings if one.name in suppressing for name in one.axes}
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
            name: replace(one, random=name in random, size_varies=one.size_varies or name in kept)
            for name, one in found.outputs.items()
        },
        outputs_sha256=sha256(outputs),
        noise_sha256=sha256(noise_file),
        orderings=tuple(orderings),
        keys_sha256=sha256(keys) if has_keys else None,
        warnings=tuple(warnings),
        made_up=samples.made_up,
    )
    baseline = Baseline(manifest, outputs, False, noise_file, keys if has_keys else None)
    return audited(baseline, graph, samples, timeout, progress)


def doubts(graph: Graph, baseline: Baseline) -> list[str]:
    """Notes on where the baseline contradicts the file, which may itself be wrong."""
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


class _ReferenceRuns:
    """Runs of a model in its reference runtime, with its selections among the outputs."""

    def __init__(
        self,
        graph: Graph,
        samples: Samples,
        runner: UntimedRunner,
        config: BackendConfig,
        scratch: Path,
        progress: Progress,
    ) -> None:
        self._graph, self._samples, self._runner = graph, samples, runner
        self._scratch, self._progress, self._numbers = scratch, progress, count(1)
        values = (value for one in graph.selections for value in (one.indices, one.keys) if value)
        self._exposed = dict.fromkeys(value for value in values if value not in graph.outputs)
        path = graph.path
        if self._exposed:
            path = format_of(path).expose(path, self._exposed, scratch)
        self._config = replace(config, model=str(path), outputs=graph.outputs | self._exposed)

    def own_outputs(self, results: Tensors) -> Tensors:
        """A sample's results without the values that were exposed."""
        return {name: array for name, array in results.items() if name not in self._exposed}

    def exact(self) -> Outputs:
        """The model's own results. Raises InputError if made-up inputs keep it from giving any."""
        try:
            return self._run(self._config, self._samples.path)
        except CellFailure as failure:
            ports = map(self._graph.inputs.__getitem__, self._samples.made_up)
            suspects = [port for port in ports if port.is_small or port.dtype.kind != "f"]
            is_slow = failure.status is Status.TIMEOUT
            if is_slow or not suspects or not self._runner.can_compile(self._config):
                raise
            names = ", ".join(f"'{port.name}'" for port in suspects)
            raise InputError(
                f"It does not run on the values or shapes that were made up for {names}: "
                f"{failure.reason}\nCheck --shape, or give {how_to_give(suspects[0])}."
            ) from None

    def unrepeatable(self, exact: Outputs) -> set[str]:
        """The outputs that change when the model that was run last runs again."""
        changed = set()
        for _ in range(_REPEATS):
            self._runner.run_again(self._samples.path, again := self._scratch / "again.npz")
            for before, after in zip(exact(), read_series(again), strict=True):
                for name, array in before.items():
                    if not np.array_equal(array, after.get(name, []), equal_nan=True):
                        changed.add(name)
        return changed

    def perturbed(self, perturb: Rewrite) -> Outputs:
        """The results with `perturb` applied to the weights and the inputs."""
        (folder := self._scratch / "perturbed").mkdir()
        source, samples, inputs = Path(self._config.model), self._samples, folder / "inputs.npz"
        model = format_of(source).rewrite_weights(source, perturb, folder)
        write_series(inputs, (perturbed_inputs(one, perturb, samples.fixed) for one in samples))
        results = self._run(replace(self._config, model=str(model)), inputs)
        shutil.rmtree(folder)
        return results

    def reversing(self, selection: Selection) -> Outputs:
        """The model's own outputs if a selection gives its rows in the opposite order."""
        with temporary_folder() as folder:
            model = format_of(self._graph.path).reverse(self._graph.path, selection, folder)
            config = replace(self._config, model=str(model), outputs=self._graph.outputs)
            try:
                return self._run(config, self._samples.path)
            except CellFailure:  # As before opset 10. Then no output is taken to follow it.
                return self.exact()

    def _run(self, config: BackendConfig, inputs: Path) -> Outputs:
        number = next(self._numbers)
        self._progress.detail(f"reference run {number}, on {series_length(inputs)} samples")
        self._runner.run(config, inputs, results := self._scratch / f"results-{number}.npz")
        return partial(read_series, results)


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
    reach = 2 * FORMATS[runs.arithmetic].reach

    def comparable(run: Outputs) -> Iterator[Tensors]:
        every_key = read_series(keys) if keys else repeat({})
        for before, after, ties, feed in zip(
            read_series(outputs), run(), every_key, samples, strict=False
        ):
            pair = before, reordered(before, after, orderings, ties, reach)
            if runs.arithmetic is not Precision.F32:
                (pair,) = without_padding([pair], [feed])
            yield pair[1]

    exact = partial(comparable, partial(read_series, outputs))
    return estimate_noise(exact, runs.mapped(lambda run: partial(comparable, run)))


def _check_reshape(graph: Graph, outputs: Tensors) -> None:
    """Every runtime is held to the baseline's shapes, so this holds them all to shape inference."""
    for name, promised in graph.inferred.items():
        if not agrees(promised, outputs[name].shape):
            raise InputError(
                f"After reshaping, '{name}' has the shape {list(outputs[name].shape)} where shape "
                f"inference gives {list(promised)}. Export the model in the shape that you want."
            )
