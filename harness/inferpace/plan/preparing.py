"""Preparing a suite's models: fetching their files, making samples, and finding baselines."""

import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.pins import Pin
from inferpace.errors import CellFailure, InputError, about
from inferpace.inputs.export_folder import FILES_OF_A_DECODER, ExportFolder
from inferpace.inputs.samples import Samples, adapt
from inferpace.models import dimensions
from inferpace.models.graph import Graph
from inferpace.models.loading import load_graph, reshaped_for, unhashed_files
from inferpace.models.renaming import paired_names, renamed
from inferpace.operators import get_case
from inferpace.plan.baseline_maker import BaselineMaker
from inferpace.plan.baselines import doubts
from inferpace.plan.checks import as_stated, check_of_original
from inferpace.plan.decoders import generating_like, require_fitting
from inferpace.plan.labelled import max_drop_of, quality_check
from inferpace.plan.models import ModelFile, PreparedModel
from inferpace.plan.originals import Original, read_original
from inferpace.plan.pytorch_sources import source_file
from inferpace.plan.source_baselines import require_same_source
from inferpace.progress import Progress
from inferpace.suite.checks import ToleranceRule
from inferpace.suite.project import Project
from inferpace.suite.schema import Model
from inferpace.suite.sources import Function, ModelSource
from inferpace.system.files import sha256
from inferpace.worker.workloads import WORKLOADS
from inferpace.worker.workloads.base import NotApplicable


