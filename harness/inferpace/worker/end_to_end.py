"""A call that preprocesses decoded images and then infers."""

import json
from pathlib import Path

import numpy as np

from inferpace.backends.base import Backend, Call
from inferpace.tensors import Tensors, read_series
from inferpace.worker.preprocessing import Preprocessing


def end_to_end_call(backend: Backend, feed: Tensors, folder: Path) -> Call:
    """`folder` is what `models.images.stage_images` wrote."""
    images = next(read_series(folder / "images.npz"))
    stored = json.loads((folder / "plans.json").read_text(encoding="utf-8"))
    plans = [
        (name, Preprocessing(**steps | {"dtype": feed[name].dtype.name}), regions)
        for name, (steps, regions) in stored.items()
        if name in feed
    ]

    def call() -> object:
        made = {
            name: np.concatenate(
                [steps.apply(images[f"{name} {slot}"], r) for slot, r in enumerate(regions)]
            )
            for name, steps, regions in plans
        }
        return backend.bind(feed | made)()

    return call
