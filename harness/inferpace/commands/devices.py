"""`inferpace devices`: what can run here."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import ClassVar

from inferpace.backends import BACKENDS
from inferpace.cells import Device
from inferpace.errors import CellFailure, ExitCode
from inferpace.plan.runtimes import Runtimes
from inferpace.progress import Announce, Progress
from inferpace.results.cell import FORMAT
from inferpace.runner.process import Worker
from inferpace.suite.project import Project
from inferpace.system import machine


@dataclass(frozen=True)
class BackendDevices:
    backend: str
    version: str | None = None
    devices: dict[str, str] = field(default_factory=dict)
    """Named as `-d` takes them, once for each native precision, each with a description."""
    reason: str | None = None
    """Why the backend cannot run at all."""
    software: list[str] = field(default_factory=list)
    """Those of the devices that are drivers which compute on the CPU."""
    missing: dict[str, str] = field(default_factory=dict)
    """For each kind of device that cannot run here, what it needs."""


@dataclass(frozen=True)
class Survey:
    machine: dict[str, str]
    usable_cores: int
    backends: list[BackendDevices]
    disturbances: list[str]

    exit_code: ClassVar[ExitCode] = ExitCode.OK

    def to_json(self) -> dict[str, object]:
        return {"format": FORMAT, **asdict(self)}


def survey(project: Project, progress: Progress) -> Survey:
    disturbances = machine.disturbances()
    found = offers(Runtimes.of(project), BACKENDS, project.suite.timeout, progress.announce)
    return Survey(machine.describe(), machine.usable_cores(), found, disturbances)


def offers(
    runtimes: Runtimes, backends: Iterable[str], timeout: float, announce: Announce
) -> list[BackendDevices]:
    """One for each backend. No device is opened, so a measurement may be running meanwhile."""

    def offer(backend: str) -> BackendDevices:
        try:
            with Worker(runtimes.interpreter(backend, announce), backend, timeout) as worker:
                found = BackendDevices(backend, worker.ask("version"), **worker.ask("devices"))
        except CellFailure as failure:
            return BackendDevices(backend, reason=failure.reason)
        described = {name: text or _unnamed(name) for name, text in found.devices.items()}
        return replace(found, devices=described)

    return [offer(backend) for backend in backends]


def _unnamed(device: str) -> str:
    return machine.cpu_name() if Device.parse(device).is_cpu else "the runtime does not name it"
