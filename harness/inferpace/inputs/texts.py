"""Feeding a model with texts, through the tokenizer that lies beside it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import TYPE_CHECKING, Self

import numpy as np

from inferpace.backends.decoding import TOKENS
from inferpace.errors import InputError
from inferpace.inputs.batches import batched
from inferpace.inputs.export_folder import TOKENIZER, ExportFolder
from inferpace.inputs.tables import Text
from inferpace.models.dimensions import Shape
from inferpace.models.graph import Ports, TensorSpec
from inferpace.tensors import Array, Tensors

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer, Encoding, Tokenizer

_SEGMENTS = re.compile("token_type|segment", re.IGNORECASE)
_LONGEST_SEQUENCE = 10**6
"""Transformers writes 1e30 where a model has no limit."""


@dataclass(frozen=True)
class TextFeed:
    """A tokenizer, and the inputs that take its token ids, mask and segments."""

    tokenizer: "CompiledTokenizer"
    ports: Mapping[str, TensorSpec]
    """By the attribute of an `Encoding` that each takes."""
    batch: int
    length: int | None
    """None: each text keeps its own."""
    longest: int
    pad_id: int
    pads_left: bool

    @classmethod
    def plan(cls, ports: Ports, shapes: Mapping[str, Shape], export: ExportFolder) -> Self:
        """The feed for a model's inputs, whose shapes decide the batch and the length."""
        tokenizer = read_tokenizer(export)
        by_role = _by_role(ports)
        batch, length = shapes.get(by_role["ids"].name) or by_role["ids"].shape or ("?", "?")
        config, own = export.config(), export.settings("tokenizer_config.json")
        limits = [own.get("model_max_length"), config.get("max_position_embeddings")]
        longest = int(min([_LONGEST_SEQUENCE, *filter(None, limits)]))
        if longest == _LONGEST_SEQUENCE and tokenizer.truncation:
            longest = tokenizer.truncation.max_length
        return cls(
            tokenizer.compile(),
            by_role,
            batch if isinstance(batch, int) else 1,
            length if isinstance(length, int) else None,
            longest,
            pad_id(export) or (tokenizer.padding.pad_id if tokenizer.padding else 0),
            own.get("padding_side") == "left",
        )

    def samples(self, texts: Iterable[Text], joined: int, *, pads: bool) -> Iterator[Tensors]:
        """The tokenised texts, of one length within each `joined` samples.

        With `pads`, every second sample is padded, if the model could ever be given such a text.
        """
        names = [port.name for port in self.ports.values()]
        return batched(self._singles(iter(texts), self.batch * joined, pads), self.batch, names)

    def _singles(self, texts: Iterator[Text], together: int, pads: bool) -> Iterator[Tensors]:
        from tokenizers import Truncation

        truncation = Truncation(self.length or self.longest)
        takes_padding = "attention_mask" in self.ports or _takes_batches(self.ports["ids"])
        for number in count():
            encodings = [
                self.tokenizer.encode(
                    (text[0], text[1]) if len(text) > 1 else text[0],
                    padding=None,
                    truncation=truncation,
                )
                for text in islice(texts, together)
            ]
            if not encodings:
                return
            length = max(len(encoding.ids) for encoding in encodings)
            if pads and takes_padding and not number % 2:
                length = min(self.longest, length + max(2, length // 3))
            yield from (self._arrays(encoding, self.length or length) for encoding in encodings)

    def _arrays(self, encoding: "Encoding", length: int) -> Tensors:
        ids = self.ports["ids"]
        if ids.table_rows and max(encoding.ids, default=0) >= ids.table_rows:
            raise InputError(
                f"{TOKENIZER} gives the token {max(encoding.ids)}, but the model has only "
                f"{ids.table_rows}. Put the model's own tokenizer beside it."
            )
        arrays = {}
        for role, port in self.ports.items():
            values = list(getattr(encoding, role))
            padding = [self.pad_id if role == "ids" else 0] * (length - len(values))
            padded = padding + values if self.pads_left else values + padding
            arrays[port.name] = np.array([padded], port.dtype)
        return arrays


def read_tokenizer(export: ExportFolder) -> "Tokenizer":
    """The tokenizer beside a model. Raises InputError if it is missing or damaged."""
    from tokenizers import Tokenizer

    if not (path := export.file(TOKENIZER)):
        raise InputError(
            f"Texts need the model's {TOKENIZER}. Put it beside the model file or, for a "
            "download, list it under `beside`."
        )
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # noqa: BLE001 - the library has no class of its own
        raise InputError(f"{path} cannot be read: {error}. Save it again.") from None


def pad_id(export: ExportFolder) -> int | None:
    """The token with which the model's texts are padded, if its configuration says."""
    return export.config().get("pad_token_id")


def padded_without_mask(ids: Array, ports: Ports, export: ExportFolder) -> Array:
    """Made-up tokens whose last quarter is padding, if the model takes batches but no mask."""
    pad, has_mask = pad_id(export), any(port.is_mask for port in ports.values())
    if pad is None or has_mask or not _takes_batches(ports[TOKENS]):
        return ids
    return np.where(np.arange(ids.shape[-1]) < 0.75 * ids.shape[-1], ids, pad).astype(ids.dtype)


def _takes_batches(ids: TensorSpec) -> bool:
    return not ids.shape or ids.shape[0] != 1


def _by_role(ports: Ports) -> dict[str, TensorSpec]:
    sequences = [port for port in ports.values() if len(port.shape or "..") == 2]
    masks = [port for port in sequences if port.is_mask]
    segments = [port for port in sequences if _SEGMENTS.search(port.name)]
    others = [p for p in sequences if p.dtype.kind in "iu" and p not in masks + segments]
    ids = [port for port in others if port.name.startswith(TOKENS)] or others
    if len(ids) != 1:
        raise InputError(
            f"Cannot tell which of {', '.join(ports)} takes token ids. Export it as `input_ids`, "
            "or give arrays in place of texts."
        )
    found = {"ids": ids, "attention_mask": masks, "type_ids": segments}
    return {role: fitting[0] for role, fitting in found.items() if fitting}
