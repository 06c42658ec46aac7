"""How drift differs between the two sides of a comparison."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inferpace.drift.expectation import Expectation
from inferpace.drift.findings import Drift
from inferpace.drift.noise import MARGIN
from inferpace.tensors import Array, Tensors, blocks

_GROWTH = 2
_BEYOND_NOISE = 4 / MARGIN
"""As a share of the tolerance. Correct runtimes stay within three times the noise."""

_Pair = tuple[Tensors, Tensors]


@dataclass(frozen=True)
class DriftedOutputs:
    """What a drifting cell gave, kept so that its fault can be set against another side's."""

    drift: Drift
    expectation: Expectation
    inputs: Path
    files: list[Path]


def is_shared(base: DriftedOutputs, head: DriftedOutputs) -> bool:
    """Whether the head is wrong only where the base is, and at most twice as much."""
    samples = {side.expectation.baseline.manifest.samples for side in (base, head)}
    if len(samples) > 1 or not _has_no_other_flaws(base.drift, head.drift):
        return False
    expectation = head.expectation
    return not expectation.judge(_beyond_the_base(base, head), expectation.tolerances()).flaws


def has_moved(base: Drift, head: Drift) -> bool:
    """Whether an output's distance from the baseline changed by more than rounding explains."""
    shared = base.used.keys() & head.used.keys()
    return any(abs(head.used[name] - base.used[name]) > _BEYOND_NOISE for name in shared)


def _has_no_other_flaws(base: Drift, head: Drift) -> bool:
    known = {(flaw.output, flaw.fault, flaw.aspect): flaw.size for flaw in base.flaws}
    return all(
        flaw.size <= _GROWTH * known.get((flaw.output, flaw.fault, flaw.aspect), -1)
        for flaw in head.flaws
    )


def _beyond_the_base(base: DriftedOutputs, head: DriftedOutputs) -> Iterator[_Pair]:
    """The head's outputs with their references, less the errors that the base has too."""
    unordered = head.expectation.unordered()
    for base_file, head_file in zip(base.files, head.files, strict=True):
        before = base.expectation.pairs(base_file, base.inputs)
        after = head.expectation.pairs(head_file, head.inputs)
        # A side with more requests in flight repeats its samples more often.
        for old, new in zip(before, after, strict=False):
            if not unordered or head.expectation.judge([new]).flaws:
                yield _excused_sample(old, new, unordered)


def _excused_sample(base: _Pair, head: _Pair, unordered: Collection[str]) -> _Pair:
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
            actual[name] = _excused(base_expected[name], theirs, expected[name], actual[name])
    return expected, actual


def _excused(base_expected: Array, base_actual: Array, expected: Array, actual: Array) -> Array:
    """`actual`, with the expected value wherever the base is at least half as far off."""
    result: Array = actual.astype(np.result_type(actual, expected), order="C")
    parts = zip(*map(blocks, (base_expected, base_actual, expected, result)), strict=True)
    for base_wanted, base_got, wanted, got in parts:
        is_alike = _errors(wanted, got) / _GROWTH <= _errors(base_wanted, base_got)
        np.copyto(got, wanted, where=is_alike & (base_got != base_wanted))
    return result


def _errors(wanted: Array, got: Array) -> Array:
    """A NaN or an infinity that the baseline lacks is infinitely far off."""
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(np.subtract(got, wanted, dtype=np.float64))
    is_equal = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(is_equal, 0, np.where(np.isnan(gaps), np.inf, gaps))
