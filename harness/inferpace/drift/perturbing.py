"""Finding a model's rounding noise by running it with perturbed weights and inputs."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np

from inferpace.drift import noise
from inferpace.drift.noise import OutputNoise
from inferpace.drift.steps import with_steps
from inferpace.models.graph import Rewrite
from inferpace.tensors import Tensors

Outputs = Callable[[], Iterator[Tensors]]
"""Gives a run's outputs, sample by sample, as often as it is called."""


def estimate_noise(exact: Outputs, run: Callable[[Rewrite], Outputs]) -> dict[str, OutputNoise]:
    """The noise of each output. `run` applies its argument to the weights and inputs, and runs."""

    def run_perturbed(seed: int, ulps: int) -> Outputs:
        return run(partial(noise.perturbed, ulps=ulps, random=np.random.RandomState(seed)))

    moves = [
        noise.movement(exact(), run_perturbed(seed, noise.PERTURBATION_ULPS)())
        for seed in range(noise.PERTURBATIONS)
    ]
    # A label flips, and a float jumps, within the tolerance of a tie, not within the noise.
    far = run_perturbed(0, noise.PERTURBATION_ULPS * noise.MARGIN)
    ties = noise.movement(exact(), far())
    found = noise.summarise(exact(), moves, ties)
    return with_steps(found, ties, zip(exact(), far(), strict=True))


def perturbed_inputs(sample: Tensors, perturb: Rewrite, fixed: Collection[str]) -> Tensors:
    """The sample with every input perturbed but the `fixed` ones."""
    return {name: array if name in fixed else perturb(array) for name, array in sample.items()}
