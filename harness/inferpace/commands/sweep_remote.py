"""`inferpace sweep` on other machines."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inferpace.commands.sweep import Grid, aims_of
from inferpace.errors import CellFailure, ExitCode, InputError
from inferpace.metrics import END_TO_END
from inferpace.plan.resolving import Options, select
from inferpace.plan.runtimes import installed_runtimes
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.remote.bundling import freeze
from inferpace.remote.collecting import SweepContext, collectors_for
from inferpace.remote.jobs import Bundle, RemoteJob
from inferpace.remote.platforms import harness_requirements, harness_tree
from inferpace.remote.slurm import Slurm, require_features
from inferpace.remote.ssh import HARNESS, Ssh
from inferpace.results.cell import FORMAT
from inferpace.results.history_writer import HistoryWriter
from inferpace.results.identity import require_machine_name
from inferpace.results.inconclusive import unanswered, unrecommended
from inferpace.results.stored import Line
from inferpace.results.unfinished import UnfinishedSweep
from inferpace.runner.process import Interpreter
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.environments import is_installed
from inferpace.system.scratch import scratch_folder

_OF_RECORDS = ("format", "run", "processes", "together")


@dataclass(frozen=True)
class Fleet:
    """The command line's options, as typed."""

    hosts: str | None = None
    slurm: str | None = None
    ssh_config: Path | None = None
    python: str | None = None
    patience: float = 30
    tune: bool = False
    """Whether each machine sweeps, or only measures the suite's cells."""

    @property
    def targets(self) -> list[str]:
        if self.hosts is not None and self.slurm is not None:
            raise InputError("Give either --hosts or --slurm.")
        if self.ssh_config and not self.ssh_config.is_file():
            raise InputError(f"There is no file {self.ssh_config}. Check --ssh-config.")
        names = [name.strip() for name in (self.hosts or self.slurm or "").split(",")]
        for name in names:
            require_machine_name(name)
        return list(dict.fromkeys(names))


@dataclass(frozen=True)
class Swept:
    lines: list[Line]
    """By machine, in the order in which they were named."""
    cells: list[dict[str, Any]]
    """The same with all their keys."""
    resumed: int
    """How many of them an earlier attempt measured."""
    failures: list[str]
    unanswered: list[str]
    commit: str | None
    kept_out: str | None

    @property
    def exit_code(self) -> ExitCode:
        unbatched = (line for line in self.lines if not line.setting or line.setting.batch == 1)
        faults = any(line.status.is_fault for line in unbatched)
        return ExitCode.of(faults, bool(self.failures or self.unanswered))

    def to_json(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "commit": self.commit,
            "cells": [cell for cell in self.cells if not cell.get("setting")],
            "settings": [cell for cell in self.cells if cell.get("setting")],
            "failures": self.failures,
            "unanswered": self.unanswered,
        }


def sweep_fleet(request: Options, fleet: Fleet, grid: Grid, progress: Progress) -> Swept:
    targets, request = fleet.targets, _for_a_fleet(request, fleet, grid)
    aims = [aim.group for aim in aims_of(request)] if fleet.tune else []
    if fleet.slurm:
        require_features(targets)
    selection = select(Project.find(request.suite), request)
    with scratch_folder() as scratch:
        side = Side.asked(request, selection, scratch, progress.announce).narrowed()
        # Not held any longer: this machine may be one of the hosts.
        with machine.exclusively(progress.announce):
            models, gaps = _available(side)
            bundle = freeze(side, models)
        carrier = _carrier(side, bundle, fleet, progress)
        admission = HistoryWriter(side, judged=request.judged)
        options = _options(request, side, grid if fleet.tune else None)
        software = harness_tree().key, carrier.runtimes, [one.text for one in installed_runtimes()]
        identity = bundle.identity, options, targets, admission.commit, software
        pending = UnfinishedSweep(selection.project.results, identity)
        terms = SweepContext(side.selection, models, request, fleet.tune, admission, pending.sweep)
        earlier = [line for line, _ in pending.lines()]
        collectors = collectors_for(targets, terms, earlier, progress)
        if orders := [RemoteJob(c.target, options, c.missing, c) for c in collectors if c.missing]:
            pending.begin()
            carrier.carry_out(bundle, orders)
    if not (failures := [f"{one.target}: {why}" for one in collectors for why in one.troubles]):
        pending.end()
    kept = sorted(pending.lines(), key=lambda both: targets.index(str(both[0].run.target)))
    lines, named = [line for line, _ in kept], selection.devices if request.devices else []
    gaps += unanswered((line for line in lines if not line.setting), named)
    for one in collectors:
        lacking = [] if one.missing else unrecommended(one.lines, aims, grid.max_latency)
        gaps += [f"{one.target}: {gap}" for gap in lacking]
    cells = [
        {k: v for k, v in json.loads(text).items() if k not in _OF_RECORDS} for _, text in kept
    ]
    return Swept(lines, cells, len(earlier), failures, gaps, admission.commit, admission.kept_out)


def _for_a_fleet(request: Options, fleet: Fleet, grid: Grid) -> Options:
    if request.machine:
        raise InputError("A fleet's machines are named by --hosts or --slurm. Leave out --machine.")
    if request.only and END_TO_END in request.wanted():
        raise InputError("end_to_end is not measured on a fleet. Leave it out of --only.")
    if fleet.tune:
        return request
    if grid.batches or grid.max_latency or len(grid.threads) > 1:
        raise InputError("To try settings on each machine of a fleet, add --tune.")
    return replace(request, threads=max(grid.threads, default=None))


def _available(side: Side) -> tuple[list[str], list[str]]:
    """The models that can be sent, and why the others cannot."""
    models, gaps = [], []
    for model in side.selection.models:
        try:
            side.subjects.get(model)
            models.append(model)
        except CellFailure as failure:
            gaps.append(f"{model} was sent nowhere: {failure.reason}")
    return models, gaps


def _carrier(side: Side, bundle: Bundle, fleet: Fleet, progress: Progress) -> Ssh | Slurm:
    suite, runtimes = side.suite, side.runtimes
    peers = [parity.base for name in bundle.suite["models"] for parity in suite.models[name].parity]
    needed = dict.fromkeys([*side.selection.backends, *peers])
    try:
        if fleet.slurm:
            pythons = {name: runtimes.interpreter(name, progress.announce) for name in needed}
            others = {name: one.path for name, one in pythons.items() if one != Interpreter()}
            return Slurm(side.selection.project.root / ".asv" / "slurm", others, fleet.patience)
        wanted = {name: runtimes.requirements(name) for name in needed}
    except CellFailure as failure:
        raise InputError(f"{failure.reason}.") from None
    ours = installed_runtimes()
    packages = {line.package for line in ours}
    environments = {HARNESS: [*harness_requirements(), *ours]} | {
        name: lines
        for name, lines in wanted.items()
        if not all(line.package in packages and is_installed(line) for line in lines)
    }
    return Ssh(environments, fleet.ssh_config, fleet.python, fleet.patience)


def _options(request: Options, side: Side, grid: Grid | None) -> list[str]:
    """The rest of the request is in the bundle's suite."""
    options = ["sweep", *grid.arguments()] if grid else ["run"]
    options += [f"--backend={name}" for name in side.selection.backends]
    options += [f"--device={name}" for name in side.selection.devices if request.devices]
    given = {"only": request.only, "requests": not grid and request.requests}
    options += [f"--{name}={value}" for name, value in given.items() if value]
    return options + ["--quick"] * request.quick
