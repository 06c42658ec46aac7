"""Judging a decoder: by rounding in FP32, and below that by how its next-token choices differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from inferpace import metrics, units
from inferpace.backends.decoding import LOGITS
from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import TASK, Drift, ErrorFigure, Fault, Mismatch
from inferpace.drift.judging import Pairs, judge
from inferpace.drift.tolerance import Tolerance, overridden, tolerance_for
from inferpace.estimates import Estimate, mean_of_groups, share_of_groups
from inferpace.tensors import Array, Tensors, read_series
from inferpace.worker.workloads.generation import OF_THE_PROMPT, TOP_TOKEN

_LARGEST_KL = 0.05
_MOST_DISAGREEMENT = 0.1
"""`docs/generation.md` has the measurements from which both were chosen."""
_IN_THE_CACHE = "each first new token is right, so look at the cache and the positions"
_HELD_TO_ITSELF = (
    "this file has less than FP32 and was held to itself (KL divergence {:.2g}), which says "
    "nothing of its quality; compare it with its original"
)
_LOOKS_AHEAD = (
    "in the baseline, the logits after a prompt change with the text that follows; either the file "
    "lacks a causal mask, or it encodes positions by the text's length, as LongRoPE does, and then "
    "needs --prompt-tokens and --new-tokens on one side of its switch"
)
_TOKENS_QUOTED = 8
_LEAST_LOG_PROBABILITY = -100
"""A rounded logit may be minus infinity, whose divergence would be infinite."""


class _Text(NamedTuple):
    """One prompt's new tokens, with a value for each position."""

    expected: Array
    actual: Array
    """The top tokens of the baseline and of the run."""
    divergence: Array
    surprise: tuple[Array, Array]
    """Minus the log probability that each of the two gives to the baseline's top token."""


@dataclass(frozen=True)
class GenerationCheck(AccuracyCheck):
    """The check of a decoder that is fed its baseline's tokens."""

    tokenizer: Path | None = None
    """The file with which tokens are shown as text."""

    def tolerances(self) -> dict[str, Tolerance]:
        # In FP32 the bound on the logits lets the top token change at a near tie alone.
        found = {LOGITS: super().tolerances()[LOGITS], TOP_TOKEN: Tolerance()}
        if self.precision is Precision.INT8:
            stated = overridden(Tolerance(), LOGITS, self.precision, self.rules)
            found[LOGITS] = replace(stated, skipped=found[LOGITS].skipped)
        found[LOGITS] = replace(found[LOGITS], disagreement=None)
        default = Tolerance(kl=_LARGEST_KL, disagreement=_MOST_DISAGREEMENT)
        choices = Tolerance() if self.precision is Precision.F32 else default
        return found | {TASK: overridden(choices, TASK, self.precision, self.rules)}

    def judge(
        self, pairs: Pairs, tolerances: dict[str, Tolerance] | None = None, slot: int | None = None
    ) -> Drift:
        pairs, tolerances = list(pairs), tolerances or self.tolerances()
        drift = judge(pairs, tolerances, self.precision)
        if drift.is_malformed or not drift.conclusive or TASK not in tolerances:
            return drift
        texts = [_text(*pair) for pair in pairs]
        choices = _judge_choices(texts, tolerances[TASK])
        if drift.mismatches or self.precision is Precision.F32:  # The logits have settled it.
            choices = replace(choices, unchecked=())
        drift = replace(drift.joined(choices), figures=drift.figures | choices.figures)
        if drift.mismatches and self._looks_ahead():
            drift = replace(drift, mismatches=(), unchecked=(_LOOKS_AHEAD,))
        elif drift.mismatches:
            first, *others = drift.mismatches
            is_later = first.output == LOGITS and _starts_right(pairs, tolerances[LOGITS])
            words = [first.detail, self._parting(texts), *([_IN_THE_CACHE] if is_later else [])]
            first = replace(first, detail="; ".join(filter(None, words)))
            drift = replace(drift, mismatches=(first, *others))
        if self.is_own:
            note = _HELD_TO_ITSELF.format(choices.figures[metrics.DRIFT_KL.name].value)
            drift = replace(drift, notes=(*drift.notes, note))
        is_about_quality = self.precision is not Precision.F32 and not self.is_own
        answers = drift.answers if is_about_quality else None
        return replace(drift, answers=answers, conclusive=not drift.unchecked)

    def _looks_ahead(self) -> bool:
        """Whether the baseline's logits after a prompt depend on the text that follows it."""
        manifest = self.baseline.manifest
        rounding = tolerance_for(manifest.outputs[LOGITS], manifest.precision)
        texts = read_series(self.baseline.outputs)
        return not _starts_right(((one, {LOGITS: one[OF_THE_PROMPT]}) for one in texts), rounding)

    def _parting(self, texts: Sequence[_Text]) -> str:
        """The earliest place at which the run would have written another text."""
        places = (
            (int(position), number)
            for number, text in enumerate(texts)
            for position in np.flatnonzero(text.expected != text.actual)[:1]
        )
        if not (place := min(places, default=None)):
            return "the texts do not part"
        position, text = place[0], texts[place[1]]
        before = text.expected[:position][-_TOKENS_QUOTED:]
        after = f", after {self._quoted(before)}" if position else ""
        wanted, got = (self._quoted(tokens[position:][:1]) for tokens in text[:2])
        return (
            f"the texts first part at new token {position + 1} of prompt {place[1] + 1}{after}: "
            f"{got} for the baseline's {wanted}"
        )

    def _quoted(self, tokens: Array) -> str:
        if not self.tokenizer:
            return f"[{' '.join(map(str, tokens))}]"
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.tokenizer)).compile()
        return repr(tokenizer.decode(tokens.tolist(), skip_special_tokens=False))


