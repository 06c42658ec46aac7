"""Running a model in its reference runtime: as it is, again, perturbed and reversed."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from inferpace.backends.types import BackendConfig, Option
from inferpace.drift.perturbing import perturbed_inputs
from inferpace.errors import CellFailure, InputError, Status, quoted
from inferpace.inputs.roles import how_to_give
from inferpace.inputs.samples import Samples
from inferpace.models.formats import ModelFormat, format_of
from inferpace.models.graph import Graph, Rewrite, Selection
from inferpace.progress import Progress
from inferpace.runner.untimed import UntimedRunner
from inferpace.system import machine
from inferpace.system.environments import Interpreter
from inferpace.system.scratch import temporary_folder
from inferpace.tensors import Outputs, Tensors, read_series, series_length, write_series
from inferpace.worker.workloads.generation import Greedy, WholeText

_REPEATS = 4


def reference_for(
    graph: Graph, samples: Samples, timeout: float
) -> tuple[UntimedRunner, BackendConfig]:
    """What computes a file's reference outputs: inferpace's own runtime, never a tested one."""
    model_format = format_of(graph.path)
    runner = UntimedRunner(Interpreter(), model_format.reference.backend, timeout)
    return runner, reference_config(graph, samples, model_format)


def reference_config(graph: Graph, samples: Samples, model_format: ModelFormat) -> BackendConfig:
    """The plainest settings of a file's reference runtime."""
    options, threads = model_format.reference.options, machine.usable_cores()
    config = backend_config(graph, samples, "CPU", threads, 1, options)
    return replace(config, workload=WholeText.name) if config.decoder else config


def backend_config(
    graph: Graph,
    samples: Samples,
    device: str,
    threads: int | None,
    requests: int,
    options: dict[str, Option],
) -> BackendConfig:
    """The configuration with which a backend runs a file on these samples."""
    file = str(graph.path), samples.shapes, graph.outputs
    decoder = graph.decoder if samples.prompts else None
    return BackendConfig(device, *file, threads, requests, options, samples.workload, decoder)


def continued(graph: Graph, prompts: Samples, folder: Path, timeout: float) -> Samples:
    """A decoder's prompts, each with the tokens that it chooses greedily. May raise CellFailure."""
    runner, config = reference_for(graph, prompts, timeout)
    with runner:
        runner.run(replace(config, workload=Greedy.name), prompts.path, path := folder / "new.npz")
    texts = (prompt | new for prompt, new in zip(prompts, read_series(path), strict=True))
    return prompts.holding(texts, folder / "texts.npz")


class ReferenceRuns:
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
            ports = filter(None, map(self._graph.inputs.get, self._samples.made_up))
            suspects = [port for port in ports if port.is_small or port.dtype.kind != "f"]
            if failure.status is Status.TIMEOUT or not suspects:
                raise
            if not self._runner.can_compile(self._config, self._samples.path):
                raise
            names = quoted(port.name for port in suspects)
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
