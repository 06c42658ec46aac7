"""One commit, prepared once for the many benchmark processes that asv starts for it."""

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from inferpace.cells import Cell
from inferpace.errors import CellFailure, InputError, Status
from inferpace.plan.cells import plan_model
from inferpace.plan.options import Options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import make_side
from inferpace.progress import Progress
from inferpace.runner.plans import BlockedCell, CellPlan, PlannedCell
from inferpace.suite.project import Project, require_models
from inferpace.system.serialising import dumps, loads

STAGE_VARIABLE = "INFERPACE_STAGE"
_FILE = "stage.json"


@dataclass(frozen=True)
class Axes:
    """asv's parameters. They travel by index, so they must be the same for every commit."""

    models: list[str]
    backends: list[str]
    devices: list[str]
    workloads: dict[str, list[str]] = field(default_factory=dict)
    """For each model, the optional workloads that it asks for."""

    @classmethod
    def of(cls, project: Project) -> Self:
        """The axes of a project's suite."""
        suite = project.suite
        require_models([], project)
        workloads = {name: model.workloads for name, model in suite.models.items()}
        return cls(list(suite.models), suite.backends, suite.devices, workloads)


@dataclass
class Stage:
    """The plans of all of one commit's cells, and the folder that holds their files."""

    folder: Path
    axes: Axes
    plans: list[CellPlan] = field(default_factory=list)
    failures: list[tuple[Cell, Status, str]] = field(default_factory=list)
    mistakes: dict[str, str] = field(default_factory=dict)
    """By model."""

    @classmethod
    def prepare(cls, project: Project, axes: Axes, folder: Path, progress: Progress) -> Self:
        """Look each of the axes' models up by name in the commit's own suite, and plan it."""
        models = [model for model in axes.models if model in project.suite.models]
        options = Options(backends=tuple(axes.backends), devices=tuple(axes.devices))
        side = make_side(resolve(project, options, models), folder, progress, needs_pins=True)
        stage = cls(folder, axes)
        for model in models:
            try:
                planned = plan_model(side, model)
            except InputError as error:
                stage.mistakes[model] = str(error)
                continue
            for one in planned:
                if isinstance(one, CellPlan):
                    stage.plans.append(one)
                else:
                    stage.failures.append((one.cell, one.failure.status, one.failure.reason))
        return stage

    @classmethod
    @cache
    def current(cls) -> Self | None:
        """The stage that the plug-in set for this process. None with `--python=same`."""
        folder = os.environ.get(STAGE_VARIABLE)
        return loads(Path(folder, _FILE).read_bytes(), cls) if folder else None

    def save(self) -> None:
        """Write it where `current` finds it."""
        (self.folder / _FILE).write_text(dumps(self), encoding="utf-8")

    def plan(self, cell: Cell) -> PlannedCell | None:
        """The plan of a cell, or None if the commit has no such model."""
        if cell.model in self.mistakes:
            raise InputError(self.mistakes[cell.model])
        for failed, status, reason in self.failures:
            if failed == cell:
                return BlockedCell(cell, CellFailure(status, reason))
        return next((plan for plan in self.plans if plan.cell == cell), None)
