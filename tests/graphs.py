"""Small ONNX models for the tests."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

F32, F16, I64, U8 = np.float32, np.float16, np.int64, np.uint8


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), **attributes)


def model(nodes, inputs, outputs, weights=None, opset=13):
    """Ports are `name: shape` for floats, or `name: (dtype, shape)`."""

    def port(name, spec):
        dtype, shape = spec if isinstance(spec, tuple) else (F32, spec)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [port(*item) for item in inputs.items()],
        [port(*item) for item in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def weights(*shape, seed=0, dtype=F32):
    values = np.random.RandomState(seed).uniform(-1, 1, shape) / np.sqrt(shape[0])
    return values.astype(dtype)


def scaled(source, factor):
    """The same model with its first output multiplied."""
    name = source.graph.output[0].name
    for each in source.graph.node:
        each.output[:] = ["unscaled" if output == name else output for output in each.output]
    source.graph.initializer.append(numpy_helper.from_array(np.array(factor, F32), "factor"))
    source.graph.node.append(node("Mul", "unscaled factor", name))
    return source


def dense(seed=0, batch=1, output="y", width=16, dtype=F32):
    return model(
        [node("MatMul", "x w1", "h"), node("Tanh", "h", "t"), node("MatMul", "t w2", output)],
        {"x": (dtype, [batch, 32])},
        {output: (dtype, [batch, width])},
        {"w1": weights(32, 64, seed=seed, dtype=dtype), "w2": weights(64, width, dtype=dtype)},
    )


def quantise(source, target, **options):
    """The weights get 7 bits, since those of 8 saturate on a CPU without VNNI."""
    quantize_dynamic(source, target, reduce_range=True, **options)


def residual(blocks, idle=0):
    """`idle` further blocks have zero weights: they take the same time and change nothing."""
    nodes, kernels, x = [], {}, "x"
    for n in range(blocks + idle):
        kernels[f"k{n}"] = weights(32, 32, 3, 3, seed=n) * F32(n < blocks) / 3
        y = "y" if n == blocks + idle - 1 else f"s{n}"
        nodes += [
            node("Conv", f"{x} k{n}", f"c{n}", pads=[1] * 4, kernel_shape=[3, 3]),
            node("Relu", f"c{n}", f"r{n}"),
            node("Add", f"{x} r{n}", y),
        ]
        x = y
    return model(nodes, {"x": [1, 32, 24, 24]}, {"y": [1, 32, 24, 24]}, kernels)


def two_by_two():
    """Two inputs, one of rank 3, and outputs whose order is not alphabetical."""
    return model(
        [node("Sub", "b a", "zeta"), node("Relu", "a", "alpha")],
        {"b": [1, 4, 3], "a": [1, 4, 3]},
        {"zeta": [1, 4, 3], "alpha": [1, 4, 3]},
    )


def embedding():
    return model(
        [
            node("Gather", "table ids", "vectors"),
            node("Cast", "attention_mask", "keep", to=1),
            node("Unsqueeze", "keep last", "column"),
            node("Mul", "vectors column", "y"),
        ],
        {"ids": (I64, ["batch", "tokens"]), "attention_mask": (I64, ["batch", "tokens"])},
        {"y": ["batch", "tokens", 8]},
        {"table": weights(50, 8), "last": np.array([2])},
    )


def attention(penalty=-10000.0):
    """With a float mask, whose zeros become a huge bias. A `penalty` of 0 ignores the mask."""
    return model(
        [
            node("MatMul", "x wq", "q"),
            node("Transpose", "x", "xt", perm=[0, 2, 1]),
            node("MatMul", "q xt", "scores"),
            node("Sub", "one mask", "hidden"),
            node("Mul", "hidden penalty", "bias"),
            node("Add", "scores bias", "masked"),
            node("Softmax", "masked", "share", axis=2),
            node("MatMul", "share x", "y"),
        ],
        {"x": [1, 16, 32], "mask": [1, 1, 16]},
        {"y": [1, 16, 32]},
        {"wq": weights(32, 32), "one": F32(1), "penalty": F32(penalty)},
    )


def pixels():
    return model(
        [
            node("Cast", "image", "levels", to=1),
            node("Div", "levels top", "unit"),
            node("Conv", "unit k", "c", kernel_shape=[3, 3]),
            node("Relu", "c", "r"),
            node("GlobalAveragePool", "r", "y"),
        ],
        {"image": (U8, [1, 3, 64, 64])},
        {"y": [1, 16, 1, 1]},
        {"top": F32(255), "k": weights(16, 3, 3, 3)},
    )


def classifier():
    return model(
        [node("MatMul", "x w", "scores"), node("ArgMax", "scores", "label", axis=1, keepdims=0)],
        {"x": [8, 32]},
        {"scores": [8, 10], "label": (I64, [8])},
        {"w": weights(32, 10)},
    )


def layer_norm_lookalike():
    """Its means drop their axis, so it is no layer normalisation; optimisers take it for one."""
    return model(
        [
            node("ReduceMean", "x", "mean", axes=[-1], keepdims=0),
            node("Sub", "x mean", "centred"),
            node("Pow", "centred two", "square"),
            node("ReduceMean", "square", "variance", axes=[-1], keepdims=0),
            node("Add", "variance eps", "padded"),
            node("Sqrt", "padded", "deviation"),
            node("Div", "centred deviation", "normal"),
            node("Mul", "normal gain", "stretched"),
            node("Add", "stretched shift", "y"),
        ],
        {"x": [5, 5]},
        {"y": [5, 5]},
        {"two": F32(2), "eps": F32(1e-5), "gain": 1 + weights(5), "shift": weights(5, seed=1)},
    )


def antialiased_resize():
    return model(
        [helper.make_node("Resize", ["x", "", "scales"], ["y"], mode="cubic", antialias=1)],
        {"x": [1, 1, 16, 16]},
        {"y": [1, 1, 8, 8]},
        {"scales": np.array([1, 1, 0.5, 0.5], F32)},
        opset=18,
    )


def padded_max_pool():
    """ONNX Runtime 1.20 to 1.23 merge the zero padding into the pooling, which ignores it."""
    return model(
        [node("Pad", "x margins", "p"), node("MaxPool", "p", "y", kernel_shape=[2, 2])],
        {"x": [1, 4, 6, 6]},
        {"y": [1, 4, 7, 7]},
        {"margins": np.array([0, 0, 1, 1] * 2)},
    )


def image_net(shape=(1, 3, 8, 8), fixed_flatten=False):
    """With `fixed_flatten` it has its input's size built in, as many exports do."""
    flatten = (
        node("Reshape", "c flat", "f") if fixed_flatten else node("GlobalAveragePool", "c", "f")
    )
    return model(
        [node("Conv", "x k", "c", kernel_shape=[1, 1]), flatten, node("Flatten", "f", "y")],
        {"x": list(shape)},
        {"y": [shape[0], 640 if fixed_flatten else 10]},
        {"k": weights(10, 3, 1, 1)} | ({"flat": np.array([1, 640])} if fixed_flatten else {}),
    )


