"""A small convolutional network that every device should be able to run, for `devices --check`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from inferpace.backends.types import ModuleSource
from inferpace.models import onnx_format
from inferpace.system.serialising import dumps
from inferpace.tensors import write_arrays

_INPUT = (1, 16, 32, 32)
_POOL = 8
_FEATURES = 256


@dataclass(frozen=True)
class KnownModel:
    """One instance of the network, as ONNX and as the model file of the PyTorch backend."""

    onnx: Path
    pytorch: Path


def write_known_model(folder: Path, channels: int, seed: int | None) -> KnownModel:
    """Write the network with so many channels. Without a seed, no cache has met its weights."""
    folder.mkdir(parents=True)
    pooled = channels * (_INPUT[-1] // _POOL) ** 2
    shapes = {
        "first": (channels, _INPUT[1], 3, 3),
        "second": (channels, channels, 3, 3),
        "dense": (_FEATURES, pooled),
    }
    random = np.random.default_rng(seed)
    weights = {
        name: random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["a"], kernel_shape=[3, 3], pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "second"], ["c"], kernel_shape=[3, 3], pads=[1] * 4),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node(
            "AveragePool", ["d"], ["e"], kernel_shape=[_POOL] * 2, strides=[_POOL] * 2
        ),
        helper.make_node("Flatten", ["e"], ["f"]),
        helper.make_node("Gemm", ["f", "dense"], ["features"], transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "known",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, _INPUT)],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [1, _FEATURES])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    write_arrays(folder / "weights.npz", weights)
    script = Path(__file__).with_name("known_module.py")
    source = ModuleSource(
        str(script), "build", {"weights": "weights.npz", "pool": _POOL}, str(folder)
    )
    (folder / "source.json").write_text(dumps(source), encoding="utf-8")
    return KnownModel(onnx_format.save_generated(graph, folder), folder / "source.json")
