"""Judging how a decoder's choices of the next token differ from its baseline's."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from inferpace import metrics, units
from inferpace.backends.decoding import LOGITS
from inferpace.drift.findings import TASK, Drift, ErrorFigure, Fault, Mismatch
from inferpace.drift.tolerance import Tolerance
from inferpace.estimates import Estimate, mean_of_groups, share_of_groups
from inferpace.tensors import Array, Tensors
from inferpace.worker.workloads.generation import TOP_TOKEN

LARGEST_KL = 0.05
MOST_DISAGREEMENT = 0.1
"""`docs/figures.md` has the measurements from which both were chosen."""
_LEAST_LOG_PROBABILITY = -100
"""A rounded logit may be minus infinity, whose divergence would be infinite."""


class Choices(NamedTuple):
    """What the baseline and a run made of one prompt, with a value for each new position."""

    expected: Array
    actual: Array
    """The top tokens of the two."""
    divergence: Array
    surprise: tuple[Array, Array]
    """Minus the log probability that each of the two gives to the baseline's top token."""

    @classmethod
    def of(cls, expected: Tensors, actual: Tensors) -> Self:
        """The choices in the baseline's and the run's outputs for one prompt."""
        p, q = (_log_probabilities(outputs[LOGITS]) for outputs in (expected, actual))
        best = np.arange(len(p)), p[:, :-1].argmax(axis=1)
        divergence = (np.exp(p) * (p - q)).sum(axis=1).clip(min=0)
        return cls(expected[TOP_TOKEN], actual[TOP_TOKEN], divergence, (-p[best], -q[best]))


def judge_choices(texts: Sequence[Choices], tolerance: Tolerance) -> Drift:
    """A pass needs each interval within its bound, and a failure needs one beyond."""
    kl = mean_of_groups([text.divergence for text in texts])
    parted = share_of_groups([text.expected != text.actual for text in texts])
    before, after = np.exp(np.concatenate([text.surprise for text in texts], axis=1).mean(axis=1))
    stated = [one for one in (tolerance.disagreement, tolerance.flips) if one is not None]
    most_parted = min(stated, default=None)
    positions = sum(len(text.expected) for text in texts)
    words = (
        f"over {positions} tokens, KL divergence {_with_interval(kl)}, another top token at "
        f"{units.share_interval(parted.value, parted.low, parted.high)}, perplexity "
        f"{units.digits(before)} → {units.digits(after)} ({units.percent(after / before)})"
    )
    mismatches, unchecked = [], []
    for aspect, found, bound, limit in (
        ("kl", kl, tolerance.kl, "the bound on the divergence is {:g}"),
        ("disagreement", parted, most_parted, "the bound on other top tokens is {:.1%}"),
    ):
        if bound is None:
            continue
        why = f"{words}; {limit.format(bound).replace('.0%', '%')}"
        if found.low is not None and found.low > bound:
            mismatches.append(Mismatch(TASK, Fault.ANSWERS, aspect, found.value, bound, why))
        elif found.high is None or found.high > bound:
            more = "--prompts or --new-tokens" if len(texts) > 1 else "--prompts"
            unchecked.append(f"{why}, and so few cannot tell; give more {more}")
    figures = {
        metrics.DRIFT_KL.name: _figure(kl, tolerance.kl, LARGEST_KL),
        metrics.DRIFT_DISAGREEMENT.name: _figure(parted, most_parted, MOST_DISAGREEMENT),
        metrics.PERPLEXITY.name: ErrorFigure(float(after), float(after)),
    }
    unchecked = [] if mismatches else unchecked[:1]
    return Drift(
        mismatches=tuple(mismatches), figures=figures, unchecked=tuple(unchecked), answers=words
    )


def _log_probabilities(logits: Array) -> Array:
    logits = logits.astype(np.float64)
    shares: Array = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return shares.clip(min=_LEAST_LOG_PROBABILITY)


def _figure(found: Estimate, bound: float | None, default: float) -> ErrorFigure:
    return ErrorFigure(found.value, default if bound is None else bound, found.low, found.high)


def _with_interval(found: Estimate) -> str:
    ends = "" if found.high is None else f" [{found.low:.2g}, {found.high:.2g}]"
    return f"{found.value:.2g}{ends}"
