"""`inferpace sweep` on other machines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import Distribution
from pathlib import Path

from inferpace.commands.recording import history_writer, run_record
from inferpace.commands.sweep import aims_of
from inferpace.errors import CellFailure, InputError
from inferpace.history.points import PointIndex
from inferpace.plan.commits import Commits, KeptSides
from inferpace.plan.grid import Grid
from inferpace.plan.labelled import require_quality
from inferpace.plan.options import Options
from inferpace.plan.resolving import resolve
from inferpace.plan.runtimes import installed_runtimes
from inferpace.plan.sides import Side, make_side, on_named_runtimes
from inferpace.plugins import plugins_for
from inferpace.progress import Progress
from inferpace.remote.bundling import bundle
from inferpace.remote.collecting import Collector, SweepContext
from inferpace.remote.jobs import BASE, RemoteJob, Tree
from inferpace.remote.linking import FleetLinker
from inferpace.remote.platforms import harness_requirements, harness_tree
from inferpace.remote.slurm import Slurm, require_features
from inferpace.remote.ssh import HARNESS, Ssh
from inferpace.results.history_writer import HistoryWriter
from inferpace.results.identity import Identity, require_machine_name
from inferpace.results.inconclusive import saving, unmeasured, unrecommended
from inferpace.results.run import RemoteResult
from inferpace.results.unfinished import UnfinishedSweep
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.environments import Interpreter
from inferpace.system.installed import is_installed
from inferpace.system.scratch import scratch_folder


@dataclass(frozen=True)
class Fleet:
    """The machines of a remote sweep, and how they are reached."""

    hosts: str | None = None
    slurm: str | None = None
    ssh_config: Path | None = None
    python: str | None = None
    timeout: float = 30
    tune: bool = False
    """Whether each machine sweeps, or only measures the suite's cells."""

    def targets(self) -> list[str]:
        """The names of the hosts or features. Raises InputError for a mistake in the options."""
        if self.hosts is not None and self.slurm is not None:
            raise InputError("Give either --hosts or --slurm.")
        if self.ssh_config and not self.ssh_config.is_file():
            raise InputError(f"There is no file {self.ssh_config}. Check --ssh-config.")
        names = [name.strip() for name in (self.hosts or self.slurm or "").split(",")]
        for name in names:
            require_machine_name(name)
        return list(dict.fromkeys(names))


def sweep_remote(options: Options, fleet: Fleet, grid: Grid, progress: Progress) -> RemoteResult:
    """Measure the same files against the same baselines on every machine of a fleet."""
    targets, options = fleet.targets(), _for_a_fleet(options, fleet, grid)
    aims = aims_of(options) if fleet.tune else []
    if fleet.slurm:
        require_features(targets)
    resolved = resolve(Project.find(options.suite), options)
    with scratch_folder() as scratch:
        side = on_named_runtimes(make_side(resolved, scratch, progress)).without_pytorch()
        # Not held any longer: this machine may be one of the hosts.
        with machine.exclusively(progress.announce):
            models, unanswered = _available(side)
            project = bundle(side, models)
        backends, plugins = _needs(side, list(project.suite["models"]))
        harness = harness_tree(plugins)
        carrier = _carrier(resolved.project.root, {"": side}, fleet, backends, plugins, harness)
        history = history_writer(side)
        linker = _linker(side, history.commit, fleet, scratch, progress) if history.commit else None
        arguments = _arguments(side, grid if fleet.tune else None)
        ours = [line.text for line in installed_runtimes(backends)]
        call = project.identity, arguments, targets, history.commit
        software = harness.key, carrier.runtimes, ours
        sweep = UnfinishedSweep(resolved.project.results, [call, software])
        context, earlier = _context(side, models, fleet, history, linker, sweep), sweep.records()
        collectors = [
            Collector(target, context, [r for r in earlier if r.run.target == target], progress)
            for target in targets
        ]
        # An attempt that was killed has left its results in the records alone.
        for run in {record.run.id: record.run for record in earlier}.values():
            kept = [record for record in earlier if record.run.id == run.id and record.commit]
            history.add(Identity(run.machine, run.hardware), kept)
        jobs = [RemoteJob(c.target, arguments, c.missing, c) for c in collectors if c.missing]
        try:
            if jobs:
                sweep.begin()
                carrier.carry_out(project, jobs)
            if linker:
                linker.link([arrival for one in collectors for arrival in one.unlinked])
        finally:
            with saving(unanswered):
                for collector in collectors:
                    collector.store_unlinked()
                history.write()
    failures = [f"{one.target}: {why}" for one in collectors for why in one.troubles]
    if not failures:
        sweep.end()
    records = sorted(sweep.records(), key=lambda record: targets.index(str(record.run.target)))
    cells = [record for record in records if not record.setting]
    unanswered += unmeasured(cells, options.devices, by_machine=True)
    for finished in (one for one in collectors if not one.missing):
        lacking = unrecommended(finished.cells, aims, grid.max_latency)
        unanswered += [f"{finished.target}: {why}" for why in lacking]
    return RemoteResult(
        records, len(earlier), failures, unanswered, history.commit, history.kept_out
    )


