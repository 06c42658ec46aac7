"""How far a model's outputs move under rounding alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from inferpace.tensors import Array, Tensors

NUDGE_ULPS = 2
NUDGES = 3
_FEWEST_TO_SATURATE = 4
MARGIN = 32
"""Correct runtimes stay within 3 times the noise; the subtlest known fault lies at 124 times."""


@dataclass(frozen=True)
class OutputNoise:
    """What a pin keeps of one output, to derive its tolerance at any precision."""

    dtype: str
    noise: float
    """For floats, the largest move. For integers, the share of elements at a near tie."""
    low: float
    high: float
    saturated: bool = False
    """Nearly all its values sit at the ends of their range."""

    @property
    def discrete(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @property
    def quantised(self) -> bool:
        """Bytes may be measures on a coarse grid. Wider integers are labels or counts."""
        return self.dtype in ("int8", "uint8")

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def peak(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def unit(self) -> float:
        """One FP32 unit in the last place of the largest value, or of 1 if all are zero."""
        return float(np.spacing(np.float32(min(self.peak or 1, 1e38))))


def nudged(array: Array, ulps: int, random: np.random.RandomState) -> Array:
    """Each element moved up or down by so many FP32 units in the last place.

    Whole numbers are left alone: they are indices, sizes or switches, where a nudge is no rounding.
    """
    if array.dtype not in (np.float32, np.float64) or np.array_equal(array, np.rint(array)):
        return array
    signs = random.randint(0, 2, array.shape, dtype=np.int8) * 2 - 1
    with np.errstate(invalid="ignore", over="ignore"):
        moved = array + np.spacing(array.astype(np.float32)) * signs * ulps
    return np.where(np.isfinite(moved) & (array != 0), moved, array).astype(array.dtype)


def is_discrete(array: Array) -> bool:
    return array.dtype.kind != "f"


def movement(baseline: Iterable[Tensors], moved: Iterable[Tensors]) -> dict[str, float]:
    """For each output, how far it moved on the sample where it moved most."""
    largest: dict[str, float] = {}
    for before, after in zip(baseline, moved, strict=True):
        for name, array in before.items():
            largest[name] = max(largest.get(name, 0.0), _distance(array, after[name]))
    return largest


def summarise(
    baseline: Iterable[Tensors], moves: Sequence[dict[str, float]], ties: dict[str, float]
) -> dict[str, OutputNoise]:
    """`moves` are the movements under each nudge, `ties` those under a far larger one."""
    extremes: dict[str, list[float]] = {}
    dtypes, saturated = {}, dict[str, bool]()
    for sample in baseline:
        for name, array in sample.items():
            dtypes[name] = array.dtype
            finite = array[np.isfinite(array)]
            ends = [float(finite.min()), float(finite.max())] if finite.size else []
            extremes[name] = sorted([*extremes.get(name, []), *ends])
            del extremes[name][1:-1]
            pinned = finite.size > _FEWEST_TO_SATURATE and np.isin(finite, ends).mean() > 0.99
            saturated[name] = saturated.get(name, True) and bool(pinned) and not is_discrete(array)
    return {
        name: OutputNoise(
            dtypes[name].name,
            float(np.median([m[name] for m in moves])) if dtypes[name].kind == "f" else ties[name],
            min(values, default=0.0),
            max(values, default=0.0),
            saturated[name],
        )
        for name, values in extremes.items()
    }


def _distance(before: Array, after: Array) -> float:
    if before.shape != after.shape or not before.size:
        return 0.0
    if is_discrete(before):
        return float(np.mean(before != after))
    with np.errstate(invalid="ignore"):
        gaps = np.abs(before.astype(np.float64) - after)
    return float(np.max(gaps, where=np.isfinite(gaps), initial=0.0))