def leaky():
    """Each item gets a little of the batch's mean."""
    return model(
        [
            node("ReduceMean", "x", "m", axes=[0]),
            node("Mul", "m bit", "b"),
            node("Add", "x b", "y"),
        ],
        {"x": ["batch", 16]},
        {"y": ["batch", 16]},
        {"bit": F32(0.01)},
    )


def reciting(inputs, outputs):
    """Gives the arrays in `outputs`, the floats among them barely touched by the first input."""
    nodes = [
        node("Cast", next(iter(inputs)), "fed", to=1),
        node("ReduceMean", "fed", "m", keepdims=0),
    ]
    nodes.append(node("Mul", "m faint", "zero"))
    stored = {"faint": F32(1e-12)}
    for n, (name, values) in enumerate(outputs.items()):
        stored[f"v{n}"] = values
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        nodes += [node("Cast", "zero", f"z{n}", to=kind), node("Add", f"v{n} z{n}", name)]
    ports = {name: (values.dtype, list(values.shape)) for name, values in outputs.items()}
    return model(nodes, inputs, ports, stored)


def unary(op, **attributes):
    return model([node(op, "x", "y", **attributes)], {"x": [1, 16]}, {"y": [1, 16]})


def unknown_operator():
    unknown = unary("Frobnicate", domain="example")
    unknown.opset_import.append(helper.make_opsetid("example", 1))
    return unknown


