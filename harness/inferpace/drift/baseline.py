"""A model's reference outputs, and all that is needed to judge others by them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from inferpace.cells import Precision
from inferpace.drift.judging import Drift, judge
from inferpace.drift.noise import OutputNoise
from inferpace.drift.padding import without_padding
from inferpace.drift.tolerance import Tolerance, tolerance_for, weakness
from inferpace.errors import InputError, suggest
from inferpace.metrics import DRIFT_MAX_ABS
from inferpace.suite.schema import ToleranceRule
from inferpace.tensors import Tensors, read_series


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
    manifest: Manifest
    outputs: Path
    pinned: bool

    def identity(self) -> dict[str, object]:
        manifest = self.manifest
        return {
            "pinned": self.pinned,
            "runtime": manifest.runtime,
            "model_sha256": manifest.model_sha256,
            "inputs_sha256": manifest.inputs_sha256,
            "outputs_sha256": manifest.outputs_sha256,
        }

    def tolerances(
        self, precision: Precision, rules: Sequence[ToleranceRule] = ()
    ) -> dict[str, Tolerance]:
        outputs = self.manifest.outputs
        return {name: tolerance_for(name, outputs[name], precision, rules) for name in outputs}

    def notes(self) -> list[str]:
        weak: dict[str, list[str]] = {}
        for name, output in self.manifest.outputs.items():
            if why := weakness(output):
                weak.setdefault(why, []).append(f"'{name}'")
        return [
            f"the baseline of {', '.join(names)} {why}, which proves little; give real inputs"
            for why, names in weak.items()
        ]


@dataclass(frozen=True)
class Expectation:
    """What the outputs of one model, an original or a variant, are held to."""

    baseline: Baseline
    precision: Precision
    rules: tuple[ToleranceRule, ...]

    def __post_init__(self) -> None:
        outputs = self.baseline.manifest.outputs
        for rule in self.rules:
            if rule.output and rule.output not in outputs:
                raise InputError(
                    f"A tolerance names the output '{rule.output}', which the baseline lacks. "
                    f"{suggest(rule.output, outputs)}"
                )

    def judge(self, results: list[Path], inputs: Path, computed_in: Precision) -> Drift:
        """Each file of `results` goes through the samples in order, once or several times."""
        precision = Precision.coarsest(self.precision, computed_in)
        pairs = (pair for file in results for pair in self._pairs(file, inputs, precision))
        return judge(pairs, self.baseline.tolerances(precision, self.rules), precision)

    def _pairs(
        self, results: Path, inputs: Path, precision: Precision
    ) -> Iterator[tuple[Tensors, Tensors]]:
        pairs = zip(_endless(self.baseline.outputs), read_series(results), strict=False)
        return pairs if precision is Precision.F32 else without_padding(pairs, _endless(inputs))


def compare_baselines(old: Baseline, new: Baseline) -> str:
    """How far the new one is from the old, as the end of a sentence about the new one."""
    if old.manifest.inputs_sha256 != new.manifest.inputs_sha256:
        return "is for other inputs"
    pairs = zip(read_series(old.outputs), read_series(new.outputs), strict=True)
    drift = judge(pairs, old.tolerances(old.manifest.precision), old.manifest.precision)
    if figure := drift.figures.get(DRIFT_MAX_ABS.name):
        side = "beyond" if drift.fault else "within"
        return f"moved by {figure.value:.2g}, {side} the old pin's tolerance"
    return f"differs in that {drift.reason}"


def _endless(path: Path) -> Iterator[Tensors]:
    """Unlike `itertools.cycle`, this keeps nothing in memory."""
    while True:
        yield from read_series(path)