def _for_a_fleet(options: Options, fleet: Fleet, grid: Grid) -> Options:
    if options.machine:
        raise InputError("A fleet's machines are named by --hosts or --slurm. Leave out --machine.")
    if options.workloads:
        name = options.workloads[0]
        raise InputError(f"{name} is not measured on a fleet. Leave it out of --only.")
    if fleet.tune:
        return options
    if grid.batches or grid.max_latency or len(grid.threads) > 1:
        raise InputError("To try settings on each machine of a fleet, add --tune.")
    return replace(options, threads=next(iter(grid.threads), None), requests=grid.requests)


def _available(side: Side) -> tuple[list[str], list[str]]:
    """The models that can be sent, and why the others cannot."""
    models, reasons = [], []
    for name in side.resolved.models:
        try:
            require_quality(side.models.get(name), side.suite.timeout)
            models.append(name)
        except CellFailure as failure:
            reasons.append(f"{name} was sent nowhere: {failure.reason}")
    return models, reasons


def _needs(side: Side, names: list[str]) -> tuple[list[str], list[Distribution]]:
    """The backends that these models run on, and the plug-ins that they or their suite name."""
    models = [side.models.get(name) for name in names]
    peers = [parity.base for model in models for parity in model.parity]
    backends = list(dict.fromkeys([*side.resolved.backends, *peers]))
    formats = {file.format.name for model in models for file in model.files}
    return backends, plugins_for({*backends, *side.suite.backends_named()}, formats)


def _linker(
    side: Side, commit: str, fleet: Fleet, scratch: Path, progress: Progress
) -> FleetLinker:
    def send(base: Side, head: Side, jobs: Sequence[RemoteJob]) -> None:
        models = list(dict.fromkeys(model for job in jobs for model in job.models))
        base, head = (one.on(side.resolved.backends) for one in (base, head))
        project = bundle(head, models).against(bundle(base, models))
        backends, plugins = _needs(head, list(project.suite["models"]))
        root, both = side.resolved.project.root, {"": head, BASE: base}
        _carrier(root, both, fleet, backends, plugins, harness_tree(plugins)).carry_out(
            project, jobs
        )

    options = side.resolved.options
    commits = Commits.here(options.suite)
    points = PointIndex(commits.repository, side.resolved.project.results)
    sides = KeptSides(commits, options, scratch, progress)
    return FleetLinker(replace(side, commit=commit), sides, points, send)


def _carrier(
    root: Path,
    sides: dict[str, Side],
    fleet: Fleet,
    backends: list[str],
    plugins: list[Distribution],
    harness: Tree,
) -> Ssh | Slurm:
    """What takes jobs to the fleet. The `sides` go by their folders in the bundle."""
    needed = [(folder + b, side.runtimes, b) for folder, side in sides.items() for b in backends]
    try:
        if fleet.slurm:
            pythons = {name: runtimes.interpreter(backend) for name, runtimes, backend in needed}
            others = {name: one.path for name, one in pythons.items() if one != Interpreter()}
            return Slurm(root / ".asv" / "slurm", others, fleet.timeout)
        wanted = {name: runtimes.requirements(backend) for name, runtimes, backend in needed}
    except CellFailure as failure:
        raise InputError(f"{failure.reason}.") from None
    ours = installed_runtimes(backends)
    packages = {line.package for line in ours}
    environments = {HARNESS: [*harness_requirements(plugins), *ours]} | {
        name: lines
        for name, lines in wanted.items()
        if not all(line.package in packages and is_installed(line) for line in lines)
    }
    return Ssh(environments, harness, fleet.ssh_config, fleet.python, fleet.timeout)


def _arguments(side: Side, grid: Grid | None) -> list[str]:
    """The command for each machine. The rest of the call is in the bundle's suite."""
    options = side.resolved.options
    arguments = ["sweep", *grid.arguments()] if grid else ["run"]
    arguments += [f"--backend={name}" for name in side.resolved.backends]
    arguments += [f"--device={name}" for name in options.devices]
    lists = {"only": options.only, "requests": options.requests}
    arguments += [f"--{name}={','.join(map(str, items))}" for name, items in lists.items() if items]
    return [*arguments, "--quick"] if options.quick else arguments


def _context(
    side: Side,
    models: list[str],
    fleet: Fleet,
    history: HistoryWriter,
    linker: FleetLinker | None,
    sweep: UnfinishedSweep,
) -> SweepContext:
    is_loaded = bool(side.resolved.options.requests)
    return SweepContext(
        side,
        models,
        lambda cell: (
            cell.is_right if fleet.tune else cell.ran and is_loaded and cell.takes_requests
        ),
        side.resolved.project.results,
        history,
        linker,
        lambda identity, target: run_record(
            side, history, identity, command="sweep", sweep=sweep.id, target=target
        ),
    )
