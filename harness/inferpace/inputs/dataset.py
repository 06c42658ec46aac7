"""All of a model's labelled items. They are made into samples anew on each pass, never stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from inferpace.errors import InputError
from inferpace.inputs.arrays import zipped
from inferpace.inputs.given import Given, Recipe, data_files, gather, require_one_order
from inferpace.inputs.image_files import is_single_image
from inferpace.inputs.listing import Listing, read_labels
from inferpace.inputs.samples import stream_samples
from inferpace.system.files import sha256
from inferpace.system.serialising import digest
from inferpace.tensors import Tensors

_SAMPLES = 16
"""So many are judged element by element, pinned and timed, unless the suite gives `samples`."""


@dataclass(frozen=True)
class Dataset:
    """Labelled items, and the recipe that turns them into a model's samples."""

    recipe: Recipe
    listing: Listing
    together: int
    """The items in each part that the recipe gives, before `batch` joins parts."""
    given: Given
    """What is known of the items, without their values."""

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        """Read the labels. Raises InputError unless there is exactly one for each item."""
        project, spec = recipe.project, recipe.spec
        assert spec.labels
        listing = read_labels(project, spec.labels, spec.data)
        if not listing.names_items:
            listing = _with_its_images(listing, recipe)
        if listing.names_items and spec.generate:
            raise InputError(f"{listing.origin} names its own items. Remove `generate`.")
        recipe = replace(recipe, listing=listing if listing.names_items else None)
        given = gather(recipe)
        if any(feed.spec.regions for feed in given.images):
            raise InputError("A label is for a whole image. Remove `preprocess.regions`.")
        together = given.together if listing.names_items else _items_in_a_part(listing, given)
        return cls(recipe, listing, together, replace(given, sources=[]))

    def __len__(self) -> int:
        return len(self.listing.labels)

    @property
    def batch(self) -> int:
        """The items in each sample. The last is filled by repeating some."""
        return self.together * (self.recipe.spec.batch or 1)

    def selection(self) -> Recipe:
        """The recipe for an even selection of the items."""
        spec = self.recipe.spec
        samples = spec.samples if "samples" in spec.model_fields_set else _SAMPLES
        if self.recipe.listing:
            chosen = _evenly(len(self), samples * self.batch)
            return replace(self.recipe, listing=self.listing.only(chosen))
        parts = math.ceil(len(self) / self.together)
        return replace(self.recipe, chosen=frozenset(_evenly(parts, samples * (spec.batch or 1))))

    def samples(self) -> Iterator[Tensors]:
        """All the items, in order, as samples."""
        return stream_samples(replace(self.recipe, pads_texts=False))

    def digest(self) -> str:
        """A hash of the labels and of the items as they lie on disk, before any preprocessing."""
        listing = self.listing
        return digest(
            list(listing.labels), listing.categories, listing.texts, sha256(*self.given.files)
        )


def _evenly(count: int, wanted: int) -> list[int]:
    wanted = min(count, wanted)
    return [int((number + 0.5) * count / wanted) for number in range(wanted)]


def _with_its_images(listing: Listing, recipe: Recipe) -> Listing:
    """Labels for a folder of images, with those files, which are counted without decoding."""
    files = [file for source in recipe.spec.data for file in data_files(recipe.project, source)]
    require_one_order(files)
    if not (files and all(map(is_single_image, files))):
        return listing
    _require_count(listing, len(files))
    return replace(listing, files=files)


def _items_in_a_part(listing: Listing, given: Given) -> int:
    if not given.sources:
        raise InputError(
            f"{listing.origin} has labels alone. Give the items too, with --inputs or `data`."
        )
    if given.count:
        _require_count(listing, given.count())
        return given.together
    rows = [len(np.atleast_1d(next(iter(part.values())))) for part in zipped(given.sources)]
    is_by_row = len(rows) != len(listing.labels) == sum(rows) and len(set(rows)) == 1
    _require_count(listing, sum(rows) if is_by_row else len(rows))
    return rows[0] if is_by_row else 1


def _require_count(listing: Listing, items: int) -> None:
    labels = len(listing.labels)
    if labels > items:
        problem = f"{listing.place(items)} is the first that has no item"
    elif labels < items:
        problem = (
            f"they end at {listing.place(labels - 1)}" if labels else f"{listing.origin} is empty"
        )
    else:
        return
    raise InputError(
        f"There are {labels} labels for {items} items; {problem}. Give one for each, in order."
    )
