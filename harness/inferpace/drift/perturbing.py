"""Finding a model's rounding noise by running it with perturbed weights and inputs."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations

import numpy as np

from inferpace.cells import Precision
from inferpace.drift.gathering import Errors
from inferpace.drift.noise import Jumps, Moves, Noise, OutputNoise
from inferpace.drift.tolerance import FORMATS, MARGIN, Tolerance, tolerance_for
from inferpace.drift.values import ulp, values_of
from inferpace.models.graph import Rewrite
from inferpace.tensors import Array, Tensors, blocks

Outputs = Callable[[], Iterator[Tensors]]
"""Gives a run's outputs, sample by sample, as often as it is called."""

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

    def mapped(self, change: Callable[[Outputs], Outputs]) -> "PerturbedRuns":
        """The same runs with their outputs changed."""
        large = change(self.large) if self.large else None
        return PerturbedRuns(self.arithmetic, [change(run) for run in self.small], large)


def run_perturbed(run: Callable[[Rewrite], Outputs], arithmetic: Precision) -> PerturbedRuns:
    """Make the runs. `run` applies its argument to the weights and inputs, and runs the model."""

    def moved_by(ulps: int, number: int) -> Outputs:
        return run(partial(perturbed, ulps=ulps, random=np.random.RandomState(0), run=number))

    ulps = PERTURBATION_ULPS * FORMATS[arithmetic].coarseness
    small = [moved_by(ulps, number) for number in range(len(_SIGNS))]
    large = moved_by(ulps * MARGIN, 0) if arithmetic is Precision.F32 else None
    return PerturbedRuns(arithmetic, small, large)


def estimate_noise(exact: Outputs, runs: PerturbedRuns) -> Noise:
    """The noise of each output, as it would be in FP32."""
    outputs = {name: OutputNoise.of(one) for name, one in values_of(exact()).items()}
    noise = _with_moves(Noise(outputs), outputs, exact, runs, steps_are_noise=not runs.large)
    # Where many elements lie at a step, the steps are so fine that they are rounding themselves.
    ties = {name: one.jumps.share for name, one in noise.outputs.items() if one.jumps}
    if finely_stepped := [name for name, share in ties.items() if share > _MOST_AT_TIES]:
        return _with_moves(noise, finely_stepped, exact, runs, steps_are_noise=True)
    return _with_scatter(noise, exact, runs) if runs.arithmetic is Precision.INT8 else noise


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
    noise = Noise(outputs, slices)
    return _with_near_ties(noise, zip(exact(), runs.large(), strict=True)) if runs.large else noise


def _with_near_ties(noise: Noise, pairs: Iterable[tuple[Tensors, Tensors]]) -> Noise:
    """Add the share of labels that flip, and of floats that jump, under the large perturbation."""
    outputs = dict(noise.outputs)
    limits: dict[str, Tolerance] = {
        name: tolerance_for(output, Precision.F32, noise.slices.get(name)).times(_BEYOND_ROUNDING)
        for name, output in outputs.items()
    }
    for before, after in pairs:
        for name in before.keys() & after.keys():
            if before[name].shape != after[name].shape:
                continue
            output, errors = outputs[name], Errors(limits[name])
            errors.add(before[name], _finite_like(before[name], after[name]))
            if output.discrete:
                outputs[name] = output.at_least(errors.disagreement)
            elif errors.beyond:
                seen = output.jumps or Jumps(0, 0)
                share = max(seen.share, errors.beyond / errors.count)
                jumps = Jumps(share, max(seen.size, errors.largest_beyond))
                outputs[name] = replace(output, jumps=jumps)
    return Noise(outputs, noise.slices)


def _with_scatter(noise: Noise, exact: Outputs, runs: PerturbedRuns) -> Noise:
    """Add how far a quantised file's outputs move as a whole."""
    errors, resized = {name: Errors(Tolerance()) for name in noise.outputs}, set()
    for run in runs.small:
        for before, after in zip(exact(), run(), strict=True):
            for name in before.keys() & after.keys():
                if before[name].shape != after[name].shape:
                    resized.add(name)
                else:
                    errors[name].add(before[name], _finite_like(before[name], after[name]))
    outputs = {}
    for name, output in noise.outputs.items():
        scatter = max(math.sqrt(2 * errors[name].items.cosine), errors[name].items.length)
        outputs[name] = replace(output, scatter=scatter, size_varies=name in resized)
    return Noise(outputs, noise.slices)


def _finite_like(before: Array, after: Array) -> Array:
    """A perturbed output in which what is not finite has not moved."""
    return np.where(np.isfinite(after), after, before)
