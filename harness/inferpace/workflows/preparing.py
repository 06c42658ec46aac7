"""All that must be settled before anything is timed: files, inputs, baselines, interpreters."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from inferpace import machine
from inferpace.backends.protocol import Job
from inferpace.cells import Cell
from inferpace.drift.baseline import Baseline, Expectation
from inferpace.drift.pins import Pin
from inferpace.errors import CellFailure, InputError
from inferpace.files import sha256
from inferpace.models.graph import Graph
from inferpace.models.loading import load_graph
from inferpace.models.samples import Samples, adapt, common_shapes, make_samples
from inferpace.suite.project import Project
from inferpace.tensors import write_series
from inferpace.workers.trial import Entry, Trial
from inferpace.workflows.baselining import compute_baseline
from inferpace.workflows.runtimes import Announce, Runtimes


@dataclass(frozen=True)
class Original:
    """A model that is no variant, with what it shares with its variants."""

    graph: Graph
    samples: Samples
    baseline: Baseline | None
    notes: tuple[str, ...]


@contextmanager
def about(model: str) -> Iterator[None]:
    """Say which model a mistake is in."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{model}: {error}") from None


class Preparer:
    """Turns the models of one project into trials, whose files it keeps under `scratch`."""

    def __init__(
        self,
        project: Project,
        scratch: Path,
        announce: Announce,
        *,
        judged: bool = True,
        off_suite: Collection[str] = (),
    ) -> None:
        """`judged`: drift will be measured. `off_suite`: models for which no pin can hold."""
        self.project = project
        self._scratch, self._announce = scratch, announce
        self._judged, self._off_suite = judged, off_suite
        self._runtimes = Runtimes.of(project)
        self._originals: dict[str, Original | CellFailure] = {}

    def trials(self, model: str, backends: Sequence[str], devices: Sequence[str]) -> list[Trial]:
        cells = [Cell(model, *pair) for pair in product(backends, devices)]
        self._announce(f"Preparing {model}")
        try:
            with about(model):
                return self._trials(model, cells)
        except CellFailure as failure:
            return [Trial(cell, failure=failure) for cell in cells]

    def read(self, name: str) -> tuple[Graph, Samples]:
        """An original's file and samples as the suite gives them today."""
        spec = self.project.suite.models[name]
        graph = load_graph(self.project, spec, self.new_folder())
        return graph, make_samples(self.project, spec, graph.inputs)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _trials(self, model: str, cells: list[Cell]) -> list[Trial]:
        suite = self.project.suite
        spec, original, folder = suite.models[model], self._original(model), self.new_folder()
        graph = original.graph
        if spec.variant_of:
            graph = load_graph(self.project, spec, folder, {*graph.inputs, *graph.outputs})
        samples = adapt(original.samples.values, graph.inputs)
        write_series(inputs := folder / "inputs.npz", samples)
        precision, rules = spec.precision or graph.precision, tuple(spec.tolerance)
        expectation = (
            Expectation(original.baseline, precision, rules) if original.baseline else None
        )
        threads = suite.threads or machine.usable_cores()
        digest, size = sha256(*graph.files), sum(file.stat().st_size for file in graph.files)

        def trial(cell: Cell) -> Trial:
            try:
                python = self._runtimes.interpreter(cell.backend, self._announce)
            except CellFailure as failure:
                return Trial(cell, failure=failure)
            job = Job(
                cell.device,
                str(graph.path),
                common_shapes(samples),
                graph.outputs,
                threads,
                suite.requests or threads,
                suite.options.get(cell.backend, {}) | spec.options.get(cell.backend, {}),
            )
            entry = Entry(
                cell, python, job, inputs, suite.timeout, digest, size, expectation, original.notes
            )
            return Trial(cell, entry)

        return [trial(cell) for cell in cells]

    def _original(self, model: str) -> Original:
        name = self.project.suite.original_of(model)
        if name not in self._originals:
            try:
                self._originals[name] = self._make_original(name)
            except CellFailure as failure:
                self._originals[name] = failure
        found = self._originals[name]
        if isinstance(found, CellFailure):
            lead = "" if name == model else f"it needs its original {name}, and "
            raise CellFailure(found.status, lead + found.reason)
        return found

    def _make_original(self, name: str) -> Original:
        graph, samples = self.read(name)
        pin = Pin(self.project, name)
        if name not in self._off_suite and (baseline := pin.read()):
            pinned = pin.pinned_samples(baseline, samples)
            return Original(graph, pinned, baseline, tuple(baseline.notes()))
        if not self._judged:
            return Original(graph, samples, None, ())
        try:
            baseline = compute_baseline(
                graph, samples, self.new_folder(), self.project.suite.timeout
            )
        except CellFailure as failure:
            note = f"drift was not judged, because the baseline run failed: {failure.reason}"
            return Original(graph, samples, None, (note,))
        notes = baseline.notes()
        if name not in self._off_suite:
            notes.append(f"no pin, so a changed model file would go unseen; run {pin.command}")
        return Original(graph, samples, baseline, tuple(notes))
