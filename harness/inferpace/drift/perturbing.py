"""Finding a model's rounding noise by running it with perturbed weights and inputs."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations

import numpy as np

from inferpace.cells import Precision
from inferpace.drift.gathering import Errors
from inferpace.drift.noise import Jumps, Moves, Noise, OutputNoise
from inferpace.drift.tolerance import FORMATS, MARGIN, tolerance_for
from inferpace.drift.values import ulp, values_of
from inferpace.errors import CellFailure
from inferpace.models.graph import Rewrite
from inferpace.tensors import Array, Outputs, Tensors, blocks

PERTURBATION_ULPS = 2
_SIGNS = np.array(sorted(set(permutations([1, 1, -1, -1]))), np.int8).T
"""For each of four runs, the ways in which a value can go up in two of them and down in two."""
_SIGN_AND_EXPONENT = np.uint32(0xFF800000)
_BEYOND_ROUNDING = 4
"""The large perturbation moves a smooth element by about its tolerance, and never this far."""
_MOST_AT_TIES = 0.005


@dataclass(frozen=True)
class PerturbedRuns:
    """A model's outputs when its weights and inputs are moved at random."""

    arithmetic: Precision
    small: Sequence[Outputs]
    """By two ULPs of its arithmetic, in directions that add up to nothing."""
    large: Outputs | None
    """In FP32, by as much as the tolerance allows, to find near ties."""
    coarse: Outputs | None
    """In FP32 with steps, by two ULPs of bfloat16, to find what jumps at 16 bits."""

    def mapped(self, change: Callable[[Outputs], Outputs]) -> "PerturbedRuns":
        """The same runs with their outputs changed."""
        large, coarse = (change(run) if run else None for run in (self.large, self.coarse))
        return PerturbedRuns(self.arithmetic, [change(run) for run in self.small], large, coarse)


def run_perturbed(
    run: Callable[[Rewrite], Outputs],
    arithmetic: Precision,
    *,
    has_steps: bool = False,
    is_smooth: bool = False,
) -> PerturbedRuns:
    """Make the runs. `run` applies its argument to the weights and inputs, and runs the model.

    `is_smooth`: no output can jump, and each has so many values that one run does.
    """

    def moved_by(times: int, number: int = 0) -> Outputs:
        ulps, random = times * PERTURBATION_ULPS, np.random.RandomState(0)
        return run(partial(perturbed, ulps=ulps, random=random, run=number))

    count = 1 if is_smooth else len(_SIGNS)
    small = [moved_by(FORMATS[arithmetic].coarseness, number) for number in range(count)]
    if is_smooth or arithmetic is not Precision.F32:
        return PerturbedRuns(arithmetic, small, None, None)
    coarse = None
    if has_steps:
        with suppress(CellFailure):  # Some size in the model may not bear so much.
            coarse = moved_by(FORMATS[Precision.BF16].coarseness)
    return PerturbedRuns(arithmetic, small, moved_by(MARGIN), coarse)


def estimate_noise(exact: Outputs, runs: PerturbedRuns) -> Noise:
    """The noise of each output, as it would be in FP32."""
    outputs = {name: OutputNoise.of(one) for name, one in values_of(exact()).items()}
    noise = _with_moves(Noise(outputs), outputs, exact, runs, steps_are_noise=not runs.large)
    # Where many elements lie at a step, the steps are so fine that they are rounding themselves.
    ties = {name: one.jumps.share for name, one in noise.outputs.items() if one.jumps}
    if finely_stepped := [name for name, share in ties.items() if share > _MOST_AT_TIES]:
        noise = _with_moves(noise, finely_stepped, exact, runs, steps_are_noise=True)
    outputs = dict(noise.outputs)
    if runs.coarse:
        for name, errors in _errors(noise, exact, [runs.coarse], Precision.BF16, 1).items():
            jumps = _jumps(errors) if errors else None
            outputs[name] = replace(outputs[name], coarse_jumps=jumps, size_varies=not errors)
    if runs.arithmetic is Precision.INT8:
        for name, errors in _errors(noise, exact, runs.small, Precision.INT8, 1).items():
            scatter = max(math.sqrt(2 * errors.items.cosine), errors.items.length) if errors else 0
            outputs[name] = replace(outputs[name], scatter=scatter, size_varies=not errors)
    return Noise(outputs, noise.slices)


