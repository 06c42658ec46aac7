"""A model made to take several of its samples in one request, and still judged by its own pin."""

from dataclasses import replace
from pathlib import Path

from inferpace.errors import InputError
from inferpace.inputs.batches import batched
from inferpace.inputs.samples import store_samples
from inferpace.models.loading import opened_for
from inferpace.plan.models import PreparedModel
from inferpace.system.files import sha256
from inferpace.tensors import read_series, write_series


def in_batches(subject: PreparedModel, size: int, folder: Path) -> PreparedModel:
    """Raises InputError, saying why, if its inputs and outputs cannot simply be stacked."""
    accuracy_check, shapes = subject.accuracy_check, subject.samples.shapes
    assert accuracy_check
    outputs = next(read_series(accuracy_check.baseline.outputs))
    leading = [shape[:1] for shape in shapes.values()] + [[*a.shape[:1]] for a in outputs.values()]
    if subject.native or accuracy_check.unordered() or any(first != [1] for first in leading):
        raise InputError("not all its inputs and outputs hold one item along their first axis")
    samples = store_samples(folder / "inputs.npz", batched(subject.samples, size, shapes))
    graph = opened_for(subject.graph, samples.shapes, folder)
    stacked = folder / "baseline.npz"
    write_series(stacked, batched(read_series(accuracy_check.baseline.outputs), size, outputs))
    baseline = replace(accuracy_check.baseline, outputs=stacked)
    return replace(
        subject,
        graph=graph,
        sha256=sha256(*graph.files),
        samples=samples,
        accuracy_check=replace(accuracy_check, baseline=baseline),
        parity=(),
        images=None,
    )
