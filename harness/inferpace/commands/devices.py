"""`inferpace devices`: what can run here."""

from inferpace.backends.inventory import Adapter
from inferpace.backends.registry import all_backends
from inferpace.errors import CellFailure
from inferpace.plan.runtimes import Runtimes
from inferpace.progress import Progress
from inferpace.results.maintenance import BackendDevices, DevicesResult
from inferpace.runner.process import Worker
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.worker.probe import Probe


def devices(project: Project, progress: Progress) -> DevicesResult:
    """List every backend's devices, and what would disturb a measurement."""
    disturbances, runtimes = machine.disturbances(), Runtimes.of(project, progress)
    found = [find_devices(runtimes, backend, project.suite.timeout) for backend in all_backends()]
    return DevicesResult(machine.describe(), machine.usable_cores(), found, disturbances)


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
