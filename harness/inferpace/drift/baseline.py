"""A model's reference outputs, and where they came from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from inferpace.cells import Precision
from inferpace.drift.judging import judge
from inferpace.drift.noise import OutputNoise
from inferpace.drift.tolerance import tolerance_for
from inferpace.metrics import DRIFT_MAX_ABS
from inferpace.tensors import read_series


@dataclass(frozen=True)
class Manifest:
    """Where a baseline came from. In a pin this is `pin.json`."""

    format: Literal[1]
    model_sha256: str
    precision: Precision
    """That of the graph's arithmetic."""
    runtime: str
    cpu: str
    samples: int
    inputs_sha256: dict[str, str]
    recipe_sha256: str
    outputs: dict[str, OutputNoise]
    outputs_sha256: str
    stored_inputs_sha256: str | None = None


@dataclass(frozen=True)
class Baseline:
    """A file of reference outputs with its manifest, either pinned or computed for this run."""

    manifest: Manifest
    outputs: Path
    pinned: bool


def compare_baselines(old: Baseline, new: Baseline) -> str:
    """How far the new baseline is from the old, as the end of a sentence about the new one."""
    if old.manifest.inputs_sha256 != new.manifest.inputs_sha256:
        return "is for other inputs"
    pairs = zip(read_series(old.outputs), read_series(new.outputs), strict=True)
    precision = old.manifest.precision
    tolerances = {n: tolerance_for(output, precision) for n, output in old.manifest.outputs.items()}
    drift = judge(pairs, tolerances, precision)
    if figure := drift.figures.get(DRIFT_MAX_ABS.name):
        side = "beyond" if drift.fault else "within"
        return f"moved by {figure.value:.2g}, {side} the old pin's tolerance"
    return f"differs in that {drift.reason}" if drift.fault else "is as random as the old one"
