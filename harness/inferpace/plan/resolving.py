"""Laying a call's options over the suite."""

import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Self

from inferpace.backends.registry import PYTORCH
from inferpace.cells import Cell
from inferpace.errors import InputError, suggest
from inferpace.inputs.listing import names_its_items
from inferpace.models.formats import all_formats, model_in
from inferpace.operators import PREFIX
from inferpace.plan.options import Options
from inferpace.suite.expansion import forms_of, operator_tables
from inferpace.suite.inputs import Input
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.suite.schema import Model, Suite
from inferpace.suite.sources import Source
from inferpace.system.files import expanded

_KEYS_OF_A_BASELINE = {"labels", "expected", "pytorch"}
"""With any of these from the call, a model's pin does not hold."""


@dataclass(frozen=True)
class ResolvedSuite:
    """A suite with a call's options applied, and the cells of it that the call asks for."""

    project: Project
    """Its suite has the call's files and overrides written into it."""
    options: Options
    models: list[str]
    backends: list[str]
    devices: list[str]
    off_suite: frozenset[str]
    """The originals whose file, inputs or baseline come from the call."""
    departures: list[str]
    """How the call differs from the suite, other than by leaving things out."""
    files: dict[str, str]
    """For the models that are not the suite's, what to type to get them."""

    def cells(self, model: str) -> list[Cell]:
        """The model's cells."""
        return [Cell(model, *pair) for pair in product(self.backends_of(model), self.devices)]

    def backends_of(self, model: str) -> list[str]:
        """The backends that a model runs on. PyTorch is for those that name their source."""
        suite = self.project.suite
        has_source = model not in suite.models or suite.has_source(model)
        return self.backends if has_source else self.export_backends

    @property
    def export_backends(self) -> list[str]:
        """The backends that run exports or, if there is none, PyTorch."""
        return [backend for backend in self.backends if backend != PYTORCH] or self.backends

    def with_model(self, name: str, model: Model) -> Self:
        """The resolved suite with another definition of one model."""
        suite = self.project.suite
        changed = suite.model_copy(update={"models": suite.models | {name: model}})
        return replace(self, project=replace(self.project, suite=changed))


def resolve(project: Project, options: Options, names: list[str] | None = None) -> ResolvedSuite:
    """Apply the options to a project's suite. `names`, from the suite, replace their models."""
    suite, models = project.suite, dict(project.suite.models)
    if names is None:
        names = _names_meant(options.models, suite, models)
        has_labels = any(models[name].labels for name in _originals(models, names))
        if options.max_drop and not (has_labels or "labels" in options.quality):
            raise InputError("--max-drop is about accuracy on labelled items. Give --labels.")
    originals = _originals(models, names)
    if has_inputs := options.shape or options.inputs or options.constants:
        models |= {name: _with_other_inputs(name, models[name], options) for name in originals}
    models |= {name: _with_other_checks(models[name], options) for name in {*names, *originals}}
    if options.generation:
        models, names = _with_other_prompts(models, names, options)
    off_suite = foreign = models.keys() - suite.models.keys()
    if has_inputs or options.generation or options.quality.keys() & _KEYS_OF_A_BASELINE:
        off_suite = foreign | _originals(models, names)
    backends = [*suite.backends, PYTORCH] if "pytorch" in options.quality else suite.backends
    models |= {name: models[name].with_workloads(options.workloads) for name in names}
    changes = {
        "models": models,
        "threads": options.threads or suite.threads,
        "timeout": options.timeout or suite.timeout,
    }
    departures = ["a model from outside the suite was named"] if foreign else []
    paths = {name: models[name].path for name in names if name in foreign}
    return ResolvedSuite(
        project=replace(project, suite=suite.model_copy(update=changes)),
        options=options,
        models=names,
        backends=list(dict.fromkeys(options.backends or backends)),
        devices=list(options.devices or suite.devices),
        off_suite=frozenset(off_suite),
        departures=departures + _overriding_options(project, options),
        files={name: os.path.relpath(path) if path else name for name, path in paths.items()},
    )


def _originals(models: dict[str, Model], names: list[str]) -> set[str]:
    return {models[name].variant_of or name for name in names}


def _overriding_options(project: Project, options: Options) -> list[str]:
    suite = project.suite
    overrides = {
        "--suite": project.suite_file and project.suite_file.name != SUITE_FILE,
        "--shape": options.shape,
        "--inputs": options.inputs or options.constants,
        **{f"--{option}": True for option in (*options.generation, *options.quality)},
        "--max-drop": options.max_drop,
        "--threads": options.threads not in (None, suite.threads),
        "--device": set(options.devices) - set(suite.devices),
        "--backend": set(options.backends) - set(suite.backends),
        "a shorter --timeout": (options.timeout or suite.timeout) < suite.timeout,
        "--with": options.runtimes,
        "--quick": options.quick,
    }
    return [f"{option} was given" for option, is_given in overrides.items() if is_given]


