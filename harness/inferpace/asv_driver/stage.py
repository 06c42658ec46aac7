"""One commit, prepared once for the many benchmark processes that asv starts for it."""

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from inferpace.cells import Cell
from inferpace.errors import CellFailure, InputError, Status
from inferpace.plan.resolving import Options, select
from inferpace.plan.sides import Side
from inferpace.progress import Announce
from inferpace.runner.cell_run import CellPlan, CellRun
from inferpace.suite.project import Project, require_models

STAGE_VARIABLE = "INFERPACE_STAGE"
_FILE = "stage.json"


@dataclass(frozen=True)
class Axes:
    """asv's parameters. They travel by index, so they must be the same for every commit."""

    models: list[str]
    backends: list[str]
    devices: list[str]
    end_to_end: list[str] = field(default_factory=list)
    """Those of the models that ask for that metric."""

    @classmethod
    def of(cls, project: Project) -> Self:
        suite = project.suite
        require_models([], project)
        asking = [name for name, model in suite.models.items() if model.end_to_end]
        return cls(list(suite.models), suite.backends, suite.devices, asking)


@dataclass
class Stage:
    folder: Path
    axes: Axes
    entries: list[CellPlan] = field(default_factory=list)
    failures: list[tuple[Cell, Status, str]] = field(default_factory=list)
    mistakes: dict[str, str] = field(default_factory=dict)
    """By model."""

    @classmethod
    def prepare(cls, project: Project, axes: Axes, folder: Path, announce: Announce) -> Self:
        """Look each of the axes' models up by name in the commit's own suite."""
        models = [model for model in axes.models if model in project.suite.models]
        selection = select(project, Options(backends=axes.backends, devices=axes.devices), models)
        stage, side = cls(folder, axes), Side.of("", selection, folder, announce, judged=False)
        for model in models:
            try:
                trials = side.trials(model)
            except InputError as error:
                stage.mistakes[model] = str(error)
                continue
            stage.entries += [trial.entry for trial in trials if trial.entry]
            stage.failures += [
                (t.cell, t.failure.status, t.failure.reason) for t in trials if t.failure
            ]
        return stage

    @classmethod
    @cache
    def current(cls) -> Self | None:
        """The stage that the plug-in set for this process. None with `--python=same`."""
        folder = os.environ.get(STAGE_VARIABLE)
        return TypeAdapter(cls).validate_json(Path(folder, _FILE).read_bytes()) if folder else None

    def save(self) -> None:
        (self.folder / _FILE).write_bytes(TypeAdapter(Stage).dump_json(self))

    def trial(self, cell: Cell) -> CellRun | None:
        """None if the commit has no such model."""
        if cell.model in self.mistakes:
            raise InputError(self.mistakes[cell.model])
        for failed, status, reason in self.failures:
            if failed == cell:
                return CellRun(cell, failure=CellFailure(status, reason))
        return next((CellRun(cell, entry) for entry in self.entries if entry.cell == cell), None)
