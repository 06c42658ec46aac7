"""A call that preprocesses decoded pictures and then infers."""

import json
from pathlib import Path

import numpy as np

from inferpace.backends.protocol import Backend, Call
from inferpace.preprocessing import Preprocessing
from inferpace.tensors import Tensors, read_series


def end_to_end_call(backend: Backend, feed: Tensors, folder: Path) -> Call:
    """`folder` is what `models.pictures.stage_pictures` wrote."""
    pictures = next(read_series(folder / "pictures.npz"))
    stored = json.loads((folder / "plans.json").read_text(encoding="utf-8"))
    plans = [
        (name, Preprocessing(**steps | {"dtype": feed[name].dtype.name}), regions)
        for name, (steps, regions) in stored.items()
        if name in feed
    ]

    def call() -> object:
        made = {
            name: np.concatenate(
                [steps.apply(pictures[f"{name} {slot}"], r) for slot, r in enumerate(regions)]
            )
            for name, steps, regions in plans
        }
        return backend.bind(feed | made)()

    return call
