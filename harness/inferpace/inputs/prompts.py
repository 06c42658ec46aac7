"""A decoder's samples: given prompts, built-in ones or seeded tokens, at the stated lengths."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from inferpace.backends.types import Decoder
from inferpace.errors import InputError
from inferpace.inputs.export_folder import TOKENIZER, ExportFolder
from inferpace.inputs.samples import PromptOrigin, Samples, store_samples
from inferpace.inputs.tables import is_table, read_prompts
from inferpace.inputs.texts import read_tokenizer
from inferpace.models.sources import fetch
from inferpace.suite.inputs import InputSpec
from inferpace.suite.project import Project
from inferpace.suite.sources import Source
from inferpace.worker.workloads.generation import CONTINUATION, PROMPT

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

_DEFAULT_TOKENS = 32
_SEEDED_PROMPTS = 8
_MOST_PADDING = 0.1
"""Of a model's vocabulary, which is often rounded up to a multiple of 8 or more."""

Tokens = list[int]


def make_prompts(spec: InputSpec, decoder: Decoder, export: ExportFolder, path: Path) -> Samples:
    """Write a sample for each prompt. Its continuation is seeded, until a baseline gives one."""
    usual = min(_DEFAULT_TOKENS, (decoder.context or 2 * _DEFAULT_TOKENS) // 2)
    new = spec.new_tokens or usual
    length = spec.prompt_tokens or (None if spec.prompts else usual)
    require_context(decoder, length or 1, new)
    random = np.random.RandomState(spec.seed)
    prompts, start = _tokenised(spec, decoder, export)
    if length:
        seeded = spec.samples if "samples" in spec.model_fields_set else _SEEDED_PROMPTS
        filler = random.randint(0, decoder.vocabulary, (len(prompts) or seeded, length))
        prompts = list(_of_length(prompts, start, filler.tolist()))
    count, prompts = len(prompts), _distinct(prompts)
    alike = f"at {length} tokens, only {len(prompts)} of the {count} prompts differ"
    require_context(decoder, max(map(len, prompts)), new)
    continuations = random.randint(0, decoder.vocabulary, (len(prompts), new), np.int64)
    series = (
        {PROMPT: np.array(prompt, np.int64), CONTINUATION: continuation}
        for prompt, continuation in zip(prompts, continuations, strict=True)
    )
    samples = replace(store_samples(path, series), notes=(alike,) if len(prompts) < count else ())
    if spec.prompts:
        return replace(samples, prompts="given")
    origin: PromptOrigin = "built in" if export.file(TOKENIZER) else "seeded"
    return replace(samples, prompts=origin, made_up=(PROMPT,))


def require_context(decoder: Decoder, prompt: int, new: int) -> None:
    """Raise InputError if a prompt of so many tokens and its new ones are more than it takes."""
    if decoder.context and prompt + new > decoder.context:
        raise InputError(
            f"A prompt of {prompt} tokens and {new} new ones exceed its context of "
            f"{decoder.context}. Lower --prompt-tokens or --new-tokens."
        )


def _tokenised(
    spec: InputSpec, decoder: Decoder, export: ExportFolder
) -> tuple[list[Tokens], Tokens]:
    """The tokens of the prompts, and those with which the tokenizer starts any text."""
    texts = _read(export.project, spec.prompts) if spec.prompts else _built_in()
    if not (spec.prompts or export.file(TOKENIZER)):
        return [], []
    tokenizer = read_tokenizer(export).compile()
    _require_same_vocabulary(tokenizer, decoder.vocabulary)

    def encoded(text: str, *, with_special: bool) -> Tokens:
        found = tokenizer.encode(
            text, add_special_tokens=with_special, padding=None, truncation=None
        )
        return list(found.ids)

    framed, bare = (encoded("a", with_special=choice) for choice in (True, False))
    start = framed[: framed.index(bare[0])] if bare and bare[0] in framed else []
    prompts = []
    for number, text in enumerate(texts, 1):
        if not (tokens := encoded(text, with_special=False)):
            raise InputError(f"Prompt {number} has no tokens. Delete it.")
        if max(tokens) >= decoder.vocabulary:
            raise InputError(f"Prompt {number} has the token {max(tokens)}, which the model lacks.")
        # A chat template writes the start itself.
        prompts.append(tokens if tokens[: len(start)] == start else start + tokens)
    return _distinct(prompts), start


def _distinct(prompts: list[Tokens]) -> list[Tokens]:
    """The prompts without repeats, which would count as further evidence."""
    return list(map(list, dict.fromkeys(map(tuple, prompts))))


def _of_length(prompts: Sequence[Tokens], start: Tokens, filler: list[Tokens]) -> Iterator[Tokens]:
    """Each prompt's end, after as much of the other prompts and of its filler as it takes.

    A prompt is never repeated to fill it up: a model would copy it, and any model does that well.
    """
    if not prompts:
        yield from filler
    for number, own_filler in zip(range(len(prompts)), filler, strict=False):
        earlier = (prompts[number - back][len(start) :] for back in range(len(prompts)))
        backwards = chain.from_iterable(map(reversed, chain(earlier, [own_filler])))
        kept = start[: len(own_filler) - 1]
        yield kept + list(islice(backwards, len(own_filler) - len(kept)))[::-1]


def _read(project: Project, source: Source) -> list[str]:
    path = fetch(project, source)
    if source.is_local:
        project.consulted.add(path)
    if not is_table(path):
        raise InputError(
            f"Cannot tell how {path} holds its prompts. Give a .txt file with one to a line, or a "
            ".jsonl or .csv file with a `prompt` column."
        )
    return read_prompts(path)


def _built_in() -> list[str]:
    return (resources.files(__package__) / "prompts.txt").read_text(encoding="utf-8").splitlines()


def _require_same_vocabulary(tokenizer: "CompiledTokenizer", vocabulary: int) -> None:
    plain, whole = (tokenizer.get_vocab_size(with_added_tokens=added) for added in (False, True))
    is_padded = vocabulary % 8 == 0 and whole >= (1 - _MOST_PADDING) * vocabulary
    if plain > vocabulary or (whole < vocabulary and not is_padded):
        raise InputError(
            f"Its {TOKENIZER} has {whole} tokens, but the model has {vocabulary}. Put the model's "
            "own tokenizer beside it."
        )
