"""Auditing a decoder's baseline, in which each text is one call without a cache."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from inferpace.audit.opinion import Computation, SecondOpinion
from inferpace.backends.decoding import LOGITS, step_feed, zeroed_cache
from inferpace.backends.types import Decoder
from inferpace.tensors import Array, Tensors
from inferpace.worker.workloads.generation import WATCHED, baseline_outputs, whole_text


@contextmanager
def audit_of_texts(
    audit: Callable[[Iterable[Tensors]], AbstractContextManager[SecondOpinion]],
    decoder: Decoder,
    samples: Iterable[Tensors],
) -> Iterator[SecondOpinion]:
    """What an audit of single calls makes of a decoder's samples."""

    def feed_of(tokens: Array, rows: int) -> Tensors:
        return step_feed(decoder, tokens, 0, rows) | zeroed_cache(decoder)

    def of_texts(compute: Computation) -> Computation:
        def last_rows(tokens: Array, rows: int) -> Array:
            (outputs,) = compute([feed_of(tokens, rows)])
            return outputs[LOGITS].reshape(-1, decoder.vocabulary)[-rows:]

        return lambda texts: (baseline_outputs(text, last_rows) for text in texts)

    with audit(feed_of(whole_text(one), len(one[WATCHED])) for one in samples) as opinion:
        corrected, rival = (one and of_texts(one) for one in (opinion.corrected, opinion.rival))
        yield SecondOpinion(opinion.audit, corrected, rival)
