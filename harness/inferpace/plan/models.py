"""A suite's models made ready: their files, their samples and what their outputs are held to."""

import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.pins import Pin
from inferpace.errors import CellFailure, InputError, about
from inferpace.inputs.images import ImageFeed, stage_images
from inferpace.inputs.samples import Samples, adapt, make_samples
from inferpace.models import dimensions
from inferpace.models.functions import Script
from inferpace.models.graph import Graph
from inferpace.models.loading import load_graph, opened_for, unhashed_files
from inferpace.operators import get_case
from inferpace.plan.baselines import compute_baseline, doubts
from inferpace.progress import Announce
from inferpace.suite.checks import KnownIssue, Parity, ToleranceRule
from inferpace.suite.project import Project
from inferpace.suite.schema import Model
from inferpace.suite.sources import Function
from inferpace.system.files import sha256


@dataclass(frozen=True)
class PreparedModel:
    """The first five say what runs. The rest says how it is judged, and may be another side's."""

    graph: Graph
    sha256: str
    samples: Samples
    native: Path | None
    """The file that OpenVINO gets in place of the graph's."""
    unhashed: tuple[Path, ...]
    """The files that it comes from and whose contents neither its pin nor the suite records."""
    accuracy_check: AccuracyCheck | None
    notes: tuple[str, ...] = ()
    known: tuple[KnownIssue, ...] = ()
    parity: tuple[Parity, ...] = ()
    batched: tuple[str, ...] = ()
    images: Path | None = None

    @property
    def is_pinned(self) -> bool:
        return self.accuracy_check is not None and self.accuracy_check.baseline.pinned

    def stray_file(self, folder: Path) -> Path | None:
        """A file outside the folder that could have been replaced without any commit showing it."""
        real = (path.resolve() for path in self.unhashed)
        return next((path for path in real if not path.is_relative_to(folder)), None)

    def with_parity(self, parity: Iterable[Parity]) -> "PreparedModel":
        """Refuses a bound for an output that the baseline lacks."""
        subject = replace(self, parity=tuple(parity))
        for pair in subject.parity:
            if self.accuracy_check and isinstance(pair.max_abs, dict):
                self.accuracy_check.require_outputs(pair.max_abs)
        return subject


