"""A small residual network with seeded weights, which needs no download."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper


def build(blocks: int = 8, channels: int = 32, size: int = 56) -> ModelProto:
    """Each block is one 3×3 convolution, so the time grows in step with `blocks`."""
    random = np.random.RandomState(0)
    nodes, weights, x = [], [], "input"
    for block in range(blocks):
        kernel = random.uniform(-1, 1, (channels, channels, 3, 3)) / (3 * channels**0.5)
        weights.append(numpy_helper.from_array(kernel.astype(np.float32), f"kernel{block}"))
        nodes += [
            helper.make_node(
                "Conv", [x, f"kernel{block}"], [f"conv{block}"], pads=[1] * 4, kernel_shape=[3, 3]
            ),
            helper.make_node("Relu", [f"conv{block}"], [f"relu{block}"]),
            helper.make_node("Add", [x, f"relu{block}"], [f"sum{block}"]),
        ]
        x = f"sum{block}"
    nodes.append(
        helper.make_node("AveragePool", [x], ["features"], kernel_shape=[4, 4], strides=[4, 4])
    )
    graph = helper.make_graph(
        nodes,
        "convnet",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, channels, size, size])],
        [
            helper.make_tensor_value_info(
                "features", TensorProto.FLOAT, [1, channels, size // 4, size // 4]
            )
        ],
        weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
