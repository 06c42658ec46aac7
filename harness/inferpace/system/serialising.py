"""The one way from typed values to JSON and back."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel

T = TypeVar("T")

FORMAT = 1
"""The version of every stored format, and of `--json`."""
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""What reading JSON raises if it is damaged, or does not fit its type."""


def to_plain(value: object) -> Any:
    """The value as dictionaries, sequences, strings and numbers."""
    return msgspec.to_builtins(value, enc_hook=_encode_other)


def from_plain(plain: object, kind: type[T]) -> T:
    """The value of that type which `to_plain` would turn into this."""
    return msgspec.convert(plain, kind, dec_hook=_decode_other)


def dumps(value: object, indent: int | None = None) -> str:
    """The value as JSON, with a final newline."""
    # msgspec's own writer would turn NaN into null, and refuses a file name that is not Unicode.
    return json.dumps(to_plain(value), indent=indent, allow_nan=False) + "\n"


def digest(*values: object) -> str:
    """A short hash of these values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(to_plain(values), sort_keys=True).encode()).hexdigest()[:16]


def loads(text: bytes, kind: type[T]) -> T:
    """The value of that type in some JSON. Raises one of UNREADABLE."""
    return msgspec.json.decode(text, type=kind, dec_hook=_decode_other)


def _encode_other(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, msgspec.Raw):
        return json.loads(bytes(value))
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    raise NotImplementedError(f"{type(value)} has no form in JSON")


def _decode_other(kind: Any, plain: Any) -> object:
    return kind.model_validate(plain) if issubclass(kind, BaseModel) else kind(plain)