def _names_meant(words: tuple[str, ...], suite: Suite, models: dict[str, Model]) -> list[str]:
    """The models that these words mean. Operator cases and files are added to `models`."""
    stems = Counter(Path(word).stem for word in set(words))
    names: list[str] = []
    for word in words:
        if word.startswith(PREFIX):
            cases = operator_tables([word.removeprefix(PREFIX)])
            models.update({name: Model(**cases[name]) for name in cases if name not in models})
            names += cases
        elif suite.named(word) and not Path(word).is_file():
            names += suite.named(word)
        else:
            names.append(_add_file(word, models, stems))
    if not (names or models):
        raise InputError(
            f"Nothing to measure: name a model file, or list models in {SUITE_FILE} "
            "under [models.NAME]."
        )
    return list(dict.fromkeys(names or models))


def _add_file(word: str, models: dict[str, Model], stems: Counter[str]) -> str:
    """Add a file under the shortest name that no other model has, and return that name."""
    path = Path(word) if Path(word).is_file() else expanded(word)
    if not (path.is_file() or (path.is_dir() and model_in(path))):
        suffixes = [one.suffix for one in all_formats().values()]
        if path.suffix.lower() in suffixes or not models:
            kinds = " or ".join(suffixes)
            raise InputError(f"There is no file {word}. Check the path to the {kinds} file.")
        raise InputError(f"'{word}' is no file and no model of the suite. {suggest(word, models)}")
    choices = [word, str(path.absolute())]
    if stems[path.stem] == 1:
        choices.insert(0, path.absolute().name if path.is_dir() else path.stem)
    model = Model(path=str(path.absolute()))
    name = next(n for n in choices if models.get(n, model) == model and not n.startswith("."))
    models[name] = model
    return name


def _with_other_inputs(name: str, model: Model, options: Options) -> Model:
    """The model with the call's inputs in place of its own. Its other keys stay."""
    if model.operator:
        raise InputError(f"{name} has its own inputs. Leave out --shape and --inputs.")
    if options.shape and model.shape and "@" in name:
        raise InputError(f"{name} is named after its shape. List the new one in the suite.")
    constants = {name: Input(value=value) for name, value in options.constants.items()}
    model = model.model_copy(update={"inputs": model.inputs | constants, "expected": []})
    if not (options.shape or options.inputs):
        return model
    model = model.model_copy(update=dict.fromkeys(model.keys_of_generation))
    has_images = model.preprocess or any(one.preprocess for one in model.inputs.values())
    if (has_images or model.labels) and not options.inputs:
        return model.model_copy(update={"shape": options.shape})  # Images and texts fit any shape.
    without_files = {n: one.model_copy(update={"file": None}) for n, one in model.inputs.items()}
    return model.model_copy(
        update={
            "shape": options.shape or model.shape,
            "data": [Source(path=str(options.inputs.absolute()))] if options.inputs else [],
            "generate": None,
            "labels": None,
            "inputs": without_files,
        }
    )


def _with_other_prompts(
    models: dict[str, Model], names: list[str], options: Options
) -> tuple[dict[str, Model], list[str]]:
    """The models with the call's prompts and lengths, and the names: one for each of a list."""
    lists = {key: list(counts) for key, counts in options.lengths.items() if len(counts) > 1}
    keys: dict[str, object] = {key: counts[0] for key, counts in options.lengths.items()}
    if options.prompts:
        keys["prompts"] = Source(path=str(options.prompts.absolute()))
    forms, changed = forms_of(lists), dict(models)
    for name, suffix in product(names, forms):
        original = models[name].variant_of or name
        if models[original].operator or models[original].keys_of_a_call:
            raise InputError(
                f"The suite has {original} measured by one call. Leave out "
                f"--{min(options.generation)}, or name its file."
            )
        if any(re.search(rf"@{key[0]}\d+\b", original) for key in options.lengths):
            raise InputError(
                f"{original} is named after its length. List the new one in the suite."
            )
        changed[original + suffix] = models[original].model_copy(update=keys | forms[suffix])
        if name != original:
            changed[name + suffix] = models[name].model_copy(
                update={"variant_of": original + suffix}
            )
    return changed, [name + suffix for name, suffix in product(names, forms)]


def _with_other_checks(model: Model, options: Options) -> Model:
    """The model, held to what the call names in place of what the suite does."""
    keys: dict[str, object] = {"max_drop": options.max_drop} if options.max_drop else {}
    for key, typed in options.quality.items():
        if key == "task":
            is_stated = model.task and model.task.kind == typed.lower()
            keys |= {} if is_stated else {key: typed}
        else:
            keys[key] = str(Path(typed).absolute())
    if model.operator and keys.keys() - {"max_drop"}:
        raise InputError(f"An operator case has its own formula. Leave out --{min(keys)}.")
    replaced, labels = set(keys), options.quality.get("labels")
    if replaced & {"expected", "pytorch"}:
        replaced |= {"expected", "pytorch"}
    if labels and not options.inputs and names_its_items(Path(labels)):
        replaced |= {"data", "generate", "expected"}
    # A table of its own has the typed keys checked, and the defaults of those that they replace.
    typed_alone = Model.model_validate({"path": "any", **keys})
    return model.model_copy(update={key: getattr(typed_alone, key) for key in replaced})
