"""Turning a side into a bundle, so that every machine runs the same bytes against the same pin."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import TASK
from inferpace.drift.pins import Pin
from inferpace.models.functions import Script
from inferpace.models.sources import fetch
from inferpace.plan.labelled import is_scored_before_sending
from inferpace.plan.models import ModelFile, PreparedModel
from inferpace.plan.sides import Side
from inferpace.remote.jobs import Bundle, Tree, files_under
from inferpace.suite.project import Project

_KEPT_OF_A_SUITE = {"threads", "requests", "timeout", "options", "threshold", "budget"}
_KEPT_OF_A_MODEL = {"variant_of", "operator", "precision", "tolerance", "parity"}
_KEPT_OF_A_MODEL |= {"independent", "options", "threshold", "budget"}
_UNBOUNDED = 1e9


def bundle(side: Side, models: Sequence[str]) -> Bundle:
    """These models of a side, with their originals, as a project that needs nothing else."""
    suite = side.suite
    names = list(dict.fromkeys([*map(suite.original_of, models), *models]))
    mounts: dict[str, Tree] = {}
    tables = {name: _model_table(side, name, n, mounts) for n, name in enumerate(names)}
    peers = [parity.head for name in names for parity in suite.models[name].parity]
    top = {
        "backends": list(dict.fromkeys([*side.resolved.backends, *peers])),
        "devices": side.resolved.devices,
        "known": [_as_written(issue) for issue in suite.known if any(map(issue.concerns, names))],
        "models": tables,
    }
    return Bundle(_as_written(suite, _KEPT_OF_A_SUITE) | top, mounts)


def _model_table(side: Side, name: str, number: int, mounts: dict[str, Tree]) -> dict[str, Any]:
    """A model's table in the bundle's suite. The files that it names are added to `mounts`."""
    spec, model = side.suite.models[name], side.models.get(name)
    table = _as_written(spec, _KEPT_OF_A_MODEL)
    if spec.operator:
        return table
    paths = []
    for file in (one for one in model.files if not one.source_name):
        place = f"models/{number}-{file.format.name}"
        mounts[place] = _model_files(file)
        paths.append(f"{place}/model{file.format.suffix}")
    table["path"], *table["converted"] = paths
    check = model.accuracy_check
    if check and check.task and not check.task.score:
        table["task"] = _as_written(check.task)
        if check.script:
            place = f"decoders/{number}"
            mounts[place], table["task"]["decoder"] = _decoder(check.script, place)
    if check and is_scored_before_sending(model):
        table["tolerance"] = [*_settled_by_labels(check), *table.get("tolerance", [])]
    if not spec.variant_of:
        table |= _input_keys(side, name, f"samples/{number}", mounts)
        mounts |= _pin(model, name, Project(side.models.new_folder(), side.suite))
    return table


def _input_keys(side: Side, name: str, place: str, mounts: dict[str, Tree]) -> dict[str, Any]:
    """The keys that give an original its prompts or samples, whose files are mounted at `place`."""
    spec, model = side.suite.models[name], side.models.get(name)
    if model.main.samples.prompts:
        keys = _as_written(spec, {"prompt_tokens", "new_tokens", "samples", "seed"})
        if spec.prompts:
            prompts = fetch(side.resolved.project, spec.prompts)
            mounts[place] = Tree.of({f"prompts{prompts.suffix}": prompts})
            keys["prompts"] = f"{place}/prompts{prompts.suffix}"
        return keys
    mounts[place] = _samples(model.main, side.models.new_folder())
    ports = enumerate(model.main.samples.shapes)
    keys = {"inputs": {port: {"file": f"{place}/{index}"} for index, port in ports}}
    if spec.batch and model.batched:
        keys["independent"] = True
    return keys


def _settled_by_labels(check: AccuracyCheck) -> Iterator[dict[str, Any]]:
    """Rules that lift the bounds which its accuracy, known to hold, has taken the place of."""
    yield {"output": TASK} | dict.fromkeys(["flips", "kl"], _UNBOUNDED)
    if output := replace(check, labels_decide=True).left_to_answers():
        yield {"output": output} | dict.fromkeys(["cosine", "length", "disagreement"], _UNBOUNDED)


def _as_written(table: BaseModel, keys: set[str] | None = None) -> dict[str, Any]:
    return table.model_dump(mode="json", include=keys, exclude_unset=True, exclude_none=True)


def _model_files(file: ModelFile) -> Tree:
    """A model's files, under a name of our own since a suite's paths have variables expanded."""
    main, *weights = file.graph.files
    if suffix := file.format.weights_suffix:
        files = {f"model{suffix}": path for path in weights}
    else:
        files = {path.relative_to(main.parent).as_posix(): path for path in weights}
    files |= {path.name: path for path in file.beside}
    return Tree.of(files | {f"model{file.format.suffix}": main})


def _samples(file: ModelFile, folder: Path) -> Tree:
    for number, sample in enumerate(file.samples):
        for index, port in enumerate(file.samples.shapes):
            (folder / str(index)).mkdir(parents=True, exist_ok=True)
            # As a stack of one, or the rows of a lone file could be taken for samples.
            has_rank = file.graph.inputs[port].shape is not None
            array = sample[port][np.newaxis] if has_rank else sample[port]
            np.save(folder / str(index) / f"{number:08}.npy", array)
    return Tree.of(files_under(folder))


def _pin(model: PreparedModel, name: str, project: Project) -> dict[str, Tree]:
    """The mount of a model's baseline as a pin, even if the baseline was made on the fly."""
    if not model.accuracy_check:
        return {}
    samples = replace(model.main.samples, reproducible=True)
    Pin(project, name).write(model.accuracy_check.baseline, samples, project.root)
    (folder,) = (project.root / "baselines").iterdir()
    return {f"baselines/{folder.name}": Tree.of(files_under(folder))}


def _decoder(script: Script, place: str) -> tuple[Tree, dict[str, Any]]:
    """A decoder's tree and table, with the modules beside it and the files that it is handed."""
    files = {path.name: path for path in script.path.parent.glob("*.py")}
    given = {key: f"files/{n}{path.suffix}" for n, (key, path) in enumerate(script.files.items())}
    table = {
        "function": f"{place}/{script.path.name}:{script.spec.name}",
        "args": script.spec.args,
        "files": {key: {"path": f"{place}/{name}"} for key, name in given.items()},
    }
    return Tree.of(files | {name: script.files[key] for key, name in given.items()}), table
