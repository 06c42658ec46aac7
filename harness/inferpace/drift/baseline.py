"""A model's reference outputs, and where they came from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from inferpace.backends.types import SINGLE_CALL
from inferpace.cells import Precision
from inferpace.drift.noise import OutputNoise, from_tensors
from inferpace.drift.ordering import Ordering
from inferpace.drift.slices import Slices
from inferpace.tensors import read_series


@dataclass(frozen=True)
class Audit:
    """What other implementations made of a baseline. Operators are named by their type."""

    witnesses: tuple[str, ...] = ()
    """Those that confirmed or corrected any node."""
    samples: int = 0
    nodes: int = 0
    checked: int = 0
    """Fewer than `nodes` in a large model, of which one node of each kind is checked."""
    corrected: tuple[str, ...] = ()
    """The reference runtime is wrong on these, so the baseline has the witnesses' results."""
    disputed: tuple[str, ...] = ()
    """A witness contradicts the reference runtime on these, and no other settles it."""
    unconfirmed: tuple[str, ...] = ()
    """No witness can compute these."""
    is_changed: bool = False
    """The corrections moved an output by more than rounding does."""

    def __str__(self) -> str:
        if not self.witnesses:
            return "not confirmed by any other implementation"
        words = [f"audited by {' and '.join(self.witnesses)}"]
        if self.checked < self.nodes:
            words.append(f"on {self.checked} of {self.nodes} nodes, at least one of each kind")
        for label, operators in (
            ("corrected at", self.corrected),
            ("disputed at", self.disputed),
            ("unconfirmed at", self.unconfirmed),
        ):
            if operators:
                words.append(f"{label} {', '.join(operators)}")
        return ", ".join(words)


@dataclass(frozen=True)
class BaselineSource:
    """What gave a baseline's outputs, if the model's own file did not."""

    key: Literal["expected", "pytorch"]
    """The suite's key that names it."""
    sha256: str | None = None
    """That of the files of expected outputs."""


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
    noise_sha256: str | None = None
    """Pins of release 0.2 and earlier have no noise file, nor any of the keys below."""
    orderings: tuple[Ordering, ...] = ()
    keys_sha256: str | None = None
    audit: Audit | None = None
    warnings: tuple[str, ...] = ()
    """What the reference runtime itself said against its result."""
    made_up: tuple[str, ...] = ()
    """The inputs for which the user gave no values."""
    source: BaselineSource | None = None
    workload: str = SINGLE_CALL
    """The workload whose outputs these are."""

    def is_of(self, model_sha256: str) -> bool:
        """Whether the outputs are those of that very file."""
        return self.model_sha256 == model_sha256 and not self.source


@dataclass(frozen=True)
class Baseline:
    """The files of reference outputs with their manifest, either pinned or computed for a run."""

    manifest: Manifest
    outputs: Path
    pinned: bool
    noise: Path | None = None
    """The noise of the outputs' slices."""
    keys: Path | None = None
    """For each sample, the keys of each ordering's rows, in units of their noise."""
    completed_from: Manifest | None = None
    """The pin as it is stored, if what it lacks has been computed for this run."""

    @property
    def stored(self) -> Manifest:
        """Its manifest without anything that was added for this run."""
        return self.completed_from or self.manifest

    def slices(self) -> dict[str, Slices]:
        """The noise of each output's slices, as far as it is known."""
        return from_tensors(next(read_series(self.noise))) if self.noise else {}
