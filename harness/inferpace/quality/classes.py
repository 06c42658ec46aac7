"""From labels as people write them to the numbers of a model's classes."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from inferpace.errors import InputError, suggest
from inferpace.inputs.listing import Listing
from inferpace.tensors import Array

_NUMBER = re.compile(r"-?\d+(\.\d+|,00?)?(e[-+]?\d+)?", re.IGNORECASE)
_MOST_SUGGESTED = 20
_HOW_TO_NAME = "List the names in the order of the model's outputs, with --classes or `classes`."


def class_numbers(listing: Listing, names: Mapping[int, str], count: int | None) -> Array:
    """Each item's class. `count` is the number of the model's classes, if its output tells."""
    if count and names and len(names) != count:
        raise InputError(f"There are {len(names)} class names for the model's {count} classes.")
    labels = [_plain(label) for label in listing.labels]
    index = _index(names)
    # Classes may be called 1 to 5, and then a 1 is no number.
    are_names = all(str(label).casefold() in index for label in set(labels))
    numbers: dict[int | str, int] = {}
    for place, label in enumerate(labels):
        if label in numbers:
            continue
        if isinstance(label, int) and not are_names:
            numbers[label] = label
            if not 0 <= label < (count or 2**31):
                classes = f"classes count from 0{f' to {count - 1}' if count else ''}"
                raise InputError(f"{listing.place(place)}: there is no class {label}; {classes}.")
        elif len(found := index.get(str(label).casefold(), set())) == 1:
            (numbers[label],) = found
        else:
            raise InputError(f"{listing.place(place)}: {_unknown(str(label), found, names)}")
    return np.array([numbers[label] for label in labels])


def by_folder_order(listing: Listing, count: int | None) -> dict[int, str]:
    """The names of class folders in alphabetical order, if there is one for every class."""
    folders = sorted(set(listing.labels)) if listing.origin.is_dir() else []
    are_numbers = all(isinstance(_plain(name), int) for name in folders)
    return dict(enumerate(folders)) if len(folders) == count and not are_numbers else {}


def _plain(label: Any) -> int | str:
    """A number or a name. Spreadsheets write 1 as 1.0, and arrays may have a row for a label."""
    if isinstance(label, list) and len(label) == 1:
        return _plain(label[0])
    if isinstance(label, list) and label.count(1) == 1 and label.count(0) == len(label) - 1:
        return label.index(1)
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str) and _NUMBER.fullmatch(label.strip()):
        label = float(label.replace(",", "."))
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    return str(label).strip()


def _index(names: Mapping[int, str]) -> dict[str, set[int]]:
    """The classes that each spelling may mean. A whole name wins over a part of another."""
    whole, parts = defaultdict(set), defaultdict(set)
    for number, name in names.items():
        whole[str(_plain(name)).casefold()].add(number)
        for part in name.casefold().split(","):  # As in ImageNet's "tench, Tinca tinca".
            parts[part.strip()].add(number)
            parts[part.strip().replace(" ", "_")].add(number)
    return {**parts, **whole}


def _unknown(label: str, candidates: set[int], names: Mapping[int, str]) -> str:
    if candidates:
        return f"'{label}' may be any of the classes {sorted(candidates)}. Write its number."
    if not names:
        return f"the label '{label}' is no number, and the classes have no names. {_HOW_TO_NAME}"
    fix = suggest(label, names.values())
    is_short = len(names) <= _MOST_SUGGESTED or not fix.startswith("Choose")
    return f"there is no class '{label}'. {fix + ' ' if is_short else ''}{_HOW_TO_NAME}"
