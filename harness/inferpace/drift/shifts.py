"""How drift differs between the two sides of a comparison."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from inferpace.drift import slices
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import Drift
from inferpace.drift.tolerance import MARGIN, Tolerance
from inferpace.tensors import Array, Tensors

_GROWTH = 2
_BEYOND_NOISE = 4 / MARGIN
"""As a share of the tolerance. Correct runtimes stay within three times the noise."""

_Pair = tuple[Tensors, Tensors]


@dataclass(frozen=True)
class DriftedOutputs:
    """A drifting cell's outputs, kept so that its errors can be compared with another side's."""

    drift: Drift
    accuracy_check: AccuracyCheck
    inputs: Path
    files: list[Path]


def is_shared(base: DriftedOutputs, head: DriftedOutputs) -> bool:
    """Whether the head is wrong only where the base is, and at most twice as much."""
    if not _has_no_new_mismatches(base.drift, head.drift):
        return False
    check = head.accuracy_check
    return not check.judge(_beyond_the_base(base, head), check.tolerances()).mismatches


def has_moved(base: Drift, head: Drift) -> bool:
    """Whether an output's distance from the baseline changed by more than rounding explains."""
    shared = base.used.keys() & head.used.keys()
    return any(abs(head.used[name] - base.used[name]) > _BEYOND_NOISE for name in shared)


def _has_no_new_mismatches(base: Drift, head: Drift) -> bool:
    known = {(old.output, old.fault, old.aspect): old.size for old in base.mismatches}
    return all(
        new.size <= _GROWTH * known.get((new.output, new.fault, new.aspect), -1)
        for new in head.mismatches
    )


def _beyond_the_base(base: DriftedOutputs, head: DriftedOutputs) -> Iterator[_Pair]:
    """The head's outputs with their references, less the errors that the base has too."""
    unordered, tolerances = head.accuracy_check.unordered(), head.accuracy_check.tolerances()
    counts = {side.accuracy_check.baseline.manifest.samples for side in (base, head)}
    in_common = min(counts) if len(counts) > 1 else None
    for base_file, head_file in zip(base.files, head.files, strict=True):
        before = base.accuracy_check.pairs(base_file, base.inputs)
        after = head.accuracy_check.pairs(head_file, head.inputs)
        # A side with more requests in flight repeats its samples more often.
        for old, new in islice(zip(before, after, strict=False), in_common):
            if not unordered or head.accuracy_check.judge([new]).mismatches:
                yield _excused_sample(old, new, unordered, tolerances)


def _excused_sample(
    base: _Pair, head: _Pair, unordered: Collection[str], tolerances: Mapping[str, Tolerance]
) -> _Pair:
    (base_expected, base_actual), (expected, actual) = base, map(dict, head)
    for name in expected.keys() & base_expected.keys():
        theirs = base_actual.get(name)
        if name not in actual:
            if theirs is None:
                actual[name] = expected[name]
        elif theirs is None:
            continue
        elif name in unordered or actual[name].shape != expected[name].shape:
            # Its elements cannot be paired with the baseline's, so it must repeat the base's.
            expected[name] = theirs
        elif theirs.shape == base_expected[name].shape == expected[name].shape:
            arrays = base_expected[name], theirs, expected[name], actual[name]
            excused = _excused(*np.atleast_1d(*arrays), tolerance=tolerances[name])
            actual[name] = excused.reshape(expected[name].shape)
    return expected, actual


def _excused(*arrays: Array, tolerance: Tolerance) -> Array:
    """The head's output, with the expected value wherever the base is as far off but for rounding.

    The arrays are the base's expected and actual output, then the head's. Only an error that is
    beyond its bound at the base may also have grown.
    """
    *_, expected, actual = arrays
    result: Array = actual.astype(np.result_type(actual, expected))
    for tile in slices.tiles(expected.shape):
        base_wanted, base_got, wanted, got = (array[tile] for array in (*arrays[:3], result))
        base_errors = _errors(base_wanted, base_got)
        was_wrong = base_errors > tolerance.element_bounds(expected, tile)
        growth = np.where(was_wrong, _GROWTH, 1 + _BEYOND_NOISE)
        is_alike = _errors(wanted, got) / growth <= base_errors
        np.copyto(got, wanted, where=is_alike & (base_got != base_wanted))
    return result


def _errors(wanted: Array, got: Array) -> Array:
    """The absolute errors. A NaN or an infinity that the baseline lacks is infinitely far off."""
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(np.subtract(got, wanted, dtype=np.float64))
    is_equal = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(is_equal, 0, np.where(np.isnan(gaps), np.inf, gaps))
