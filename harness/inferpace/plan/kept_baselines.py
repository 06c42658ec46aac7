"""Baselines that are computed beside a pin, and kept in the cache so that only one run pays.

They are a quantised variant's own baseline, and what a pin without a noise file lacks.
"""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path

from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.pins import Pin
from inferpace.errors import InputError
from inferpace.inputs.samples import Samples
from inferpace.models.graph import Graph
from inferpace.plan.baselines import compute_baseline
from inferpace.progress import Progress
from inferpace.suite.project import Project
from inferpace.suite.schema import Suite
from inferpace.system.files import cache_folder, sha256
from inferpace.system.serialising import dumps

_DECISIVE_PACKAGES = ("inferpace", "onnx", "onnxruntime", "openvino")


def kept_baseline(
    graph: Graph, samples: Samples, folder: Path, timeout: float, progress: Progress
) -> Baseline:
    """A file's baseline, from the cache if the same releases have computed it here before."""
    key = dumps([sha256(*graph.files), samples.hashes, sorted(samples.fixed), _releases()])
    kept = Pin(Project(cache_folder(), Suite()), hashlib.sha256(key.encode()).hexdigest())
    with suppress(InputError, OSError):
        if baseline := kept.read():
            return replace(baseline, pinned=False)
    baseline = compute_baseline(graph, samples, folder, timeout, progress)
    with suppress(InputError, OSError):  # A cache that cannot be written only costs time.
        kept.write(baseline, replace(samples, reproducible=True), folder)
    return baseline


def completed(pin: Baseline, fresh: Baseline, samples: Samples) -> Baseline:
    """A pin with the noise and audit of a fresh baseline of the same file and inputs.

    It keeps its own outputs, unless the audit shows them to be wrong.
    """
    check, audit = AccuracyCheck(fresh, fresh.manifest.precision, is_own=True), fresh.manifest.audit
    whole = replace(fresh, pinned=True, completed_from=pin.manifest)
    is_same = not check.judge(check.pairs(pin.outputs, samples.path)).mismatches
    is_confirmed = audit and audit.witnesses and not (audit.disputed or audit.unconfirmed)
    if not is_same:
        return whole if is_confirmed else pin
    if fresh.manifest.orderings or (audit and audit.corrected):
        return whole  # The keys are in the order of the fresh rows.
    stored = {key: getattr(pin.manifest, key) for key in ("outputs_sha256", "runtime", "cpu")}
    return replace(whole, manifest=replace(fresh.manifest, **stored), outputs=pin.outputs)


@cache
def _releases() -> list[str | None]:
    def release(package: str) -> str | None:
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(package)
        return None

    return list(map(release, _DECISIVE_PACKAGES))
