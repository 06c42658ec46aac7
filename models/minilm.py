"""Sentences for all-MiniLM-L6-v2 (Apache-2.0)."""

from collections.abc import Iterator
from pathlib import Path

from tokenizers import Padding, Tokenizer, Truncation

TOKENS = 32
SENTENCES = (
    "The night train to Vienna left forty minutes late because snow had drifted across the "
    "points, and nobody on the platform seemed to mind very much at all.",
    "How do I reset the password of my router without losing its settings?",
    "Knead the dough until it is smooth, then let it rise for an hour in a warm place.",
    "Revenue fell by 3.2% in the third quarter, while costs stayed flat.",
)


def sentences(tokenizer: Path) -> Iterator[dict[str, list[list[int]]]]:
    """Each padded to the same length, so that one compiled model serves them all."""
    encoder = Tokenizer.from_file(str(tokenizer)).compile()
    padding, truncation = Padding(length=TOKENS), Truncation(TOKENS)
    for sentence in SENTENCES:
        encoded = encoder.encode(sentence, padding=padding, truncation=truncation)
        yield {
            "input_ids": [encoded.ids],
            "attention_mask": [encoded.attention_mask],
            "token_type_ids": [encoded.type_ids],
        }
