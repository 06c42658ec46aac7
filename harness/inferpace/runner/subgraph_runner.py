"""Running parts of a model on one backend."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from inferpace.backends.types import BackendConfig
from inferpace.cells import Device
from inferpace.models import onnx_format, onnx_rewriting
from inferpace.models.graph import Rewrite
from inferpace.runner.untimed import UntimedRunner
from inferpace.system.scratch import temporary_folder
from inferpace.tensors import Tensors, read_series, write_series


@dataclass(frozen=True)
class SubgraphRunner:
    """Runs models with the device, threads and options of `config`. Runs may raise CellFailure.

    A model that an accelerator leaves to the CPU is `unavailable`, as a cell would be.
    """

    runner: UntimedRunner
    config: BackendConfig

    @contextmanager
    def in_fp32(self) -> Iterator["SubgraphRunner"]:
        """The same backend and hardware in FP32, in a process of its own."""
        config = replace(self.config, device=Device.parse(self.config.device).hardware)
        with UntimedRunner(self.runner.python, self.runner.backend, self.runner.timeout) as runner:
            yield SubgraphRunner(runner, config)

    def run(self, model: onnx.ModelProto, feed: Tensors, rewrite: Rewrite | None = None) -> Tensors:
        """The outputs of a model for one sample. `rewrite` is applied to its weights."""
        shapes = {name: list(array.shape) for name, array in feed.items()}
        ranks = {port.name: onnx_format.port_rank(port) for port in model.graph.output}
        with temporary_folder() as first, temporary_folder() as second:
            path = _saved(model, first)
            if rewrite:
                path = onnx_rewriting.rewrite_weights(path, rewrite, second)
            config = replace(self.config, model=str(path), shapes=shapes, outputs=ranks)
            (outputs,) = self._outputs(config, [feed])
        return outputs

    def run_whole(self, feeds: Iterable[Tensors]) -> Iterator[Tensors]:
        """The outputs of the cell's own file, untouched."""
        return self._outputs(self.config, feeds)

    def _outputs(self, config: BackendConfig, feeds: Iterable[Tensors]) -> Iterator[Tensors]:
        with temporary_folder() as folder:
            inputs, outputs = folder / "inputs.npz", folder / "outputs.npz"
            write_series(inputs, feeds)
            # A part of a model may well have no layer that uses the CPU's lower precision.
            is_cpu = Device.parse(config.device).is_cpu
            self.runner.run(config, inputs, outputs, verify_device=not is_cpu)
            yield from read_series(outputs)


def _saved(model: onnx.ModelProto, folder: Path) -> Path:
    # Saving a large model moves the weights out of it, and a subgraph is run more than once.
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return onnx_format.save(copy, folder)
