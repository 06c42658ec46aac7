"""Models that take longer and give the same outputs."""

import numpy as np
from onnx import ModelProto, numpy_helper

from models.convnet import build


def convnet(blocks: int, idle: int = 0, channels: int = 32, size: int = 56) -> ModelProto:
    """The default suite's convnet, with `idle` further blocks whose weights are next to nothing."""
    model = build(blocks + idle, channels, size)
    for kernel in model.graph.initializer[blocks:]:
        faint = numpy_helper.to_array(kernel) * np.float32(1e-12)
        kernel.CopyFrom(numpy_helper.from_array(faint, kernel.name))
    return model