def _starts_right(pairs: Pairs, tolerance: Tolerance) -> bool:
    """Whether the logits of each first new token, which no cache enters, are within the bound."""
    bound = tolerance.max_abs or 0
    return all(np.allclose(a[LOGITS][0], b[LOGITS][0], rtol=0, atol=bound) for a, b in pairs)


def _text(expected: Tensors, actual: Tensors) -> _Text:
    p, q = (_log_probabilities(outputs[LOGITS]) for outputs in (expected, actual))
    best = np.arange(len(p)), p[:, :-1].argmax(axis=1)
    divergence = (np.exp(p) * (p - q)).sum(axis=1).clip(min=0)
    return _Text(expected[TOP_TOKEN], actual[TOP_TOKEN], divergence, (-p[best], -q[best]))


def _log_probabilities(logits: Array) -> Array:
    logits = logits.astype(np.float64)
    shares: Array = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return shares.clip(min=_LEAST_LOG_PROBABILITY)


def _judge_choices(texts: Sequence[_Text], tolerance: Tolerance) -> Drift:
    """A pass needs each interval within its bound, and a failure needs one beyond."""
    kl = mean_of_groups([text.divergence for text in texts])
    parted = share_of_groups([text.expected != text.actual for text in texts])
    before, after = np.exp(np.concatenate([text.surprise for text in texts], axis=1).mean(axis=1))
    most_parted = min(_stated(tolerance.disagreement, tolerance.flips), default=None)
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
        metrics.DRIFT_KL.name: _figure(kl, tolerance.kl, _LARGEST_KL),
        metrics.DRIFT_DISAGREEMENT.name: _figure(parted, most_parted, _MOST_DISAGREEMENT),
        metrics.PERPLEXITY.name: ErrorFigure(float(after), float(after)),
    }
    unchecked = [] if mismatches else unchecked[:1]
    return Drift(
        mismatches=tuple(mismatches), figures=figures, unchecked=tuple(unchecked), answers=words
    )


def _stated(*bounds: float | None) -> Iterator[float]:
    return (bound for bound in bounds if bound is not None)


def _figure(found: Estimate, bound: float | None, default: float) -> ErrorFigure:
    return ErrorFigure(found.value, default if bound is None else bound, found.low, found.high)


def _with_interval(found: Estimate) -> str:
    ends = "" if found.high is None else f" [{found.low:.2g}, {found.high:.2g}]"
    return f"{found.value:.2g}{ends}"
