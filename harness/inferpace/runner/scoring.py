"""Streaming the labelled items through a runtime, for the scores that it gets."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from time import monotonic

from inferpace.backends.types import BackendConfig
from inferpace.errors import InputError
from inferpace.inputs.arrays import converted
from inferpace.models.graph import TensorSpec
from inferpace.quality.check import QualityCheck, ReferenceRun, StoredRun
from inferpace.quality.scores import Scores
from inferpace.runner.plans import CellPlan
from inferpace.runner.untimed import UntimedRunner
from inferpace.system.scratch import temporary_folder
from inferpace.system.serialising import digest
from inferpace.tensors import Tensors, read_series, stacked, unstacked, write_series

_CHUNK_SECONDS = 1
_CHUNK_BYTES = 2**24
_LARGEST_CHUNK = 512


def score_cell(plan: CellPlan, check: QualityCheck) -> Scores:
    """A cell's scores on all the labelled items. May raise CellFailure."""
    runner = UntimedRunner(plan.python, plan.cell.backend, plan.timeout)
    return _scores(check, runner, plan.config, plan.inputs)


def score_reference(check: QualityCheck, run: ReferenceRun | StoredRun, timeout: float) -> Scores:
    """The scores of stored outputs, or of a reference run. May raise CellFailure."""
    if isinstance(run, StoredRun):
        return check.scorer.score(next(stacked([one])) for one in read_series(run.outputs))
    return _scores(check, UntimedRunner(run.python, run.backend, timeout), run.config, run.inputs)


def _scores(
    check: QualityCheck, runner: UntimedRunner, config: BackendConfig, inputs: Path
) -> Scores:
    key = runner.python, runner.backend, config.model, config.device, digest(config.options)
    if key not in check.known:
        with runner, temporary_folder() as folder:
            stacks = _outputs(check, runner, config, next(read_series(inputs)), folder)
            check.known[key] = check.scorer.score(stacks)
    return check.known[key]


def _outputs(
    check: QualityCheck, runner: UntimedRunner, config: BackendConfig, like: Tensors, folder: Path
) -> Iterator[Tensors]:
    """The outputs of all items, in stacks. `like` is a sample in the types that the file takes."""
    dataset, inputs, outputs = check.dataset, folder / "inputs.npz", folder / "outputs.npz"
    samples, loaded, done, size = dataset.samples(), None, 0, 1
    while chunk := list(islice(samples, size)):
        started, stacks = monotonic(), [_as_taken(stack, like) for stack in stacked(chunk)]
        if (config := _taking(config, stacks)) != loaded:
            write_series(inputs, islice(unstacked(stacks), 1))
            runner.load(loaded := config, inputs)
            started = monotonic()
        write_series(inputs, stacks)
        runner.run_stacked(inputs, outputs, len(chunk))
        done += len(chunk) * dataset.batch
        if done >= len(dataset) + dataset.batch or (done >= len(dataset) and any(samples)):
            raise InputError(f"A file of {dataset.listing.origin} holds several items. Split it.")
        check.progress.detail(f"{min(done, len(dataset)):,} of {len(dataset):,} labelled items")
        room = _CHUNK_BYTES / (inputs.stat().st_size + outputs.stat().st_size)
        growth = min(8, room, _CHUNK_SECONDS / (monotonic() - started))
        size = max(1, min(int(size * growth), _LARGEST_CHUNK))
        yield from read_series(outputs)
    if done < len(dataset):
        raise InputError(
            f"There were only {done} items this time. Make them the same on each call."
        )


def _as_taken(stack: Tensors, like: Tensors) -> Tensors:
    if missing := like.keys() - stack.keys():
        raise InputError(f"The labelled items have no values for the input '{min(missing)}'.")
    return {
        name: converted(stack[name], TensorSpec(name, array.dtype, None), "A labelled item")
        for name, array in like.items()
    }


def _taking(config: BackendConfig, stacks: list[Tensors]) -> BackendConfig:
    """The configuration with every size left open in which these stacks differ from it."""
    shapes = dict(config.shapes)
    for name, array in (item for stack in stacks for item in stack.items()):
        sizes = zip(shapes[name], array.shape[1:], strict=False)
        shapes[name] = [old if old == new else -1 for old, new in sizes]
    return replace(config, shapes=shapes)
