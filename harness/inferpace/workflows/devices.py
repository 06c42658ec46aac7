"""`inferpace devices`: what can run here."""

from dataclasses import asdict, dataclass, field
from typing import ClassVar

from inferpace import machine
from inferpace.backends import BACKENDS
from inferpace.errors import CellFailure, Exit
from inferpace.results.outcome import FORMAT
from inferpace.suite.project import Project
from inferpace.workers.worker import Worker
from inferpace.workflows.progress import Progress
from inferpace.workflows.runtimes import Runtimes


@dataclass(frozen=True)
class Offer:
    backend: str
    version: str | None = None
    devices: dict[str, str] = field(default_factory=dict)
    reason: str | None = None
    """Why the backend cannot run at all."""


@dataclass(frozen=True)
class Survey:
    machine: dict[str, str]
    usable_cores: int
    backends: list[Offer]
    disturbances: list[str]

    exit: ClassVar[Exit] = Exit.OK

    def to_json(self) -> dict[str, object]:
        return {"format": FORMAT, **asdict(self)}


def survey(project: Project, progress: Progress) -> Survey:
    disturbances = machine.disturbances()
    runtimes = Runtimes.of(project)

    def offer(backend: str) -> Offer:
        try:
            python = runtimes.interpreter(backend, progress.announce)
            with Worker(python, backend, project.suite.timeout) as worker:
                return Offer(backend, worker.ask("version"), worker.ask("devices"))
        except CellFailure as failure:
            return Offer(backend, reason=failure.reason)

    offers = [offer(backend) for backend in BACKENDS]
    return Survey(machine.describe(), machine.usable_cores(), offers, disturbances)
