"""Making the baselines that no pin holds, each in the way that its model calls for."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from inferpace.backends.registry import PYTORCH
from inferpace.drift.baseline import Baseline
from inferpace.errors import CellFailure
from inferpace.inputs.expected import expected_files
from inferpace.inputs.given import data_files, require_one_order
from inferpace.inputs.samples import Samples, first_samples
from inferpace.models.graph import Graph
from inferpace.plan.baselines import compute_baseline, measure_baseline
from inferpace.plan.kept_baselines import completed, kept_baseline
from inferpace.plan.models import ModelFile
from inferpace.plan.originals import Original
from inferpace.plan.pytorch_sources import source_file, source_interpreter
from inferpace.plan.reference_runs import continued
from inferpace.plan.source_baselines import from_files, from_pytorch, require_own_inputs
from inferpace.progress import Progress
from inferpace.runner.untimed import UntimedRunner
from inferpace.suite.project import Project
from inferpace.system.environments import Interpreter

_OWN_SAMPLES = 32
"""So many show whether a runtime computes a quantised file correctly."""


@dataclass(frozen=True)
class BaselineMaker:
    """Computes baselines for the models of one project."""

    project: Project
    new_folder: Callable[[], Path]
    progress: Progress
    runtimes: Sequence[str]
    """The words of `--with`."""
    _own: dict[Hashable, Baseline | CellFailure] = field(default_factory=dict)

    def with_texts(self, original: Original) -> Original:
        """A decoder with its own continuations of its prompts. May raise CellFailure."""
        if not original.samples.prompts:
            return original
        self.progress.detail("generating the baseline's texts")
        graph, timeout = original.graph, self.project.suite.timeout
        return replace(
            original, samples=continued(graph, original.samples, self.new_folder(), timeout)
        )

    def of_original(self, original: Original) -> Baseline:
        """An original's baseline, from its source or else from itself. May raise CellFailure.

        A decoder must have been through `with_texts`, since its baseline is of those texts.
        """
        project, spec = self.project, original.spec
        graph, samples = original.graph, original.samples
        if spec.expected:
            require_own_inputs(samples)
            files = expected_files(project, spec.expected)
            given = () if original.dataset else spec.data
            inputs = [file for source in given for file in data_files(project, source)]
            if [file.stem for file in inputs] != [file.stem for file in files]:
                require_one_order([*inputs, *files])
            return from_files(self._made(measure_baseline, graph, samples), files)
        if spec.pytorch:
            source = source_file(project, original, self.new_folder())
            runner = self._pytorch_runner()
            return from_pytorch(self._made(measure_baseline, graph, samples), source, runner)
        return self._made(compute_baseline, graph, samples)

    def pytorch(self) -> Interpreter | None:
        """The Python that runs a model's source, or None if there is no PyTorch here."""
        with suppress(CellFailure), self._pytorch_runner() as runner:
            runner.version()
            return runner.python
        return None

    def of_quantised(self, file: ModelFile, *, is_kept: bool) -> Baseline | CellFailure:
        """A quantised file's own baseline, or why it has none. It may be kept for later runs."""
        key = file.sha256, tuple(file.samples.hashes.items())
        if key not in self._own:
            compute = kept_baseline if is_kept else compute_baseline
            first = first_samples(file.samples, _OWN_SAMPLES, self.new_folder() / "inputs.npz")
            try:
                self._own[key] = self._made(compute, file.graph, first)
            except CellFailure as failure:
                self._own[key] = failure
        return self._own[key]

    def completed(self, pinned: Baseline, file: ModelFile) -> Baseline:
        """A pin without a noise file, with what it lacks if its model is still there."""
        if pinned.manifest.model_sha256 == file.sha256:
            with suppress(CellFailure):
                fresh = self._made(kept_baseline, file.graph, file.samples)
                return completed(pinned, fresh, file.samples)
        return pinned

    def _pytorch_runner(self) -> UntimedRunner:
        python = source_interpreter(self.project, self.runtimes, self.progress)
        return UntimedRunner(python, PYTORCH, self.project.suite.timeout)

    def _made(self, compute: Callable[..., Baseline], graph: Graph, samples: Samples) -> Baseline:
        timeout = self.project.suite.timeout
        return compute(graph, samples, self.new_folder(), timeout, self.progress)
