"""Running models for their outputs alone: for baselines, for checks and for `explain`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from inferpace.backends.types import BackendConfig
from inferpace.errors import CellFailure
from inferpace.runner.process import Worker
from inferpace.system.environments import Interpreter
from inferpace.worker.probe import Probe


class UntimedRunner:
    """Runs one model after another in the same worker, since starting one takes long."""

    def __init__(self, python: Interpreter, backend: str, timeout: float) -> None:
        self.python, self.backend, self.timeout = python, backend, timeout
        self._life = ExitStack()
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End the process. The next run starts a fresh one."""
        self._life.close()
        self._worker = None

    def version(self) -> str:
        """The release of the runtime."""
        return self._started().call(Probe.version)

    def run(
        self, config: BackendConfig, inputs: Path, outputs: Path, *, verify_device: bool = True
    ) -> None:
        """Write the model's outputs for these samples. May raise CellFailure."""
        worker = self._started()
        try:
            worker.load(config, inputs)
            if verify_device:
                worker.call(Probe.effective)
            worker.save(Probe.save_outputs, inputs, outputs)
        except CellFailure as failure:
            if failure.status.is_fault:
                self.stop()
            raise

    def load(self, config: BackendConfig, inputs: Path) -> None:
        """Load a model for `run_stacked`, and call it on the first of these samples."""
        self._started().load(config, inputs)

    def run_stacked(self, inputs: Path, outputs: Path, samples: int) -> None:
        """Write the last model's outputs for a file of stacks, which holds so many samples."""
        self._started().save_stacked(inputs, outputs, samples)

    def run_again(self, inputs: Path, outputs: Path) -> None:
        """Write the outputs of the last model once more, without loading it anew."""
        self._started().save(Probe.save_outputs, inputs, outputs)

    def can_compile(self, config: BackendConfig, inputs: Path) -> bool:
        """Whether the runtime takes the model, whatever it makes of these inputs."""
        try:
            self._started().call(Probe.compile, config, inputs)
        except CellFailure:
            self.stop()
            return False
        return True

    def kernels(self) -> tuple[str, ...]:
        """What the backend lists as the kernels of the last model."""
        kernels = self._started().call(Probe.kernels)
        return tuple(kernels or ())

    def warnings(self) -> list[str]:
        """What the runtime has said against its own results."""
        return self._started().warnings()

    def _started(self) -> Worker:
        if not self._worker:
            self._worker = self._life.enter_context(Worker(self.python, self.backend, self.timeout))
        return self._worker
