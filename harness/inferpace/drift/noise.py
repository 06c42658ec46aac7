"""How far a model's outputs move under rounding alone."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from inferpace.tensors import Array, Tensors, blocks

PERTURBATION_ULPS = 2
PERTURBATIONS = 3
_FEWEST_TO_SATURATE = 4
_SIGN_AND_EXPONENT = np.uint32(0xFF800000)
MARGIN = 32
"""Correct runtimes stay within 3 times the noise; the subtlest known fault lies at 124 times."""


@dataclass(frozen=True)
class Jumps:
    """The elements of a float output that lie at a step, as of Floor or a threshold."""

    share: float
    size: float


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
    jumps: Jumps | None = None
    steady_noise: float | None = None
    """If `noise` is a jump, that of the elements that lie at no step."""
    random: bool = False
    """It depends on a random operator, so no two runs need agree on it."""

    @property
    def discrete(self) -> bool:
        """Whether the output holds integers or booleans rather than floats."""
        return is_discrete(np.empty(0, self.dtype))

    @property
    def quantised(self) -> bool:
        """Whether it holds bytes, which may be quantised. Wider integers are labels or counts."""
        return self.dtype in ("int8", "uint8")

    @property
    def span(self) -> float:
        """The distance from the lowest value to the highest."""
        return self.high - self.low

    @property
    def ulp(self) -> float:
        """One FP32 ULP (unit in the last place) of the largest value, or of 1 if all are zero."""
        peak = max(abs(self.low), abs(self.high))
        return max(math.ldexp(1, math.frexp(peak or 1)[1] - 24), 2**-149)


def is_discrete(array: Array) -> bool:
    """Whether the array holds integers or booleans rather than floats."""
    return array.dtype.kind != "f"


def perturbed(array: Array, ulps: int, random: np.random.RandomState) -> Array:
    """The array with each element moved up or down at random by so many FP32 ULPs.

    Whole numbers are left alone: they are indices, sizes or switches, which nothing rounds.
    """
    if array.dtype not in (np.float32, np.float64) or all(
        np.array_equal(part, np.rint(part)) for part in blocks(array)
    ):
        return array
    result = np.array(array, order="C")
    with np.errstate(invalid="ignore", over="ignore"):
        for part in blocks(result):
            signs = random.randint(0, 2, part.size, dtype=np.int8) * 2 - 1
            # np.spacing gives the same, and takes five times as long as all the rest.
            powers = (part.astype(np.float32).view(np.uint32) & _SIGN_AND_EXPONENT).view(np.float32)
            moved = part + powers * np.float32(ulps * 2**-23) * signs
            np.copyto(part, moved, where=np.isfinite(moved))
    return result


def movement(baseline: Iterable[Tensors], moved: Iterable[Tensors]) -> dict[str, float]:
    """For each output, how far it moved on the sample where it moved most."""
    largest: dict[str, float] = {}
    for before, after in zip(baseline, moved, strict=True):
        for name, array in before.items():
            share, size, _ = moves_beyond(0, array, after[name])
            largest[name] = max(largest.get(name, 0.0), share if is_discrete(array) else size)
    return largest


def summarise(
    baseline: Iterable[Tensors], moves: Sequence[dict[str, float]], ties: dict[str, float]
) -> dict[str, OutputNoise]:
    """Each output's noise. `moves` are from the small perturbations, `ties` from the large one."""
    found: dict[str, OutputNoise] = {}
    extremes: dict[str, list[float]] = {}
    for sample in baseline:
        for name, array in sample.items():
            ends = _ends(float(end) for part in _finite(array) for end in (part.min(), part.max()))
            extremes[name] = _ends([*extremes.get(name, []), *ends])
            low, high = extremes[name] or (0.0, 0.0)
            discrete = is_discrete(array)
            noise = ties[name] if discrete else float(np.median([move[name] for move in moves]))
            was_saturated = name not in found or found[name].saturated
            saturated = not discrete and was_saturated and _is_saturated(array, ends)
            found[name] = OutputNoise(array.dtype.name, noise, low, high, saturated)
    return found


def of_long_sum(output: OutputNoise, terms: float) -> OutputNoise:
    """The output's noise, raised to what rounding does to a sum of so many terms."""
    # Perturbations cancel out in a sum, while adding its terms in turn errs by up to √terms ULPs.
    least = 2 * math.sqrt(terms) * output.ulp / MARGIN
    return output if output.discrete else replace(output, noise=max(output.noise, least))


def moves_beyond(limit: float, before: Array, after: Array) -> tuple[float, float, float]:
    """The share of elements that moved beyond `limit`, the largest move, and the largest within."""
    if before.shape != after.shape or not before.size:
        return 0.0, 0.0, 0.0
    count, largest, within = 0, 0.0, 0.0
    for a, b in zip(blocks(before), blocks(after), strict=True):
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = a != b if is_discrete(a) else np.abs(a.astype(np.float64) - b)
        gaps[~np.isfinite(gaps)] = 0
        beyond = gaps > limit
        count += int(np.count_nonzero(beyond))
        largest = max(largest, float(gaps.max()))
        within = max(within, float((gaps * ~beyond).max()))
    return count / before.size, largest, within


def _finite(array: Array) -> Iterable[Array]:
    return filter(len, (part[np.isfinite(part)] for part in blocks(array)))


def _ends(values: Iterable[float]) -> list[float]:
    ordered = sorted(values)
    return ordered[:1] + ordered[-1:]


def _is_saturated(array: Array, ends: list[float]) -> bool:
    count = at_ends = 0
    for part in _finite(array):
        count += part.size
        at_ends += int(np.isin(part, ends).sum())
    return count > _FEWEST_TO_SATURATE and at_ends > 0.99 * count
