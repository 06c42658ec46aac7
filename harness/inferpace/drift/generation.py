"""Judging a decoder: by rounding in FP32, and below that by how its next-token choices differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from inferpace import metrics
from inferpace.backends.decoding import LOGITS
from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import TASK, Drift
from inferpace.drift.judging import Pairs, judge
from inferpace.drift.token_choices import LARGEST_KL, MOST_DISAGREEMENT, Choices, judge_choices
from inferpace.drift.tolerance import Tolerance, overridden, tolerance_for
from inferpace.tensors import Array, read_series
from inferpace.worker.workloads.generation import OF_THE_PROMPT, TOP_TOKEN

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
        default = Tolerance(kl=LARGEST_KL, disagreement=MOST_DISAGREEMENT)
        choices = Tolerance() if self.precision is Precision.F32 else default
        return found | {TASK: overridden(choices, TASK, self.precision, self.rules)}

    def judge(
        self, pairs: Pairs, tolerances: dict[str, Tolerance] | None = None, slot: int | None = None
    ) -> Drift:
        pairs, tolerances = list(pairs), tolerances or self.tolerances()
        drift = judge(pairs, tolerances, self.precision)
        if drift.is_malformed or not drift.conclusive or TASK not in tolerances:
            return drift
        texts = [Choices.of(*pair) for pair in pairs]
        choices = judge_choices(texts, tolerances[TASK])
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

    def _parting(self, texts: Sequence[Choices]) -> str:
        """The earliest place at which the run would have written another text."""
        places = (
            (int(position), number)
            for number, text in enumerate(texts)
            for position in np.flatnonzero(text.expected != text.actual)[:1]
        )
        if not (place := min(places, default=None)):
            return "the texts do not part"
        position, text = place[0], texts[place[1]]
        before, wanted, got = self._quoted(
            text.expected[:position][-_TOKENS_QUOTED:],
            text.expected[position:][:1],
            text.actual[position:][:1],
        )
        after = f", after {before}" if position else ""
        return (
            f"the texts first part at new token {position + 1} of prompt {place[1] + 1}{after}: "
            f"{got} for the baseline's {wanted}"
        )

    def _quoted(self, *runs: Array) -> list[str]:
        """Each run of tokens as text or, without a tokenizer, as ids."""
        if not self.tokenizer:
            return [f"[{' '.join(map(str, tokens))}]" for tokens in runs]
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.tokenizer)).compile()
        return [repr(tokenizer.decode(run.tolist(), skip_special_tokens=False)) for run in runs]


def _starts_right(pairs: Pairs, tolerance: Tolerance) -> bool:
    """Whether the logits of each first new token, which no cache enters, are within the bound."""
    bound = tolerance.max_abs or 0
    return all(np.allclose(a[LOGITS][0], b[LOGITS][0], rtol=0, atol=bound) for a, b in pairs)