class PreparedModels:
    """The models of one project, each prepared when it is first asked for."""

    def __init__(
        self,
        project: Project,
        scratch: Path,
        progress: Progress,
        *,
        judged: bool = True,
        needs_pins: bool = False,
        off_suite: Collection[str] = (),
        runtimes: Sequence[str] = (),
    ) -> None:
        """`judged`: drift is asked for. `needs_pins`: nothing makes up for a missing pin.

        `off_suite` are the models for which no pin can hold. `runtimes` are the words of `--with`.
        """
        self.project = project
        self._scratch, self._progress = scratch, progress
        self._judged, self._needs_pins, self._off_suite = judged, needs_pins, off_suite
        self.baselines = BaselineMaker(project, self.new_folder, progress, runtimes)
        self._known: dict[str, PreparedModel | CellFailure] = {}

    def get(self, name: str) -> PreparedModel:
        """The model of that name. Raises CellFailure for one that cannot be had here."""
        if name not in self._known:
            try:
                self._known[name] = self._prepared_with_its_files(name)
            except CellFailure as failure:
                self._known[name] = failure
        found = self._known[name]
        if isinstance(found, CellFailure):
            raise found
        return found

    def find(self, name: str) -> PreparedModel | None:
        """The model of that name, or None if the suite lacks it or it cannot be had here."""
        with suppress(CellFailure):
            return self.get(name) if name in self.project.suite.models else None
        return None

    def first_unpinned(self, names: Iterable[str]) -> str | None:
        """Of the models that can be had, the first whose drift is not measured against a pin."""
        return next((n for n in names if (model := self.find(n)) and not model.is_pinned), None)

    def held_to(self, name: str, other: PreparedModel) -> PreparedModel:
        """The model on the other's inputs, to be judged exactly as the other is."""
        files = self.get(name).files
        with about(name):
            fed = [replace(f, samples=self.adapted(other.main.samples, f.graph)) for f in files]
        return replace(other, files=tuple(fed))

    def adapted(self, samples: Samples, graph: Graph) -> Samples:
        """The samples in the types that a graph takes. Raises InputError if it cannot take them."""
        if samples.prompts:
            require_fitting(samples, graph)
            return samples
        return adapt(samples, graph.inputs, self.new_folder() / "inputs.npz")

    def read(self, name: str, pinned: Baseline | None = None) -> Original:
        """An original's file and samples as the suite gives them today, or as they were pinned."""
        original = read_original(self.project, name, self.new_folder(), pinned)
        require_same_source(self.project, name, pinned)
        return original

    def checks(
        self, check: AccuracyCheck | None, file: ModelFile
    ) -> tuple[AccuracyCheck | None, Baseline | None, tuple[str, ...]]:
        """A file's check, its own baseline if it is quantised, and notes on them.

        Whether a runtime computes a quantised file correctly, only that file's baseline can tell.
        """
        if check and file.samples.prompts:  # Runtimes may round its activations or not.
            is_rounded = file.graph.arithmetic is not Precision.F32
            is_own = is_rounded and check.baseline.manifest.is_of(file.sha256)
            return replace(check, is_own=is_own), None, ()
        is_quantised = check and file.graph.arithmetic is check.precision is Precision.INT8
        if not (check and is_quantised and self._judged):
            return check, None, ()
        if check.baseline.noise and check.baseline.manifest.is_of(file.sha256):
            return replace(check, is_own=True), check.baseline, ()
        own = self.baselines.of_quantised(file, is_kept=check.baseline.pinned)
        if isinstance(own, CellFailure):
            why = f"it was held to its original only, as its own baseline failed: {own.reason}"
            return check, None, (why,)
        return check, own, ()

    def new_folder(self) -> Path:
        """A temporary folder that lasts as long as the models do."""
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _prepared_with_its_files(self, name: str) -> PreparedModel:
        """The model, prepared with as many of its commit's files as its functions need.

        A function may read any file of its commit, and writing them all can take long. An input
        function first gets those nearby, which do if it gives the pinned inputs. Nothing would show
        that any other function had missed a file, so they get all.
        """
        project, spec = self.project, self.project.suite.models[name]
        original = self._original_of(name)
        self._progress.announce(f"Preparing {name}")
        if not (checkout := project.checkout):
            return self._prepared(name, original)
        if spec.build or isinstance(spec.pytorch, Function) or (spec.task and spec.task.function):
            checkout.take_all()
        elif spec.generate:
            checkout.take_nearby([project.root, project.resolve(spec.generate.file).parent])
            if not checkout.is_complete:
                with suppress(InputError, CellFailure):
                    if (model := self._prepared(name, original)).is_pinned:
                        return model
                checkout.take_all()
        return self._prepared(name, original)

    def _prepared(self, name: str, original: PreparedModel | None) -> PreparedModel:
        suite = self.project.suite
        spec, original_spec = suite.models[name], suite.models[suite.original_of(name)]
        with about(name):
            if original:
                model = self._variant(spec, original, original_spec)
            else:
                model = self._operator_case(spec) if spec.operator else self._original(name)
            source = (original or model).main
            for converted in spec.converted:
                model = _with_file(model, self._file_like(source, converted, original_spec))
            inputs = replace(model.main.samples, images=source.samples.images)
            for workload in spec.workloads:
                model = self._with_workload(model, workload, inputs)
            return replace(
                model.with_parity(spec.parity),
                quality=model.quality and replace(model.quality, max_drop=max_drop_of(suite, name)),
                known=tuple(issue for issue in suite.known if issue.concerns(name)),
                batched=_batched(model.main, spec, original_spec),
            )

    def _original_of(self, name: str) -> PreparedModel | None:
        original = self.project.suite.models[name].variant_of
        try:
            return self.get(original) if original else None
        except CellFailure as failure:
            reason = f"it needs its original {original}, and {failure.reason}"
            raise CellFailure(failure.status, reason) from None

    def _original(self, name: str) -> PreparedModel:
        spec, pin = self.project.suite.models[name], Pin(self.project, name)
        baseline = None if name in self._off_suite else pin.read()
        original = self.read(name, baseline)
        file = self._file(original.graph, original.samples, spec)
        notes = list(original.samples.notes)
        if baseline and not baseline.noise and self._judged:
            baseline = self.baselines.completed(baseline, file)
            notes.append(pin.reason_to_renew(baseline, self._has_better_inputs(name, file.samples)))
        elif not baseline and self._judged and not self._needs_pins:
            try:
                original = self.baselines.with_texts(original)
                file = replace(file, samples=original.samples)
                baseline = self.baselines.of_original(original)
            except CellFailure as failure:
                notes.append(f"drift was not judged, as the baseline run failed: {failure.reason}")
            if baseline and name not in self._off_suite and not baseline.manifest.source:
                notes.append(f"no pin, so a changed model file would go unseen; run {pin.command}")
        check = check_of_original(self.project, original, baseline) if baseline else None
        if baseline and baseline.manifest.model_sha256 == file.sha256:
            notes = [*doubts(file.graph, baseline), *notes]
            if baseline.pinned:
                file = replace(file, unhashed=())
        files = [file]
        if spec.pytorch:
            try:
                files.append(source_file(self.project, original, self.new_folder()))
            except CellFailure as failure:
                notes.append(f"its source cannot be run: {failure.reason}")
        quality = quality_check(original, files, check, self.baselines) if check else None
        return PreparedModel(tuple(files), check, tuple(notes), quality)

    def _has_better_inputs(self, name: str, pinned: Samples) -> bool:
        """Whether a new pin would have other made-up inputs, or would ask for some."""
        if not pinned.made_up:
            return False
        try:
            hashes = self.read(name).samples.hashes
        except InputError:
            return True
        return any(hashes[port] != pinned.hashes[port] for port in pinned.made_up)

    def _variant(self, spec: Model, original: PreparedModel, original_spec: Model) -> PreparedModel:
        file, check = self._file_like(original.main, spec, original_spec), None
        if original.accuracy_check:
            plain = replace(original.accuracy_check, precision=file.graph.precision, rules=())
            check = as_stated(self.project, plain, spec)
        return PreparedModel((file,), check, original.notes, original.quality)

    def _operator_case(self, spec: Model) -> PreparedModel:
        from inferpace.plan.operator_cases import build_case  # It imports onnx, which takes long.

        case = get_case(str(spec.operator))
        files, baseline = build_case(case, self.new_folder())
        rule = ToleranceRule(precision=Precision.F32, max_abs=case.max_abs)
        check = as_stated(self.project, AccuracyCheck(baseline, Precision.F32, (rule,)), spec)
        return PreparedModel(files, check)

    def _file_like(self, original: ModelFile, source: ModelSource, spec: Model) -> ModelFile:
        """Another file, made ready for the samples of an original that has this spec."""
        names = {*original.graph.inputs, *original.graph.outputs}
        graph = load_graph(self.project, source, self.new_folder(), names)
        if original.samples.prompts:
            export = ExportFolder.of(self.project, source, graph)
            graph = generating_like(original.graph, graph, export)
        else:
            graph = renamed(graph, paired_names(graph, original.graph), self.new_folder())
            if spec.shape or spec.batch:
                graph = reshaped_for(graph, original.samples.shapes, self.new_folder())
        return self._file(graph, self.adapted(original.samples, graph), source)

    def _file(self, graph: Graph, samples: Samples, source: ModelSource) -> ModelFile:
        unhashed = unhashed_files(self.project, source, graph)
        export = ExportFolder.of(self.project, source, graph)
        beside = filter(None, map(export.file, FILES_OF_A_DECODER if graph.decoder else ()))
        return ModelFile(
            graph, sha256(*graph.files), samples, tuple(unhashed), beside=tuple(beside)
        )

    def _with_workload(self, model: PreparedModel, name: str, inputs: Samples) -> PreparedModel:
        try:
            WORKLOADS[name].stage(inputs, folder := self.new_folder())
        except NotApplicable as lack:
            return replace(model, notes=(*model.notes, f"{name} needs {lack}"))
        return replace(model, optional_workloads=model.optional_workloads | {name: folder})


