"""Auditing a decoder's baseline, in which each text is one call without a cache."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from inferpace.audit.opinion import Computation, SecondOpinion
from inferpace.backends.decoding import LOGITS, step_feed, zeroed_cache
from inferpace.backends.types import Decoder
from inferpace.tensors import Tensors
from inferpace.worker.workloads.generation import WATCHED, summarised, whole_text


@contextmanager
def audit_of_texts(
    audit: Callable[[Iterable[Tensors]], AbstractContextManager[SecondOpinion]],
    decoder: Decoder,
    samples: Iterable[Tensors],
) -> Iterator[SecondOpinion]:
    """What an audit of single calls makes of a decoder's samples."""

    def feed_of(sample: Tensors, shortened_by: int = 0) -> Tensors:
        tokens = whole_text(sample)
        tokens = tokens[: len(tokens) - shortened_by]
        return step_feed(decoder, tokens, 0, len(sample[WATCHED])) | zeroed_cache(decoder)

    def of_texts(compute: Computation) -> Computation:
        def outputs(sample: Tensors) -> Tensors:
            count = len(sample[WATCHED])
            rows = next(compute([feed_of(sample)]))[LOGITS].reshape(-1, decoder.vocabulary)
            if len(rows) < count:  # The file gives the last position alone.
                feeds = (feed_of(sample, back) for back in reversed(range(count)))
                rows = np.array([found[LOGITS].reshape(-1) for found in compute(feeds)])
            return summarised(rows[-count:], sample[WATCHED])

        return lambda texts: map(outputs, texts)

    with audit(map(feed_of, samples)) as opinion:
        corrected, rival = (one and of_texts(one) for one in (opinion.corrected, opinion.rival))
        yield SecondOpinion(opinion.audit, corrected, rival)
