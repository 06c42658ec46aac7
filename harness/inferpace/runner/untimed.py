"""Running a model over some inputs in a worker of its own, with no timing."""

from dataclasses import asdict
from pathlib import Path

from inferpace.backends.base import BackendConfig
from inferpace.runner.process import Interpreter, Worker
from inferpace.tensors import series_length

_SAMPLES_IN_A_STEP = 10


def run_once(
    python: Interpreter,
    backend: str,
    job: BackendConfig,
    inputs: Path,
    outputs: Path,
    timeout: float,
) -> str:
    """Returns the runtime's version. May raise CellFailure."""
    with Worker(python, backend, timeout) as worker:
        return run_in(worker, job, inputs, outputs)


def run_in(worker: Worker, job: BackendConfig, inputs: Path, outputs: Path) -> str:
    """The same in a worker that goes on to run other models."""
    worker.ask("load", asdict(job), str(inputs))
    version: str = worker.ask("effective")["version"]
    worker.ask("save_outputs", str(outputs), patience=patience_for(inputs))
    return version


def patience_for(inputs: Path) -> float:
    """How many timeouts a pass over all these samples may take."""
    return max(1, series_length(inputs) / _SAMPLES_IN_A_STEP)
