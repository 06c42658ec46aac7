"""The workloads of a decoder with a KV cache: the first token, the later ones, and its baseline.

A sample is a prompt, a continuation, and for each token of that the ids whose logits are kept.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import ClassVar

import numpy as np

from inferpace import metrics
from inferpace.backends.base import Backend
from inferpace.backends.decoding import LOGITS, step_feed
from inferpace.backends.types import GENERATION
from inferpace.tensors import Array, Tensors
from inferpace.worker.workloads.base import Statistics, Units, Workload

PROMPT, CONTINUATION, WATCHED = "prompt", "continuation", "watched"
TOP_TOKEN = "top_token"
OF_THE_PROMPT = "logits_of_the_prompt"
"""In a baseline, the first row of logits once more, from a call that has only the prompt."""
_WATCHED_TOKENS = 64


class _Text:
    """A sample's text, as far as it has been fed to a backend's decoder."""

    def __init__(self, backend: Backend, sample: Tensors) -> None:
        assert backend.config.decoder
        self._decoder, self._cache = backend.config.decoder, backend.kv_cache
        self.prompt, self.continuation = sample[PROMPT], sample[CONTINUATION]
        self.length = 0

    def clear(self) -> None:
        self._cache.clear(len(self.prompt) + len(self.continuation))
        self.length = 0

    def logits_after(self, tokens: Array, rows: int = 1) -> Array:
        """Feed the tokens, and return the last rows of the logits."""
        logits = self._cache.extend(step_feed(self._decoder, tokens, self.length, rows))
        self.length += len(tokens)
        return logits.reshape(-1, logits.shape[-1])[-rows:]

    def next_logits(self) -> Array:
        """Feed the prompt or else one token of the continuation, and return the last logits."""
        done = self.length - len(self.prompt)
        tokens = self.continuation[done : done + 1] if self.length else self.prompt
        row: Array = self.logits_after(tokens)[0]
        return row

    def next_token(self) -> int:
        """The top token of the next logits. Any real loop has to make that choice too."""
        return int(self.next_logits().argmax())

    def rewind_at_the_end(self) -> None:
        """Make sure that the prompt has been fed, and that a later token is left."""
        if self.length in (0, len(self.prompt) + len(self.continuation) - 1):
            self.clear()
            self.next_logits()


class LaterTokens(Workload):
    """One token after the first, through the cache."""

    name = "later_tokens"
    statistics: ClassVar[Statistics] = {metrics.PER_TOKEN: fmean}

    def units(self, backend: Backend, feeds: Sequence[Tensors], folder: Path) -> Units:
        text = _Text(backend, feeds[0])
        return Units([text.next_token], text.rewind_at_the_end)

    def steps(self, shapes: Mapping[str, Sequence[int]]) -> int:
        return shapes[CONTINUATION][0] - 1


class Generation(Workload):
    """A prompt, up to its first new token. Outputs come of feeding the rest one at a time."""

    name = GENERATION
    statistics: ClassVar[Statistics] = {metrics.FIRST_TOKEN: median}
    companions = (LaterTokens(),)
    speed = metrics.PER_TOKEN

    def units(self, backend: Backend, feeds: Sequence[Tensors], folder: Path) -> Units:
        text = _Text(backend, feeds[0])
        return Units([text.next_token], text.clear)

    def fill_memory(self, backend: Backend, feed: Tensors) -> None:
        text = _Text(backend, feed)
        text.clear()
        for _ in text.continuation:
            text.next_token()

    def outputs(self, backend: Backend, feed: Tensors) -> Tensors:
        text = _Text(backend, feed)
        text.clear()
        return _joined([_summary(text.next_logits(), watched) for watched in feed[WATCHED]])


class _Untimed(Generation):
    statistics: ClassVar[Statistics] = {}

    def fill_memory(self, backend: Backend, feed: Tensors) -> None:
        """Do nothing, since its memory is not reported."""


class Greedy(_Untimed):
    """Gives a sample the continuation that the model likes best, and the tokens to watch."""

    name = "greedy"

    def outputs(self, backend: Backend, feed: Tensors) -> Tensors:
        text, watched = _Text(backend, feed | {CONTINUATION: feed[CONTINUATION].copy()}), []
        text.clear()
        for position in range(len(text.continuation)):
            logits = text.next_logits()
            text.continuation[position] = logits.argmax()
            count = min(_WATCHED_TOKENS, len(logits) - 1)
            # By id and not by rank, which rounding would change.
            watched.append(np.sort(np.argpartition(-logits, count)[:count]))
        return {CONTINUATION: text.continuation, WATCHED: np.array(watched, np.int32)}


class WholeText(_Untimed):
    """A text's outputs from one call without any cache, which so cannot share a cache's fault."""

    name = "whole_text"

    def outputs(self, backend: Backend, feed: Tensors) -> Tensors:
        text = _Text(backend, feed)

        def without_cache(tokens: Array, rows: int) -> Array:
            text.clear()
            return text.logits_after(tokens, rows).copy()

        return baseline_outputs(feed, without_cache)


def whole_text(sample: Tensors) -> Array:
    """The tokens that a sample's decoder is fed. Nothing follows the last, so that is left out."""
    return np.concatenate([sample[PROMPT], sample[CONTINUATION][:-1]])


def baseline_outputs(sample: Tensors, last_rows: Callable[[Array, int], Array]) -> Tensors:
    """A sample's outputs, from a function that gives the last rows of some tokens' logits."""
    tokens, watched, start = whole_text(sample), sample[WATCHED], len(sample[PROMPT])
    rows = last_rows(tokens, len(watched))
    if len(rows) < len(watched):  # The file gives the last position alone.
        rows = np.concatenate([last_rows(tokens[: start + n], 1) for n in range(len(watched))])
    alone, _ = _summary(last_rows(sample[PROMPT], 1)[0], watched[0])
    return _joined(list(map(_summary, rows, watched))) | {OF_THE_PROMPT: alone[np.newaxis]}


def _summary(logits: Array, watched: Array) -> tuple[Array, int]:
    """The watched logits, followed by one for all the other tokens together; and the top token."""
    others = np.delete(logits, watched).astype(np.float64)
    largest = others.max()
    with np.errstate(invalid="ignore"):
        rest = largest + np.log(np.exp(others - largest).sum()) if np.isfinite(largest) else largest
    return np.append(logits[watched], rest).astype(np.float32), int(logits.argmax())


def _joined(summaries: Sequence[tuple[Array, int]]) -> Tensors:
    logits, tokens = zip(*summaries, strict=True)
    return {LOGITS: np.array(logits), TOP_TOKEN: np.array(tokens, np.int64)}