def _with_file(model: PreparedModel, converted: ModelFile) -> PreparedModel:
    """The model with a file in another format, which is held to the model's own tolerance."""
    name, precision = converted.graph.as_exported.path.name, converted.graph.precision
    if any(file.format is converted.format for file in model.files):
        raise InputError(
            f"{name} is its second {converted.format.title} file. List it as a model of its own, "
            "with `variant_of`."
        )
    notes = model.notes
    if Precision.coarsest(precision, model.main.graph.precision) is not model.main.graph.precision:
        notes += (f"{name} holds {precision} numbers; to judge it as such, make it a variant",)
    return replace(model, files=(*model.files, converted), notes=notes)


def _batched(file: ModelFile, spec: Model, original_spec: Model) -> tuple[str, ...]:
    """The inputs with a batch of independent items. A dynamic first axis need not be one."""
    if file.samples.prompts:
        return ()
    independent = original_spec.independent if spec.independent is None else spec.independent
    is_stated = independent or original_spec.batch
    names = dimensions.batch_inputs(file.graph.inputs, by_name=not is_stated)
    sizes = {file.samples.shapes[name][0] for name in names}
    if independent and (len(sizes) != 1 or -1 in sizes):
        raise InputError(
            "To check `independent`, the inputs need a dynamic first axis of one size in all "
            "samples, or a first axis of 1 and `batch`."
        )
    has_batch = len(sizes) == 1 and min(sizes) > 1
    return tuple(names) if has_batch and independent is not False else ()
