"""The workload that includes the preprocessing of images."""

import importlib.util
import json
from dataclasses import asdict
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import ClassVar

import numpy as np

from inferpace import metrics
from inferpace.backends.base import Backend
from inferpace.backends.types import Call
from inferpace.tensors import Tensors, read_series, write_series
from inferpace.worker.workloads.base import Inputs, NotApplicable, Statistics, Workload


class EndToEnd(Workload):
    """Preprocessing the first sample's decoded images, and then one inference."""

    name = "end_to_end"
    statistics: ClassVar[Statistics] = {metrics.END_TO_END: median}

    def stage(self, inputs: Inputs, folder: Path) -> None:
        if not inputs.images:
            raise NotApplicable("images as inputs")
        steps = {}
        images: Tensors = {}
        for feed in inputs.images:
            batch = inputs.shapes[feed.name][0]
            items = list(islice(cycle(islice(feed.items(), batch)), batch))
            steps[feed.name] = asdict(feed.preprocessing), [region for _, region in items]
            images |= {f"{feed.name} {slot}": image for slot, (image, _) in enumerate(items)}
        write_series(folder / "images.npz", [images])
        (folder / "steps.json").write_text(json.dumps(steps), encoding="utf-8")

    def unit(self, backend: Backend, feed: Tensors, folder: Path) -> Call:
        if not importlib.util.find_spec("PIL"):
            raise NotApplicable("Pillow in that interpreter")
        from inferpace.worker.preprocessing import Preprocessing

        images = next(read_series(folder / "images.npz"))
        stored = json.loads((folder / "steps.json").read_text(encoding="utf-8"))
        inputs = [
            (name, Preprocessing(**steps | {"dtype": feed[name].dtype.name}), regions)
            for name, (steps, regions) in stored.items()
            if name in feed
        ]

        def call() -> object:
            preprocessed = {
                name: np.concatenate(
                    [steps.apply(images[f"{name} {slot}"], r) for slot, r in enumerate(regions)]
                )
                for name, steps, regions in inputs
            }
            return backend.bind(feed | preprocessed)()

        return call
