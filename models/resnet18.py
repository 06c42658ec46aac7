"""ResNet-18 with timm's ImageNet weights (Apache-2.0)."""

from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

SIZE = 224


def build(weights: Path) -> ModelProto:
    stored = load_file(weights)
    nodes: list[NodeProto] = []

    def node(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def conv_norm(x: str, conv: str, norm: str, stride: int) -> str:
        width = stored[f"{conv}.weight"].shape[-1]
        window = {"kernel_shape": [width] * 2, "strides": [stride] * 2, "pads": [width // 2] * 4}
        x = node("Conv", conv, x, f"{conv}.weight", **window)
        statistics = [f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var")]
        return node("BatchNormalization", norm, x, *statistics)

    def block(x: str, name: str, stride: int) -> str:
        y = node("Relu", f"{name}.act1", conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return node("Relu", f"{name}.act2", node("Add", f"{name}.add", y, x))

    x = node("Relu", "act1", conv_norm("image", "conv1", "bn1", 2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer in (1, 2, 3, 4):
        x = block(x, f"layer{layer}.0", stride=1 if layer == 1 else 2)
        x = block(x, f"layer{layer}.1", stride=1)
    x = node("Flatten", "flatten", node("GlobalAveragePool", "pool", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    used = {name for each in nodes for name in each.input}
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(stored[name], name) for name in sorted(used & stored.keys())],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
