"""What an audit finds, and when two results of one node count as the same."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from inferpace.drift.baseline import Audit
from inferpace.drift.values import is_discrete, peak, resolution, ulp
from inferpace.tensors import Array, Tensors

Computation = Callable[[Iterable[Tensors]], Iterator[Tensors]]
"""A model's outputs for some samples."""

_MARGIN = 16
"""Half of a tolerance's margin, so that what passes here cannot get a correct runtime blamed."""
_HALF_PRECISION_ULPS = 2**13 / 4


@dataclass(frozen=True)
class SecondOpinion:
    """An audit, with the ways to compute what it says of the outputs."""

    audit: Audit
    corrected: Computation | None = None
    """With the witnesses' results wherever the reference runtime was found wrong."""
    rival: Computation | None = None
    """With the dissenter's results too, wherever a dispute could not be settled."""


def agree(ours: Tensors, theirs: Tensors, noise: Mapping[str, float], levels: int = 0) -> bool:
    """Whether two results differ by rounding alone. Integers may differ by so many `levels`."""
    return ours.keys() == theirs.keys() and all(
        _is_close(array, theirs[name], noise.get(name, 0), levels) for name, array in ours.items()
    )


def _is_close(ours: Array, theirs: Array, noise: float, levels: int) -> bool:
    if ours.shape != theirs.shape:
        return False
    if np.array_equal(ours, theirs):
        return True
    if is_discrete(ours):
        return bool(levels and np.abs(ours.astype(np.int64) - theirs).max() <= levels)
    if not ours.any():
        return False  # Zeros have none of the digits of the other values, however small those are.
    ulps = _HALF_PRECISION_ULPS if ours.dtype == np.float16 else 1
    size = ulps * ulp(peak(ours))
    least = size if size >= ulp(1) else max(size, resolution(ours))
    absolute, relative = _MARGIN * max(noise, least), _MARGIN * ulps * 2**-23
    with np.errstate(all="ignore"):
        wide = np.result_type(ours, np.float32)
        return np.allclose(theirs.astype(wide), ours.astype(wide), relative, absolute, True)
