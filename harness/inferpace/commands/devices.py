"""`inferpace devices`: what can run here, and with `--check` whether it can be trusted."""

import random
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from inferpace.backends.cuda import CUDA, TENSORRT, cuda_devices
from inferpace.backends.inventory import Adapter, numbered
from inferpace.backends.registry import PYTORCH, all_backends, runtime_of
from inferpace.cells import Cell, Device
from inferpace.errors import CellFailure, InputError, suggest
from inferpace.models.known_model import KnownModel, write_known_model
from inferpace.plan.cells import plan_cell
from inferpace.plan.options import Options
from inferpace.plan.resolving import resolve
from inferpace.plan.runtimes import Runtimes
from inferpace.plan.sides import make_side
from inferpace.progress import Progress
from inferpace.results.devices import BackendDevices, Check, DeviceChecks, DevicesResult, UnusedCard
from inferpace.runner.device_check import check_device
from inferpace.runner.plans import BlockedCell, PlannedCell
from inferpace.runner.process import Worker
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.hardware import Hardware
from inferpace.system.scratch import scratch_folder
from inferpace.worker.probe import Probe

_NVIDIA = "10de:"
_CHANNELS = 64
_OTHER_CHANNELS = range(24, _CHANNELS)
"""Kernels are cached by their shapes, whatever their weights."""


def devices(options: Options, progress: Progress, *, check: bool = False) -> DevicesResult:
    """List the backends' devices and what would disturb a measurement, and perhaps check them."""
    if options.devices and not check:
        raise InputError("--device chooses what to check. Add --check.")
    project, disturbances = Project.find(options.suite), machine.disturbances()
    runtimes = Runtimes.of(project, progress).replaced_by(options.runtimes)
    named = [one for one in all_backends() if runtime_of(one) in runtimes.named]
    backends = options.backends or named or all_backends()
    found = [find_devices(runtimes, backend, project.suite.timeout) for backend in backends]
    cards = [card for one in found if one.backend == "onnxruntime" for card in _unused_cards(one)]
    checked = _checked(project, options, found, progress) if check else None
    described, cores = machine.describe(), machine.usable_cores()
    return DevicesResult(described, cores, found, cards, disturbances, checked)


def find_devices(runtimes: Runtimes, backend: str, timeout: float) -> BackendDevices:
    """Ask a backend for its devices. None is opened, so a measurement may be running meanwhile."""
    try:
        with Worker(runtimes.interpreter(backend), backend, timeout) as worker:
            version, inventory = worker.call(Probe.version), worker.call(Probe.devices)
    except CellFailure as failure:
        return BackendDevices(backend, reason=failure.reason)
    adapters = {name: adapter for adapter in inventory.adapters for name in adapter.names()}
    return BackendDevices(
        backend,
        version,
        devices={name: _description(adapter) for name, adapter in adapters.items()},
        software=[name for name, adapter in adapters.items() if adapter.software],
        missing=inventory.missing,
    )


def _description(adapter: Adapter) -> str:
    if adapter.product:
        return adapter.product
    return machine.cpu_name() if adapter.device.is_cpu else "the runtime does not name it"


def _unused_cards(found: BackendDevices) -> Iterator[UnusedCard]:
    cards = cuda_devices()
    if not cards and any(one.startswith(_NVIDIA) for one in Hardware.here().accelerators):
        yield UnusedCard("An NVIDIA card", {}, "install its driver, or pass it into the container")
    for index, card in enumerate(cards):
        needs = {numbered(kind, index): card.requirements(kind) for kind in (CUDA, TENSORRT)}
        commands = {
            name: _command_for(name, lines)
            for name, lines in needs.items()
            if lines and name not in found.devices
        }
        if commands:
            yield UnusedCard(card.name, commands)
        elif not needs.keys() & found.devices.keys():
            yield UnusedCard(card.name, {}, "update its driver to one for CUDA 12 or newer")


def _command_for(device: str, requirements: list[str]) -> str:
    options = (word for line in requirements for word in ("--with", line))
    return shlex.join(["inferpace", "devices", "--check", "-d", device, *options])


def _places_to_check(found: list[BackendDevices], named: Sequence[str]) -> list[tuple[str, str]]:
    """Each backend and device. One that is named and not listed is tried too, to show why."""
    places = [] if named else [(one.backend, device) for one in found for device in one.devices]
    kinds = {one.backend: all_backends()[one.backend].devices for one in found}
    for device in named:
        kind = Device.parse(device).kind
        listing = [one.backend for one in found if device in one.devices]
        if not (backends := listing or [name for name in kinds if kind in kinds[name]]):
            known = dict.fromkeys(one for own in kinds.values() for one in own)
            raise InputError(
                f"There is no kind of device '{kind}' in {', '.join(kinds)}. {suggest(kind, known)}"
            )
        places += [(backend, device) for backend in backends]
    return places


def _checked(
    project: Project, options: Options, found: list[BackendDevices], progress: Progress
) -> list[DeviceChecks]:
    places = _places_to_check(found, options.devices)
    checked = []
    with machine.exclusively(progress.announce), scratch_folder() as scratch:
        known = write_known_model(scratch / "known", _CHANNELS, seed=0)
        side = make_side(
            resolve(project, replace(options, models=(str(known.onnx),))), scratch, progress
        )
        progress.expect(len(places))
        for number, (backend, device) in enumerate(places):
            progress.announce(f"Checking {backend} on {device}")
            plan = plan_cell(side, Cell(side.resolved.models[0], backend, device))
            checks = _checks(plan, known, scratch / f"unseen-{number}")
            checked.append(DeviceChecks(backend, device, checks))
            progress.advance()
    return checked


def _checks(plan: PlannedCell, known: KnownModel, folder: Path) -> list[Check]:
    if isinstance(plan, BlockedCell):
        return [Check("started", False, plan.failure.reason)]
    sizes = random.sample(_OTHER_CHANNELS, 2)
    unseen = [write_known_model(folder / str(size), size, seed=None) for size in sizes]
    if plan.cell.backend == PYTORCH:
        config = replace(plan.config, model=str(known.pytorch))
        plan = replace(plan, config=config, unreadable=None)
        return list(check_device(plan, [one.pytorch for one in unseen]))
    if plan.unreadable:
        return [Check("started", None, f"the known model is ONNX, and {plan.unreadable}")]
    return list(check_device(plan, [one.onnx for one in unseen]))
