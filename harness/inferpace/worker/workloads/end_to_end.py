"""The workload that includes the preprocessing of images."""

import importlib.util
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

import numpy as np

from inferpace import metrics
from inferpace.backends.base import Backend
from inferpace.backends.types import Call
from inferpace.tensors import Array, Tensors, read_series, write_series
from inferpace.worker.workloads.base import (
    ImageInput,
    Inputs,
    NotApplicable,
    Statistics,
    Units,
    Workload,
)

_MOST_BYTES = 2**27
"""Of decoded images, which each worker holds in memory."""


class EndToEnd(Workload):
    """Preprocessing a sample's decoded images, and then one inference."""

    name = "end_to_end"
    statistics: ClassVar[Statistics] = {metrics.END_TO_END: median}

    def stage(self, inputs: Inputs, folder: Path) -> None:
        if not inputs.images:
            raise NotApplicable("images as inputs")
        write_series(folder / "images.npz", _first_samples(inputs))
        steps = {feed.name: asdict(feed.preprocessing) for feed in inputs.images}
        (folder / "steps.json").write_text(json.dumps(steps), encoding="utf-8")

    def units(self, backend: Backend, feeds: Sequence[Tensors], folder: Path) -> Units:
        if not importlib.util.find_spec("PIL"):
            raise NotApplicable("Pillow in that interpreter")
        from inferpace.worker.preprocessing import Preprocessing

        stored = json.loads((folder / "steps.json").read_text(encoding="utf-8"))
        inputs = {
            name: Preprocessing(**steps | {"dtype": feeds[0][name].dtype.name})
            for name, steps in stored.items()
            if name in feeds[0]
        }

        def unit(sample: Tensors) -> Call:
            items = {name: list(_items(sample, name, len(feeds[0][name]))) for name in inputs}

            def call() -> object:
                preprocessed = {
                    name: np.concatenate([steps.apply(*item) for item in items[name]])
                    for name, steps in inputs.items()
                }
                return backend.bind(feeds[0] | preprocessed)()

            return call

        return Units.on(backend, list(map(unit, read_series(folder / "images.npz"))))


def _first_samples(inputs: Inputs) -> Iterator[Tensors]:
    """The images and regions of as many samples as are timed, or as fit."""
    items = {feed.name: _over_and_over(feed) for feed in inputs.images}
    size = 0
    for _ in inputs.timed:
        sample: Tensors = {}
        for name, upcoming in items.items():
            for slot in range(inputs.shapes[name][0]):
                image, region = next(upcoming)
                sample |= {f"{name} {slot}": image, f"{name} {slot} region": np.array(region or ())}
        yield sample
        if (size := size + sum(array.nbytes for array in sample.values())) > _MOST_BYTES:
            return


def _over_and_over(feed: ImageInput) -> Iterator[tuple[Array, Any]]:
    while True:
        yield from feed.items()


def _items(sample: Tensors, name: str, batch: int) -> Iterator[tuple[Array, Any]]:
    for slot in range(batch):
        yield sample[f"{name} {slot}"], sample[f"{name} {slot} region"].tolist() or None
