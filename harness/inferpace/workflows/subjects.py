"""A suite's models made ready: their files, their samples and what their outputs are held to."""

import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from inferpace.drift.baseline import Baseline, Expectation
from inferpace.drift.pins import Pin
from inferpace.errors import CellFailure, about
from inferpace.files import sha256
from inferpace.models.graph import Graph
from inferpace.models.loading import load_graph
from inferpace.models.samples import Samples, adapt, common_shapes, make_samples
from inferpace.suite.project import Project
from inferpace.tensors import read_series, write_series
from inferpace.workflows.baselining import compute_baseline
from inferpace.workflows.runtimes import Announce


@dataclass(frozen=True)
class Subject:
    graph: Graph
    sha256: str
    inputs: Path
    shapes: dict[str, list[int]]
    expectation: Expectation | None
    notes: tuple[str, ...]


class Subjects:
    """Prepares each model of one project once, and keeps its files under `scratch`."""

    def __init__(
        self,
        project: Project,
        scratch: Path,
        announce: Announce,
        *,
        judged: bool = True,
        off_suite: Collection[str] = (),
    ) -> None:
        """`judged`: make up for a missing pin. `off_suite`: models for which no pin can hold."""
        self.project = project
        self._scratch, self._announce = scratch, announce
        self._judged, self._off_suite = judged, off_suite
        self._known: dict[str, Subject | CellFailure] = {}

    def get(self, name: str) -> Subject:
        """Raises CellFailure for a model that cannot be had here."""
        if name not in self._known:
            original = self.project.suite.models[name].variant_of
            try:
                self._known[name] = (
                    self._variant(name, original) if original else self._original(name)
                )
            except CellFailure as failure:
                self._known[name] = failure
        found = self._known[name]
        if isinstance(found, CellFailure):
            raise found
        return found

    def held_to(self, name: str, other: Subject) -> Subject:
        """The model on the other's inputs, to be judged exactly as the other is."""
        graph = self.get(name).graph
        with about(name):
            return self._fed_like(other, graph)

    def read(self, name: str) -> tuple[Graph, Samples]:
        """An original's file and samples as the suite gives them today."""
        spec = self.project.suite.models[name]
        graph = load_graph(self.project, spec, self.new_folder())
        return graph, make_samples(self.project, spec, graph.inputs)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _original(self, name: str) -> Subject:
        self._announce(f"Preparing {name}")
        with about(name):
            graph, samples = self.read(name)
            pin = Pin(self.project, name)
            baseline, notes = None if name in self._off_suite else pin.read(), []
            if baseline:
                samples = pin.pinned_samples(baseline, samples)
            elif self._judged:
                try:
                    timeout = self.project.suite.timeout
                    baseline = compute_baseline(graph, samples, self.new_folder(), timeout)
                except CellFailure as failure:
                    notes = [f"drift was not judged, as the baseline run failed: {failure.reason}"]
                if baseline and name not in self._off_suite:
                    notes = [f"no pin, so a changed model file would go unseen; run {pin.command}"]
            write_series(inputs := self.new_folder() / "inputs.npz", samples.values)
            return Subject(
                graph,
                sha256(*graph.files),
                inputs,
                common_shapes(samples.values),
                self._expectation(name, baseline, None),
                (*(baseline.notes() if baseline else ()), *notes),
            )

    def _variant(self, name: str, original_name: str) -> Subject:
        try:
            original = self.get(original_name)
        except CellFailure as failure:
            reason = f"it needs its original {original_name}, and {failure.reason}"
            raise CellFailure(failure.status, reason) from None
        self._announce(f"Preparing {name}")
        with about(name):
            names = {*original.graph.inputs, *original.graph.outputs}
            spec = self.project.suite.models[name]
            graph = load_graph(self.project, spec, self.new_folder(), names)
            baseline = original.expectation.baseline if original.expectation else None
            expectation = self._expectation(name, baseline, graph)
            return replace(self._fed_like(original, graph), expectation=expectation)

    def _fed_like(self, other: Subject, graph: Graph) -> Subject:
        samples = adapt(read_series(other.inputs), graph.inputs)
        write_series(inputs := self.new_folder() / "inputs.npz", samples)
        digest, shapes = sha256(*graph.files), common_shapes(samples)
        return replace(other, graph=graph, sha256=digest, inputs=inputs, shapes=shapes)

    def _expectation(
        self, name: str, baseline: Baseline | None, variant: Graph | None
    ) -> Expectation | None:
        if not baseline:
            return None
        spec = self.project.suite.models[name]
        # An original keeps the precision of the file that was pinned. Otherwise, swapping in a
        # quantised file would widen its own tolerance.
        found = variant.precision if variant else baseline.manifest.precision
        return Expectation(baseline, spec.precision or found, tuple(spec.tolerance))
