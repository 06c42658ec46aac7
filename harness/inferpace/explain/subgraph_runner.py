"""Running one model after another in the same worker, since starting one costs more than a cut."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import onnx

from inferpace.backends.base import BackendConfig
from inferpace.cells import Device
from inferpace.errors import CellFailure
from inferpace.models import onnx_format
from inferpace.models.graph import Rewrite
from inferpace.runner.process import Interpreter, Worker
from inferpace.runner.untimed import patience_for
from inferpace.tensors import Tensors, read_series, write_series


class Runner:
    """Every run has the device, threads and options of `job`, and may raise CellFailure."""

    def __init__(
        self, python: Interpreter, backend: str, job: BackendConfig, timeout: float
    ) -> None:
        self._python, self._backend, self._job, self._timeout = python, backend, job, timeout
        self._life = ExitStack()
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.retire()

    def retire(self) -> None:
        """End the process. The next run starts a fresh one."""
        self._life.close()
        self._worker = None

    def in_fp32(self) -> "Runner":
        job = replace(self._job, device=Device.parse(self._job.device).hardware)
        return Runner(self._python, self._backend, job, self._timeout)

    def run(self, model: onnx.ModelProto, feed: Tensors, rewrite: Rewrite | None = None) -> Tensors:
        """`rewrite` is applied to the model's weights."""
        shapes = {name: list(array.shape) for name, array in feed.items()}
        ranks = {port.name: onnx_format.port_rank(port) for port in model.graph.output}
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            path = _saved(model, Path(first))
            if rewrite:
                path = onnx_format.rewrite_weights(path, rewrite, Path(second))
            job = replace(self._job, model=str(path), shapes=shapes, outputs=ranks)
            (outputs,) = self._results(job, [feed])
        return outputs

    def run_whole(self, feeds: Iterable[Tensors]) -> Iterator[Tensors]:
        """The job's own file, untouched."""
        return self._results(self._job, feeds)

    def _results(self, job: BackendConfig, feeds: Iterable[Tensors]) -> Iterator[Tensors]:
        self._worker = self._worker or self._life.enter_context(
            Worker(self._python, self._backend, self._timeout)
        )
        with tempfile.TemporaryDirectory() as folder:
            inputs, outputs = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
            write_series(inputs, feeds)
            try:
                self._worker.ask("load", asdict(job), str(inputs))
                self._worker.ask("save_outputs", str(outputs), patience=patience_for(inputs))
            except CellFailure as failure:
                if failure.status.is_fault:
                    self.retire()
                raise
            yield from read_series(outputs)


def _saved(model: onnx.ModelProto, folder: Path) -> Path:
    # Saving a large model moves the weights out of it, and a cut is run more than once.
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return onnx_format.save(copy, folder)
