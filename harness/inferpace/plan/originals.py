"""Reading an original: its file, its samples and its labelled items."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from inferpace.drift.baseline import Baseline
from inferpace.drift.pins import Pin
from inferpace.errors import InputError
from inferpace.inputs.dataset import Dataset
from inferpace.inputs.export_folder import PREPROCESSOR, ExportFolder
from inferpace.inputs.given import Recipe
from inferpace.inputs.prompts import make_prompts
from inferpace.inputs.samples import Samples, make_as_first_pinned, make_samples
from inferpace.models import dimensions
from inferpace.models.graph import Graph
from inferpace.models.loading import load_graph, reshaped_for
from inferpace.models.sources import fetch
from inferpace.plan.decoders import as_measured, which_call
from inferpace.suite.checks import Task
from inferpace.suite.project import Project
from inferpace.suite.schema import Model
from inferpace.system.files import read_text


@dataclass(frozen=True)
class Original:
    """A model that is no variant, with all that it is fed."""

    spec: Model
    graph: Graph
    samples: Samples
    """With labels, a selection of the items."""
    dataset: Dataset | None
    export: ExportFolder
    classes: dict[int, str]
    """The names of its classes, if they are known."""

    @property
    def implied_task(self) -> Task | None:
        """The task that its labels are for, unless the suite states another."""
        if not self.dataset:
            return None
        return Task(kind="detection" if self.dataset.listing.categories else "classification")


def read_original(project: Project, name: str, folder: Path, pinned: Baseline | None) -> Original:
    """An original as the suite gives it, on the samples of its pin if it has one."""
    spec = project.suite.models[name]
    (loaded := folder / "loaded").mkdir()
    graph = load_graph(project, spec, loaded)
    export = ExportFolder.of(project, spec, graph)
    graph, obstacle = as_measured(graph, spec, export)
    if graph.decoder:
        samples = make_prompts(spec, graph.decoder, export, folder / "inputs.npz")
        if pinned:
            samples = Pin(project, name).pinned_texts(pinned, samples, folder / "texts.npz")
        return Original(spec, graph, samples, None, export, {})
    try:
        original = _for_one_call(project, name, graph, export, folder, pinned)
    except InputError as error:
        if obstacle:
            raise InputError(f"{error}\nOne call is to be measured, since {obstacle}.") from None
        raise
    if obstacle:
        note = f"{obstacle}, so one call is measured: {which_call(original.samples)}"
        samples = replace(original.samples, notes=(note, *original.samples.notes))
        return replace(original, samples=samples)
    return original


def _for_one_call(
    project: Project,
    name: str,
    graph: Graph,
    export: ExportFolder,
    folder: Path,
    pinned: Baseline | None,
) -> Original:
    spec = project.suite.models[name]
    shapes = dimensions.required_shapes(graph.inputs, spec.shape, spec.batch)
    graph = reshaped_for(graph, shapes, folder)
    recipe = Recipe(project, spec, graph.inputs, export, pads_texts=spec.pytorch is not None)
    dataset = Dataset.of(recipe) if spec.labels else None
    if dataset:
        recipe = dataset.recipe if spec.expected else dataset.selection()
    if pinned:
        samples = _pinned_samples(Pin(project, name), pinned, recipe, folder / "inputs.npz")
    else:
        samples = make_samples(recipe, folder / "inputs.npz")
    return Original(spec, graph, samples, dataset, export, _class_names(project, spec, export))


def _pinned_samples(pin: Pin, pinned: Baseline, recipe: Recipe, path: Path) -> Samples:
    """The samples of a pin, which may be older than the following of a model's preprocessor."""

    def made_by(recipe: Recipe) -> Samples:
        if pinned.noise:
            return pin.pinned_samples(pinned, make_samples(recipe, path))
        hashes = pinned.manifest.inputs_sha256
        return pin.pinned_samples(pinned, make_as_first_pinned(recipe, path, hashes))

    try:
        return made_by(recipe)
    except InputError:
        if recipe.export.file(PREPROCESSOR) and not recipe.spec.labels:
            with suppress(InputError):
                samples = made_by(replace(recipe, export=ExportFolder(recipe.project)))
                why = f"the pin's images do not follow {PREPROCESSOR}; renew it with {pin.command}"
                return replace(samples, notes=(*samples.notes, why))
        raise


def _class_names(project: Project, spec: Model, export: ExportFolder) -> dict[int, str]:
    if isinstance(spec.classes, list):
        return dict(enumerate(spec.classes))
    if spec.classes:
        lines = read_text(fetch(project, spec.classes)).strip().split("\n")
        return dict(enumerate(line.strip() for line in lines))
    names = export.class_names()
    # Transformers writes these for any model, whether it classifies or not.
    return {} if all(name == f"LABEL_{number}" for number, name in names.items()) else names