def endless_loop():
    body = model(
        [node("Identity", "go", "again"), node("Sin", "v", "next")],
        {"i": (I64, []), "go": (bool, []), "v": [1, 16]},
        {"again": (bool, []), "next": [1, 16]},
    ).graph
    return model(
        [node("Loop", "trips yes x", "y", body=body)],
        {"x": [1, 16]},
        {"y": [1, 16]},
        {"trips": np.int64(2**62), "yes": np.array(True)},
    )


class Calibration:
    """Gives these samples to ONNX Runtime's quantiser."""

    def __init__(self, *samples):
        self._samples = iter(samples)

    def get_next(self):
        return next(self._samples, None)


def framed(name="n", factor=1.0):
    """Frames beyond a length are zeroed. `factor` spoils all but the first two."""
    nodes = [
        node("Unsqueeze", f"{name} axes", "limit"),
        node("Less", "frames limit", "valid"),
        node("Cast", "valid", "keep", to=1),
        node("Mul", "x gains", "h"),
        node("Mul", "h keep", "y"),
    ]
    gains = np.array([1, 1] + [factor] * 38, F32).reshape(40, 1)
    stored = {"axes": np.array([1, 2]), "frames": np.arange(40).reshape(40, 1), "gains": gains}
    return model(nodes, {"x": [1, 40, 8], name: (I64, [1])}, {"y": [1, 40, 8]}, stored)


def masked(seed, keep, fill=-1e9, additive=False):
    last = node("Add", "logits bias", "y") if additive else node("Where", "keep logits fill", "y")
    stored = {"w": weights(32, 24, seed=seed), "keep": keep, "fill": F32(fill)}
    stored["bias"] = np.where(keep, 0, fill).astype(F32)
    ports = {"x": [1, len(keep), 32]}, {"y": [1, *keep.shape]}
    return model([node("MatMul", "x w", "logits"), last], *ports, stored)


MASKS = {
    "one value": np.arange(24)[None] > 0,
    "most values": np.arange(24)[None] > 19,
    "every row and column": np.triu(np.ones((24, 24), bool), 1),
}


def detector(score=1.0, kind="f32", anchors=100, last_axis=False):
    """Four rows of box values up to 640, and four of scores up to 1."""
    gains = np.array([640] * 4 + [score] * 4, F32).reshape(8, 1)
    matrix, stored = 3 * weights(8, 16), {"gains": gains}
    nodes = [node("MatMul", "w x", "logits")]
    if kind == "f16":
        matrix = matrix.astype(F16)
        nodes = [
            node("Cast", "x", "half", to=TensorProto.FLOAT16),
            node("MatMul", "w half", "product"),
            node("Cast", "product", "logits", to=TensorProto.FLOAT),
        ]
    if kind == "int8":
        step = F32(np.abs(matrix).max() / 127)
        stored |= {"levels": np.rint(matrix / step).astype(np.int8), "step": step}
        nodes.insert(0, node("DequantizeLinear", "levels step", "w"))
    else:
        stored["w"] = matrix
    order = [0, 2, 1] if last_axis else [0, 1, 2]
    nodes += [node("Sigmoid", "logits", "p"), node("Mul", "p gains", "rows")]
    nodes.append(node("Transpose", "rows", "y", perm=order))
    shape = [[1, 8, anchors][axis] for axis in order]
    return model(nodes, {"x": [1, 16, anchors]}, {"y": shape}, stored)


def chain(nodes, export="", rows=1):
    """The same outputs from so many nodes, to which a scripted backend's time is proportional."""
    steps = [node("Identity", f"t{n}", f"t{n + 1}") for n in range(nodes - 1)]
    steps.append(node("MatMul", f"t{nodes - 1} w", "y"))
    made = model(steps, {"t0": [rows, 32]}, {"y": [rows, 8]}, {"w": weights(32, 8)})
    made.doc_string = export
    return made
