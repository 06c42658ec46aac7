"""Decoders for detectors whose outputs inferpace has none built in for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def boxes_and_labels(outputs: dict[str, NDArray[Any]]) -> NDArray[Any]:
    """The Open Model Zoo's `boxes`, of two corners and a score each, and their `labels`."""
    boxes = outputs["boxes"].reshape(-1, 5)
    return np.column_stack([outputs["labels"].reshape(-1), boxes[:, 4], boxes[:, :4]])
