"""A model's reference outputs, and all that is needed to judge others by them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Literal

from inferpace.cells import Precision
from inferpace.drift.judging import Drift, judge
from inferpace.drift.noise import OutputNoise
from inferpace.drift.tolerance import tolerance_for, weakness
from inferpace.errors import InputError, suggest
from inferpace.suite.schema import ToleranceRule
from inferpace.tensors import Tensors, read_series


@dataclass(frozen=True)
class Manifest:
    """Where a baseline came from. In a pin this is `pin.json`."""

    format: Literal[1]
    model_sha256: str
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

    def judge(self, results: list[Path], computed_in: Precision) -> Drift:
        """Each file of `results` goes through the samples in order, once or several times."""
        precision = Precision.coarsest(self.precision, computed_in)
        tolerances = {
            name: tolerance_for(name, output, precision, self.rules)
            for name, output in self.baseline.manifest.outputs.items()
        }
        return judge(
            (pair for file in results for pair in self._pairs(file)), tolerances, precision
        )

    def _pairs(self, results: Path) -> Iterator[tuple[Tensors, Tensors]]:
        return zip(cycle(read_series(self.baseline.outputs)), read_series(results))
