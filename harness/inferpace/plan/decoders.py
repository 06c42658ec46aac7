"""Deciding whether a model generates, and whether another file can take its texts."""

from dataclasses import replace

from inferpace.backends.decoding import LOGITS, TOKENS
from inferpace.errors import InputError
from inferpace.inputs.export_folder import ExportFolder
from inferpace.inputs.prompts import require_context
from inferpace.inputs.samples import Samples
from inferpace.models.decoders import CannotGenerate, decoder_of, is_decoder
from inferpace.models.graph import Graph
from inferpace.results.cell import GenerationInfo
from inferpace.suite.schema import Model
from inferpace.tensors import read_series
from inferpace.worker.workloads.generation import CONTINUATION, PROMPT


def as_measured(graph: Graph, spec: Model, export: ExportFolder) -> tuple[Graph, str | None]:
    """An original's graph, with a decoder if it is to generate; or why a decoder is not to."""
    try:
        generating = _with_decoder(graph, export)
    except CannotGenerate as obstacle:
        if keys := spec.keys_of_generation:
            option = f"--{keys[0].replace('_', '-')} or `{keys[0]}`"
            raise InputError(
                f"It cannot generate, since it {obstacle}. Fix that, or leave out {option}."
            ) from None
        return graph, f"this decoder {obstacle}" if is_decoder(graph) else None
    if spec.keys_of_a_call:
        return graph, "this decoder is given a shape, inputs or a task in place of --prompts"
    return generating, None


def generating_like(original: Graph, graph: Graph, export: ExportFolder) -> Graph:
    """Another file of a decoder. Raises InputError unless it generates with the same tokens."""
    try:
        graph = _with_decoder(graph, export)
    except CannotGenerate as obstacle:
        raise InputError(f"It cannot generate as its original does, since it {obstacle}.") from None
    assert graph.decoder and original.decoder
    if graph.decoder.vocabulary != original.decoder.vocabulary:
        raise InputError(
            f"It has {graph.decoder.vocabulary} tokens, and its original "
            f"{original.decoder.vocabulary}. Measure it as a model of its own."
        )
    return graph


def require_fitting(texts: Samples, graph: Graph) -> None:
    """Raise InputError unless the graph can generate these texts."""
    if not (decoder := graph.decoder):
        raise InputError("It is measured by one call, and its baseline by generating.")
    for text in texts:
        require_context(decoder, len(text[PROMPT]), len(text[CONTINUATION]))
        if (token := max(tokens.max() for tokens in text.values())) >= decoder.vocabulary:
            raise InputError(f"Its baseline has the token {token}, which it lacks.")


def which_call(samples: Samples) -> str:
    """What one call of a decoder does on the first of these samples, in words."""
    sample = next(iter(samples))
    pasts = (array for name, array in sample.items() if name.startswith("past") and array.ndim > 1)
    new, cached = sample[TOKENS].shape[-1], next((past.shape[-2] for past in pasts), 0)
    after = f"after {cached} cached" if cached else "with nothing cached"
    return f"{new} new token{'s' if new > 1 else ''} {after}"


def generation_of(samples: Samples) -> GenerationInfo | None:
    """What is generated when these samples are timed, if they are prompts."""
    if not samples.prompts:
        return None
    text = next(read_series(samples.path, samples.timed))
    return GenerationInfo(samples.prompts, len(text[PROMPT]), len(text[CONTINUATION]))


def _with_decoder(graph: Graph, export: ExportFolder) -> Graph:
    if not is_decoder(graph):
        raise CannotGenerate(f"is no decoder with '{TOKENS}', a KV cache and '{LOGITS}'")
    decoder = decoder_of(graph, export.head_size(), export.context())
    # Its comparisons only make masks. A TopK chooses experts, and so jumps, but orders no rows.
    return replace(graph, decoder=decoder, has_steps=bool(graph.selections), selections=())
