"""A model made to take several of its samples in one request, and still judged by its own pin."""

from dataclasses import replace
from pathlib import Path

from inferpace.errors import InputError
from inferpace.files import sha256
from inferpace.models.batches import batched
from inferpace.models.loading import opened_for
from inferpace.models.samples import store_samples
from inferpace.tensors import read_series, write_series
from inferpace.workflows.subjects import Subject


def in_batches(subject: Subject, size: int, folder: Path) -> Subject:
    """Raises InputError, saying why, if its inputs and outputs cannot simply be stacked."""
    expectation, shapes = subject.expectation, subject.samples.shapes
    assert expectation
    outputs = next(read_series(expectation.baseline.outputs))
    leading = [shape[:1] for shape in shapes.values()] + [[*a.shape[:1]] for a in outputs.values()]
    if subject.native or expectation.unordered() or any(first != [1] for first in leading):
        raise InputError("not all its inputs and outputs hold one item along their first axis")
    samples = store_samples(folder / "inputs.npz", batched(subject.samples, size, shapes))
    graph = opened_for(subject.graph, samples.shapes, folder)
    stacked = folder / "baseline.npz"
    write_series(stacked, batched(read_series(expectation.baseline.outputs), size, outputs))
    baseline = replace(expectation.baseline, outputs=stacked)
    return replace(
        subject,
        graph=graph,
        sha256=sha256(*graph.files),
        samples=samples,
        expectation=replace(expectation, baseline=baseline),
        parity=(),
        pictures=None,
    )
