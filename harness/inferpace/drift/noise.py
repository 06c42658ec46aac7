"""How far a model's outputs move under rounding alone."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from inferpace.drift import slices
from inferpace.drift.slices import Slices
from inferpace.drift.values import Values, fill_size, is_discrete, ulp, values_of
from inferpace.tensors import Array, Tensors

_ODDS_AGAINST_LUCK = 100
_MOVES_OF_AN_ELEMENT = 3
"""Of four that add up to nothing, so many are independent."""
_MOVING_TOGETHER = 4
"""A slice's elements, such as a token's, move together, so all may move little by luck."""


@dataclass(frozen=True)
class Jumps:
    """The elements of a float output that lie at a step, as of Floor or a threshold."""

    share: float
    size: float


@dataclass(frozen=True)
class OutputNoise:
    """What a pin's manifest keeps of one output, to derive its tolerance at any precision."""

    dtype: str
    noise: float
    """For numbers, the largest move. For labels, the share of elements at a near tie."""
    low: float
    high: float
    saturated: bool = False
    jumps: Jumps | None = None
    steady_noise: float | None = None
    """Only in pins without a noise file: if `noise` is a jump, that of the other elements."""
    random: bool = False
    """It does not repeat itself, so no two runs need agree on it."""
    peak: float | None = None
    """The largest magnitude, fill values aside. Pins without a noise file do not store it."""
    dispute: float = 0.0
    """How far apart the results of two implementations are, where neither is known to be right."""
    scatter: float = 0.0
    """In a quantised file, how far its rounding moves an item, as a share of the item's length."""
    size_varies: bool = False
    """Rounding below FP32 can change its shape."""
    coarse_jumps: Jumps | None = None
    """As `jumps`, under the rounding of bfloat16."""

    @classmethod
    def of(cls, values: Values) -> Self:
        """What an output's values show of its noise, before anything is perturbed."""
        noise = 0 if is_discrete(np.empty(0, values.dtype)) else values.resolution
        low, high = (values.low, values.high) if values.low <= values.high else (0.0, 0.0)
        return cls(values.dtype, noise, low, high, values.saturated, peak=values.peak)

    def with_range_of(self, values: Values) -> Self:
        """A copy with the range of other values of the output."""
        new = self.of(values)
        return replace(self, low=new.low, high=new.high, peak=new.peak)

    def at_least(self, noise: float) -> Self:
        """A copy with at least this much noise."""
        return replace(self, noise=max(self.noise, noise))

    @property
    def discrete(self) -> bool:
        """Whether the output holds integers or booleans rather than floats."""
        return is_discrete(np.empty(0, self.dtype))

    @property
    def quantised(self) -> bool:
        """Whether it holds bytes, which may be quantised. Wider integers are labels or counts."""
        return self.dtype in ("int8", "uint8")

    @property
    def holds_labels(self) -> bool:
        """Whether its integers are too wide to be quantised scores."""
        return self.discrete and not self.quantised

    @property
    def is_share(self) -> bool:
        """Whether all its values lie from 0 to 1, as probabilities do."""
        return self.low >= 0 and self.high <= 1 + 1e-6

    @property
    def floored(self) -> float:
        """Its noise, which is at least one ULP of its largest values, or of 1 if that is less."""
        return max(self.noise, ulp(min(self.scale, 1)))

    @property
    def scale(self) -> float:
        """The size of its largest values."""
        return max(abs(self.low), abs(self.high)) if self.peak is None else self.peak


@dataclass(frozen=True)
class Noise:
    """The noise of a model's outputs: of each as a whole, and of its slices."""

    outputs: dict[str, OutputNoise]
    slices: dict[str, Slices] = field(default_factory=dict)

    @classmethod
    def assumed(cls, baseline: Iterable[Tensors], ulps: float = 1) -> Self:
        """Noise that was not measured: so many ULPs of each float output's largest value."""
        outputs = {name: OutputNoise.of(one) for name, one in values_of(baseline).items()}
        return cls(
            {
                name: one if one.discrete else one.at_least(ulps * ulp(one.scale))
                for name, one in outputs.items()
            }
        )


@dataclass
class Moves:
    """How far one output's elements moved in the perturbed runs, gathered over the samples."""

    steps_are_noise: bool
    """Otherwise an element at a step, which moves only one way, adds nothing to `largest`."""
    largest: float = 0.0
    count: int = 0
    """How many elements moved."""
    _largest: Slices = field(default_factory=dict)
    _counts: Slices = field(default_factory=dict)

    def add(self, exact: Array, perturbed: Sequence[Array]) -> None:
        """Add one sample's moves. The perturbations must add up to nothing."""
        runs = [np.atleast_1d(run) for run in perturbed if run.shape == exact.shape]
        exact, fills = np.atleast_1d(exact), fill_size(exact)
        for tile in slices.tiles(exact.shape) if runs else ():
            before = exact[tile].astype(np.float64)
            with np.errstate(invalid="ignore", over="ignore"):
                moves = np.array([run[tile] for run in runs], np.float64) - before
            moves[~(np.isfinite(moves) & (np.abs(before) < fills))] = 0
            up, down = moves.max(axis=0).clip(min=0), -moves.min(axis=0).clip(max=0)
            size = steady = np.maximum(up, down)
            if not self.steps_are_noise:
                # A smooth element's moves add up to nothing too, which limits the largest.
                steady = np.minimum(size, _MOVES_OF_AN_ELEMENT * np.minimum(up, down))
            self.largest = max(self.largest, float(steady.max()))
            self.count += int(np.count_nonzero(steady))
            seen = (size > 0).astype(np.int64)
            slices.gather(self._largest, np.maximum, size, tile, exact.shape)
            slices.gather(self._counts, np.add, seen, tile, exact.shape)

    def of_whole(self) -> float:
        """The noise of the whole output. Zero if nothing moved."""
        return self.largest * float(_allowance(np.array(self.count), 1))

    def of_slices(self) -> Slices:
        """The noise of each slice. Nothing is known of one that never moved, so it is infinite."""
        found = {}
        for axis, counts in self._counts.items():
            allowance = _MOVING_TOGETHER * _allowance(counts / _MOVING_TOGETHER, len(counts))
            noise = self._largest[axis] * allowance
            found[axis] = np.where(counts > 0, noise, math.inf)
        return found


def _allowance(counts: Array, how_many: int) -> Array:
    """A factor for the largest move of so few elements, which in some slice is small by luck."""
    # All of n moves are below a share s of their usual size with a chance of about s to the n.
    moves = _MOVES_OF_AN_ELEMENT * np.maximum(counts, 1)
    factors: Array = (_ODDS_AGAINST_LUCK * how_many) ** (1 / moves)
    return factors


def as_tensors(by_output: Mapping[str, Slices]) -> Tensors:
    """The noise of slices as arrays to store, named AXIS/OUTPUT."""
    with np.errstate(over="ignore"):
        return {
            f"{axis}/{name}": noise.astype(np.float32)
            for name, of_output in by_output.items()
            for axis, noise in of_output.items()
            if len(noise) > 1
        }


def from_tensors(stored: Tensors) -> dict[str, Slices]:
    """The noise of slices, from what `as_tensors` made."""
    by_output: dict[str, Slices] = {}
    for key, noise in stored.items():
        axis, _, name = key.partition("/")
        by_output.setdefault(name, {})[int(axis)] = noise.astype(np.float64)
    return by_output
