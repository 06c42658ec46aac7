"""Turning a side into a bundle, so that every machine runs the same bytes against the same pin."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from inferpace.drift.pins import Pin
from inferpace.models.functions import Script
from inferpace.plan.models import PreparedModel
from inferpace.plan.sides import Side
from inferpace.remote.jobs import Bundle, Tree, files_under
from inferpace.suite.project import Project

_KEPT_OF_A_SUITE = {"threads", "requests", "timeout", "options"}
_KEPT_OF_A_MODEL = {"variant_of", "operator", "precision", "tolerance", "task", "parity"}
_KEPT_OF_A_MODEL |= {"independent", "options"}


def freeze(side: Side, models: Sequence[str]) -> Bundle:
    selection = side.selection
    suite = selection.project.suite
    names = list(dict.fromkeys([*map(suite.original_of, models), *models]))
    tables: dict[str, Any] = {}
    mounts: dict[str, Tree] = {}
    for number, name in enumerate(names):
        spec, subject, place = suite.models[name], side.subjects.get(name), f"models/{number}"
        tables[name] = table = _as_written(spec, _KEPT_OF_A_MODEL)
        if spec.operator:
            continue
        mounts[place], file = _model_files(subject)
        table["path"] = f"{place}/{file}"
        if spec.task and subject.accuracy_check and (script := subject.accuracy_check.decoder):
            mounts[f"decoders/{number}"], decoder = _decoder(script, f"decoders/{number}")
            table["task"]["decoder"] = decoder
        if not spec.variant_of:
            folder = side.subjects.new_folder()
            mounts[f"samples/{number}"] = _samples(subject, folder / "samples")
            mounts |= _pin(subject, name, Project(folder, suite))
            table["inputs"] = {
                port: {"file": f"samples/{number}/{index}"}
                for index, port in enumerate(subject.samples.shapes)
            }
            if spec.batch and subject.batched:
                table["independent"] = True
    peers = [parity.head for name in names for parity in suite.models[name].parity]
    top = {
        "backends": list(dict.fromkeys([*selection.backends, *peers])),
        "devices": selection.devices,
        "known": [_as_written(issue) for issue in suite.known if any(map(issue.concerns, names))],
        "models": tables,
    }
    return Bundle(_as_written(suite, _KEPT_OF_A_SUITE) | top, mounts)


def _as_written(table: BaseModel, keys: set[str] | None = None) -> dict[str, Any]:
    return table.model_dump(mode="json", include=keys, exclude_unset=True, exclude_none=True)


def _model_files(subject: PreparedModel) -> tuple[Tree, str]:
    """Under a name of our own, since a suite's paths have their variables expanded."""
    main, *weights = subject.graph.files
    if subject.graph.is_ir:
        return Tree.of(
            {f"model{path.suffix.lower()}": path for path in (main, *weights)}
        ), "model.xml"
    files = {path.relative_to(main.parent).as_posix(): path for path in weights}
    return Tree.of(files | {"model.onnx": main}), "model.onnx"


def _samples(subject: PreparedModel, folder: Path) -> Tree:
    for number, sample in enumerate(subject.samples):
        for index, port in enumerate(subject.samples.shapes):
            (folder / str(index)).mkdir(parents=True, exist_ok=True)
            np.save(folder / str(index) / f"{number:08}.npy", sample[port])
    return Tree.of(files_under(folder))


def _pin(subject: PreparedModel, name: str, project: Project) -> dict[str, Tree]:
    """A baseline that was made on the fly becomes a pin too."""
    if not subject.accuracy_check:
        return {}
    samples = replace(subject.samples, reproducible=True)
    Pin(project, name).write(subject.accuracy_check.baseline, samples, project.root)
    (folder,) = (project.root / "baselines").iterdir()
    return {f"baselines/{folder.name}": Tree.of(files_under(folder))}


def _decoder(script: Script, place: str) -> tuple[Tree, dict[str, Any]]:
    """With the modules beside it, and the files that the suite hands it."""
    files = {path.name: path for path in script.path.parent.glob("*.py")}
    given = {key: f"files/{n}{path.suffix}" for n, (key, path) in enumerate(script.files.items())}
    table = {
        "function": f"{place}/{script.path.name}:{script.spec.function.rpartition(':')[2]}",
        "args": script.spec.args,
        "files": {key: {"path": f"{place}/{name}"} for key, name in given.items()},
    }
    return Tree.of(files | {name: script.files[key] for key, name in given.items()}), table
