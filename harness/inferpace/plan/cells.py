"""Making the plan of a cell from its side."""

import shlex
from dataclasses import replace

from inferpace.backends.registry import DEFAULT_BACKENDS, PYTORCH, all_backends, runtime_of
from inferpace.cells import Cell
from inferpace.errors import CellFailure, UnverifiedFile, about
from inferpace.plan.decoders import generation_of
from inferpace.plan.fingerprints import fingerprint
from inferpace.plan.models import ModelFile, PreparedModel
from inferpace.plan.reference_runs import backend_config
from inferpace.plan.runtimes import Runtimes
from inferpace.plan.sides import Side
from inferpace.results.cell import FileInfo
from inferpace.runner.plans import BlockedCell, CellPlan, Peer, PlannedCell
from inferpace.suite.checks import Parity
from inferpace.system import cores


def plan_model(side: Side, name: str) -> list[PlannedCell]:
    """The plans of all of a model's cells."""
    return [plan_cell(side, cell) for cell in side.resolved.cells(name)]


def plan_cell(side: Side, cell: Cell, model: PreparedModel | None = None) -> PlannedCell:
    """The plan of a cell, by default with the side's own model. Installs its runtime if need be."""
    try:
        model = model or side.models.get(cell.model)
        _require_own_files(side, model)
        python = side.runtimes.interpreter(cell.backend)
    except CellFailure as failure:
        return BlockedCell(cell, failure)
    suite, spec = side.suite, side.suite.models[cell.model]
    file = model.planned_file(cell.backend)
    threads, options = cores.thread_count(side.threads), side.runtime_options(cell)
    config = backend_config(
        file.graph, file.samples, cell.device, threads, side.requests(cell), options
    )
    with about(cell.model):
        check, own_baseline, notes = side.models.checks(model.accuracy_check, file)
    made_up = file.samples.made_up or (check.baseline.manifest.made_up if check else ())
    return CellPlan(
        cell=cell,
        python=python,
        config=config,
        inputs=file.samples.path,
        timeout=suite.timeout,
        model_sha256=file.sha256,
        file=FileInfo(
            file.name, _size(model.main if file.source_name else file), file.graph.precision
        ),
        accuracy_check=check,
        threads=side.threads,
        quality=model.quality,
        timed=replace(file.samples, made_up=made_up).timed,
        fingerprint=fingerprint(side, cell),
        notes=model.notes + notes,
        known=model.known,
        batched=model.batched,
        peers=tuple(_peer(side, cell, model, p) for p in model.parity if p.head == cell.backend),
        optional_workloads=model.optional_workloads,
        records_kernels=spec.operator is not None,
        unreadable=_unreadable(cell.backend, model),
        own_baseline=own_baseline,
        made_up=made_up,
        generation=generation_of(file.samples),
        can_saturate=file.graph.can_saturate,
        explain_command=_explain_command(side, cell),
    )


def plan_on_any_runtime(side: Side, cell: Cell, model: PreparedModel | None = None) -> PlannedCell:
    """The plan of a cell, on the project's runtime if the side's interpreter lacks it."""
    runtimes = side.runtimes
    if runtimes.lines is None and runtime_of(cell.backend) not in runtimes.named:
        side = replace(side, runtimes=Runtimes.of(side.resolved.project, runtimes.progress))
    return plan_cell(side, cell, model)


def _size(file: ModelFile) -> int:
    return sum(path.stat().st_size for path in file.graph.as_exported.files)


def _explain_command(side: Side, cell: Cell) -> str:
    resolved, original = side.resolved, side.suite.original_of(cell.model)
    # A file from the call is a variant only if its original is named before it.
    names = [original, cell.model] if cell.model in resolved.files else [cell.model]
    models = [resolved.files.get(name, name) for name in dict.fromkeys(names)]
    options = ["--backend", cell.backend, *([] if cell.device == "CPU" else ["-d", cell.device])]
    options += resolved.options.overrides
    options += [f"--rename={own}={other}" for own, other in resolved.options.renames.items()]
    options += [f"--with={word}" for word in side.words if word not in resolved.options.runtimes]
    if any(model.startswith("-") for model in models):
        return shlex.join(["inferpace", "explain", *options, "--", *models])
    return shlex.join(["inferpace", "explain", *models, *options])


def _require_own_files(side: Side, model: PreparedModel) -> None:
    checkout = side.resolved.project.checkout
    for path in model.unhashed:
        if checkout and not path.is_relative_to(checkout.folder):
            raise UnverifiedFile(
                f"{path} lies outside the repository, and neither the commit's pin nor its suite "
                "has that file's hash; keep each version at a path of its own, and pin it or give "
                "its `sha256`"
            )


def _unreadable(backend: str, model: PreparedModel) -> str | None:
    """The reason why a backend reads none of the model's files, or None if it reads one."""
    if model.file_for(backend):
        return None
    if backend == PYTORCH:
        return "PyTorch runs a model's source; name that with --pytorch or `pytorch`"
    why = f"{all_backends()[backend].title} does not read {model.main.format.title}"
    readers = [name for name in all_backends() if model.file_for(name)]
    if readers and set(readers).isdisjoint(DEFAULT_BACKENDS):
        return f"{why}; give --backend {readers[0]}"
    return why


def _peer(side: Side, cell: Cell, model: PreparedModel, parity: Parity) -> Peer:
    other = plan_on_any_runtime(side, replace(cell, backend=parity.base), replace(model, parity=()))
    if isinstance(other, BlockedCell):
        return Peer(parity, None, other.failure.reason)
    return Peer(parity, None if other.unreadable else other, other.unreadable)
