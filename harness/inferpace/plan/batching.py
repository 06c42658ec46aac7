"""A model made to take several of its samples in one request, and still judged by its own pin."""

from dataclasses import replace
from pathlib import Path

from inferpace.errors import InputError
from inferpace.inputs.batches import batched
from inferpace.inputs.samples import store_samples
from inferpace.models.loading import reshaped_for
from inferpace.plan.models import ModelFile, PreparedModel
from inferpace.system.files import sha256
from inferpace.tensors import read_series, write_series


def in_batches(model: PreparedModel, size: int, folder: Path) -> PreparedModel:
    """The model on batches of its samples. Raises InputError if they cannot simply be stacked."""
    check = model.accuracy_check
    assert check
    outputs = next(read_series(check.baseline.outputs))
    shapes = [*model.main.samples.shapes.values(), *(array.shape for array in outputs.values())]
    if check.unordered() or any(tuple(shape[:1]) != (1,) for shape in shapes):
        raise InputError("not all its inputs and outputs hold one item along their first axis")
    stacked = folder / "baseline.npz"
    write_series(stacked, batched(read_series(check.baseline.outputs), size, outputs))
    return replace(
        model,
        files=tuple(_batched_file(file, size, folder / file.format.name) for file in model.files),
        accuracy_check=replace(check, baseline=replace(check.baseline, outputs=stacked, keys=None)),
        quality=None,
        parity=(),
        optional_workloads={},
    )


def _batched_file(file: ModelFile, size: int, folder: Path) -> ModelFile:
    folder.mkdir()
    samples = store_samples(folder / "inputs.npz", batched(file.samples, size, file.samples.shapes))
    samples = replace(samples, made_up=file.samples.made_up)
    graph = reshaped_for(file.graph, samples.shapes, folder)
    return replace(file, graph=graph, sha256=sha256(*graph.files), samples=samples)
