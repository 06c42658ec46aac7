"""Finding the elements of float outputs that lie at a step, as of Floor or a threshold.

Rounding tips a few of them over. A bound wide enough for that would let every element be as wrong.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from inferpace.drift.noise import MARGIN, Jumps, OutputNoise, moves_beyond
from inferpace.drift.tolerance import MOST_AT_TIES, smooth_limit
from inferpace.tensors import Tensors

_LEAST_SMOOTH_GROWTH = 4
"""A perturbation 32 times as large moves a smooth output about 32 times as far, a step no more."""


def with_steps(
    outputs: Mapping[str, OutputNoise],
    ties: Mapping[str, float],
    pairs: Iterable[tuple[Tensors, Tensors]],
) -> dict[str, OutputNoise]:
    """The outputs' noise, with `jumps` set for those that have a few elements at a step.

    `pairs` are the results before and after the large perturbation, and `ties` their movement.
    """
    limits = {}
    for name, output in outputs.items():
        if not output.discrete:
            is_jump = _is_jump(output, ties[name])
            limit = min(smooth_limit(output), output.noise / 2) if is_jump else smooth_limit(output)
            if ties[name] > limit:
                limits[name] = limit
    shares, steady = dict.fromkeys(limits, 0.0), dict.fromkeys(limits, 0.0)
    for before, after in pairs if limits else ():
        for name, limit in limits.items():
            share, _, within = moves_beyond(limit, before[name], after[name])
            shares[name], steady[name] = max(shares[name], share), max(steady[name], within)
    found = dict(outputs)
    for name, share in shares.items():
        # Where more than a few elements jump, the output is erratic, and its noise stands.
        if 2 * share <= MOST_AT_TIES:
            noise = steady[name] / MARGIN if _is_jump(found[name], ties[name]) else None
            found[name] = replace(found[name], jumps=Jumps(share, ties[name]), steady_noise=noise)
    return found


def _is_jump(output: OutputNoise, tie: float) -> bool:
    """Whether the output's noise comes from a step: a larger perturbation hardly adds to it."""
    return output.noise > max(MARGIN * output.ulp, tie / _LEAST_SMOOTH_GROWTH)