class PreparedModels:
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
        self._known: dict[str, PreparedModel | CellFailure] = {}

    def get(self, name: str) -> PreparedModel:
        """Raises CellFailure for a model that cannot be had here."""
        if name not in self._known:
            try:
                self._known[name] = self._prepared_with_its_files(name)
            except CellFailure as failure:
                self._known[name] = failure
        found = self._known[name]
        if isinstance(found, CellFailure):
            raise found
        return found

    def held_to(self, name: str, other: PreparedModel) -> PreparedModel:
        """The model on the other's inputs, to be judged exactly as the other is."""
        own = self.get(name)
        with about(name):
            samples = self.adapted(other.samples, own.graph)
        return replace(
            other,
            graph=own.graph,
            sha256=own.sha256,
            samples=samples,
            native=own.native,
            unhashed=own.unhashed,
        )

    def adapted(self, samples: Samples, graph: Graph) -> Samples:
        """Raises InputError if the model cannot take them."""
        return adapt(samples, graph.inputs, self.new_folder() / "inputs.npz")

    def read(self, name: str) -> tuple[Graph, Samples]:
        """An original's file and samples as the suite gives them today."""
        spec = self.project.suite.models[name]
        graph = load_graph(self.project, spec, self.new_folder())
        shapes = dimensions.shapes_to_open(graph.inputs, spec.shape, spec.batch)
        graph = opened_for(graph, shapes, folder := self.new_folder())
        return graph, make_samples(self.project, spec, graph.inputs, folder / "inputs.npz")

    def accuracy_check(self, name: str, baseline: Baseline) -> AccuracyCheck:
        # An original keeps the precision of the file that was pinned. Otherwise, swapping in a
        # quantised file would widen its own tolerance.
        plain = AccuracyCheck(baseline, baseline.manifest.precision)
        return self._as_stated(plain, self.project.suite.models[name])

    def first_unpinned(self, names: Iterable[str]) -> str | None:
        """Of the models that can be had, the first whose drift is not measured against a pin."""
        for name in names:
            with suppress(CellFailure):
                if not self.get(name).is_pinned:
                    return name
        return None

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _prepared_with_its_files(self, name: str) -> PreparedModel:
        """A function may read any file of its commit, and writing them all can take long.

        An input function first gets those nearby, which do if it gives the pinned inputs. Nothing
        would show that a builder or a decoder had missed a file, so they get all.
        """
        project, spec = self.project, self.project.suite.models[name]
        original = self._original_of(name)
        self._announce(f"Preparing {name}")
        if not (checkout := project.checkout):
            return self._prepared(name, original)
        if spec.build or (spec.task and isinstance(spec.task.decoder, Function)):
            checkout.take_all()
        elif spec.generate:
            checkout.take_nearby([project.root, project.resolve(spec.generate.file).parent])
            if not checkout.is_complete:
                with suppress(InputError, CellFailure):
                    if (subject := self._prepared(name, original)).is_pinned:
                        return subject
                checkout.take_all()
        return self._prepared(name, original)

    def _prepared(self, name: str, original: PreparedModel | None) -> PreparedModel:
        suite = self.project.suite
        spec = suite.models[name]
        with about(name):
            if original:
                subject = self._variant(spec, original)
            else:
                subject = self._case(spec) if spec.operator else self._original(name)
            subject = subject.with_parity(spec.parity)
            feeds = (original or subject).samples.images
            return replace(
                self._staged(subject, feeds) if spec.end_to_end else subject,
                known=tuple(issue for issue in suite.known if issue.concerns(name)),
                batched=_batched(subject, spec, suite.models[suite.original_of(name)]),
            )

    def _original_of(self, name: str) -> PreparedModel | None:
        original = self.project.suite.models[name].variant_of
        try:
            return self.get(original) if original else None
        except CellFailure as failure:
            reason = f"it needs its original {original}, and {failure.reason}"
            raise CellFailure(failure.status, reason) from None

    def _original(self, name: str) -> PreparedModel:
        (graph, samples), pin = self.read(name), Pin(self.project, name)
        baseline, notes = None if name in self._off_suite else pin.read(), list(samples.notes)
        if baseline:
            samples = pin.pinned_samples(baseline, samples)
        elif self._judged:
            try:
                timeout = self.project.suite.timeout
                baseline = compute_baseline(graph, samples, self.new_folder(), timeout)
            except CellFailure as failure:
                notes.append(f"drift was not judged, as the baseline run failed: {failure.reason}")
            if baseline and name not in self._off_suite:
                notes.append(f"no pin, so a changed model file would go unseen; run {pin.command}")
        accuracy_check = self.accuracy_check(name, baseline) if baseline else None
        notes[:0] = accuracy_check.notes() if accuracy_check else []
        digest = sha256(*graph.files)
        unhashed = unhashed_files(self.project, self.project.suite.models[name], graph)
        if baseline and baseline.manifest.model_sha256 == digest:
            notes[:0] = doubts(graph, baseline)
            unhashed = [] if baseline.pinned else unhashed
        return PreparedModel(
            graph, digest, samples, None, tuple(unhashed), accuracy_check, tuple(notes)
        )

    def _variant(self, spec: Model, original: PreparedModel) -> PreparedModel:
        names = {*original.graph.inputs, *original.graph.outputs}
        graph = load_graph(self.project, spec, self.new_folder(), names)
        feeding = self.project.suite.models[str(spec.variant_of)]
        if feeding.shape or feeding.batch:
            graph = opened_for(graph, original.samples.shapes, self.new_folder())
        accuracy_check = original.accuracy_check and self._as_stated(
            replace(original.accuracy_check, precision=graph.precision, rules=()), spec
        )
        samples = self.adapted(original.samples, graph)
        digest, unhashed = sha256(*graph.files), tuple(unhashed_files(self.project, spec, graph))
        return PreparedModel(graph, digest, samples, None, unhashed, accuracy_check, original.notes)

    def _case(self, spec: Model) -> PreparedModel:
        from inferpace.plan.operator_cases import build_case

        built = build_case(case := get_case(str(spec.operator)), self.new_folder())
        rule = ToleranceRule(precision=Precision.F32, max_abs=case.max_abs)
        accuracy_check = self._as_stated(
            AccuracyCheck(built.baseline, Precision.F32, (rule,)), spec
        )
        digest = built.baseline.manifest.model_sha256
        return PreparedModel(built.graph, digest, built.samples, built.native, (), accuracy_check)

    def _as_stated(self, plain: AccuracyCheck, spec: Model) -> AccuracyCheck:
        """With the model's own precision, tolerances and task."""
        rules, precision = (*plain.rules, *spec.tolerance), spec.precision or plain.precision
        if not spec.task:
            return replace(plain, precision=precision, rules=rules)
        decoder = spec.task.decoder
        script = Script.of(self.project, decoder) if isinstance(decoder, Function) else None
        return AccuracyCheck(plain.baseline, precision, rules, spec.task, script)

    def _staged(self, subject: PreparedModel, feeds: Sequence[ImageFeed]) -> PreparedModel:
        if not feeds:
            return replace(subject, notes=(*subject.notes, "end_to_end needs images as inputs"))
        stage_images(feeds, subject.samples.shapes, folder := self.new_folder())
        return replace(subject, images=folder)


def _batched(subject: PreparedModel, spec: Model, feeding: Model) -> tuple[str, ...]:
    """The inputs with a batch of independent items. An open first axis alone need not be one."""
    independent = feeding.independent if spec.independent is None else spec.independent
    names = dimensions.batch_inputs(
        subject.graph.inputs, by_name=not (independent or feeding.batch)
    )
    sizes = {subject.samples.shapes[name][0] for name in names}
    if independent and (len(sizes) != 1 or -1 in sizes):
        raise InputError(
            "To check `independent`, the inputs need an open first axis of one size in all "
            "samples, or a first axis of 1 and `batch`."
        )
    return tuple(names) if independent is not False and len(sizes) == 1 and min(sizes) > 1 else ()