def perturbed(array: Array, ulps: int, random: np.random.RandomState, run: int = 0) -> Array:
    """The array with each element moved up or down at random by so many FP32 ULPs.

    Whole numbers are left alone: they are indices, sizes or switches, which nothing rounds.
    """
    if array.dtype.kind != "f" or all(np.array_equal(p, np.rint(p)) for p in blocks(array)):
        return array
    result = np.array(array, order="C")
    with np.errstate(invalid="ignore", over="ignore"):
        for part in blocks(result):
            signs = _SIGNS[run].take(random.randint(0, _SIGNS.shape[1], part.size, dtype=np.int8))
            # np.spacing gives the same, and takes five times as long as all the rest.
            powers = (part.astype(np.float32).view(np.uint32) & _SIGN_AND_EXPONENT).view(np.float32)
            moved = (part + powers * np.float32(ulps * 2**-23) * signs).astype(part.dtype)
            np.copyto(part, moved, where=np.isfinite(moved))
    return result


def perturbed_inputs(sample: Tensors, perturb: Rewrite, fixed: Collection[str]) -> Tensors:
    """The sample with every input perturbed but the `fixed` ones."""
    return {name: array if name in fixed else perturb(array) for name, array in sample.items()}


def _with_moves(
    noise: Noise,
    names: Iterable[str],
    exact: Outputs,
    runs: PerturbedRuns,
    *,
    steps_are_noise: bool,
) -> Noise:
    """The noise, with that of these outputs measured from the runs."""
    outputs, slices = dict(noise.outputs), dict(noise.slices)
    bytes_are_numbers = runs.arithmetic is Precision.INT8
    moves = {
        name: Moves(steps_are_noise)
        for name in names
        if not outputs[name].discrete or (outputs[name].quantised and bytes_are_numbers)
    }
    for before, *after in zip(exact(), *(run() for run in runs.small), strict=True):
        for name in moves.keys() & before.keys():
            moves[name].add(before[name], [one[name] for one in after if name in one])
    coarseness = FORMATS[runs.arithmetic].coarseness
    for name, found in moves.items():
        # If nothing could be perturbed, sums of the largest values may still be rounded.
        size = found.of_whole() / coarseness or ulp(outputs[name].scale)
        outputs[name] = replace(outputs[name].at_least(size), jumps=None)
        slices[name] = {axis: one / coarseness for axis, one in found.of_slices().items()}
    if runs.large:
        tipped = _errors(
            Noise(outputs, slices), exact, [runs.large], Precision.F32, _BEYOND_ROUNDING
        )
        for name, errors in tipped.items():
            if errors and outputs[name].discrete:
                outputs[name] = outputs[name].at_least(errors.disagreement)
            elif errors:
                outputs[name] = replace(outputs[name], jumps=_jumps(errors))
    return Noise(outputs, slices)


def _errors(
    noise: Noise, exact: Outputs, runs: Iterable[Outputs], precision: Precision, times: float
) -> dict[str, Errors | None]:
    """The errors of perturbed runs, by so many times a tolerance. None where a shape changes."""
    errors = {
        name: Errors(tolerance_for(output, precision, noise.slices.get(name)).times(times))
        for name, output in noise.outputs.items()
    }
    resized = set()
    for run in runs:
        for before, after in zip(exact(), run(), strict=True):
            for name in before.keys() & after.keys():
                if before[name].shape != after[name].shape:
                    resized.add(name)
                else:
                    finite = np.where(np.isfinite(after[name]), after[name], before[name])
                    errors[name].add(before[name], finite)
    return {name: None if name in resized else found for name, found in errors.items()}


def _jumps(errors: Errors) -> Jumps | None:
    return Jumps(errors.beyond / errors.count, errors.largest_beyond) if errors.beyond else None
