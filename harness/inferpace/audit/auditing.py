"""Auditing a baseline, and putting what the audit finds into it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from inferpace.audit import ir_audit
from inferpace.audit.decoders import audit_of_texts
from inferpace.audit.opinion import Computation, SecondOpinion
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Audit, Baseline
from inferpace.drift.findings import Drift
from inferpace.drift.values import values_of
from inferpace.inputs.samples import Samples
from inferpace.metrics import DRIFT_MAX_ABS
from inferpace.models.formats import IR, ONNX, format_of
from inferpace.models.graph import Graph
from inferpace.progress import Progress
from inferpace.system.files import sha256
from inferpace.system.scratch import temporary_folder
from inferpace.tensors import Tensors, read_series, write_series


def audited(
    baseline: Baseline, graph: Graph, samples: Samples, timeout: float, progress: Progress
) -> Baseline:
    """The baseline with its audit, and with other outputs if the reference runtime is wrong."""
    with _second_opinion(baseline, graph, samples, timeout, progress) as opinion:
        baseline = replace(baseline, manifest=replace(baseline.manifest, audit=opinion.audit))
        if opinion.corrected:
            progress.detail("correcting the baseline")
            baseline = _corrected(baseline, opinion.corrected, samples)
        if opinion.rival:
            baseline = _disputed(baseline, opinion.rival, samples, opinion.audit.samples)
    return baseline


def _second_opinion(
    baseline: Baseline, graph: Graph, samples: Samples, timeout: float, progress: Progress
) -> AbstractContextManager[SecondOpinion]:
    def is_baseline(outputs: Tensors) -> bool:
        with temporary_folder() as folder:
            write_series(folder / "outputs.npz", [outputs])
            return not _judged(baseline, folder / "outputs.npz", samples).mismatches

    if format_of(graph.path) is ONNX:
        from inferpace.audit import onnx_audit  # It imports a runtime, which takes long.

        if graph.decoder:
            audit = partial(onnx_audit.audit, graph.path, timeout=timeout, progress=progress)
            return audit_of_texts(audit, graph.decoder, samples)
        return onnx_audit.audit(graph.path, samples, timeout, progress)
    # The witness of IR has no state, and so cannot run a decoder.
    if format_of(graph.path) is IR and not graph.decoder:
        return ir_audit.audit(graph, samples, timeout, is_baseline)
    return nullcontext(SecondOpinion(Audit()))


def _corrected(baseline: Baseline, compute: Computation, samples: Samples) -> Baseline:
    manifest, path = baseline.manifest, baseline.outputs.with_name("corrected.npz")
    write_series(path, _recomputed(baseline, compute, samples))
    outputs = dict(manifest.outputs)
    for name, values in values_of(read_series(path)).items():
        outputs[name] = outputs[name].with_range_of(values)
    assert manifest.audit
    audit = replace(manifest.audit, is_changed=bool(_judged(baseline, path, samples).mismatches))
    manifest = replace(manifest, outputs=outputs, outputs_sha256=sha256(path), audit=audit)
    return replace(baseline, manifest=manifest, outputs=path)


def _disputed(baseline: Baseline, compute: Computation, samples: Samples, count: int) -> Baseline:
    """The baseline with the size of the dispute in each output that it reaches."""
    manifest, path = baseline.manifest, baseline.outputs.with_name("rival.npz")
    write_series(path, _recomputed(baseline, compute, islice(samples, count)))
    outputs = dict(manifest.outputs)
    for name, output in manifest.outputs.items():
        alone = replace(baseline, manifest=replace(manifest, outputs={name: output}))
        drift = _judged(alone, path, samples)
        distance = drift.figures.get(DRIFT_MAX_ABS.name)
        if drift.mismatches or not output.scale:
            size = distance.value if distance else sys.float_info.max
            outputs[name] = replace(output, dispute=size)
    return replace(baseline, manifest=replace(manifest, outputs=outputs))


def _recomputed(
    baseline: Baseline, compute: Computation, feeds: Iterable[Tensors]
) -> Iterator[Tensors]:
    for found, before in zip(compute(feeds), read_series(baseline.outputs), strict=False):
        yield {name: found.get(name, array) for name, array in before.items()}


def _judged(baseline: Baseline, outputs: Path, samples: Samples) -> Drift:
    check = AccuracyCheck(baseline, baseline.manifest.precision, is_own=True)
    return check.judge(check.pairs(outputs, samples.path))
