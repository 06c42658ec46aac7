"""Tiny decoders in the layouts of the exporters, with faults, and a tokenizer for them."""

import json

import numpy as np
import onnx
import openvino as ov
from onnx import TensorProto, helper, numpy_helper
from openvino import opset13 as ops

import graphs
from graphs import I64, node
from models.decoder import build as plain

__all__ = ["plain"]

WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "tree", "and", "then"]


def caches_of(model):
    return [port.name for port in model.graph.input if port.name.startswith("past")]


def _fed_through(model, name, nodes, **constants):
    """The model, whose nodes read `NAME'`, which these nodes make, in place of an input."""
    for one in model.graph.node:
        one.input[:] = [f"{name}'" if value == name else value for value in one.input]
    old = list(model.graph.node)
    del model.graph.node[:]
    model.graph.node.extend([*nodes, *old])
    known = {tensor.name for tensor in model.graph.initializer}
    new = (numpy_helper.from_array(np.array(v), n) for n, v in constants.items() if n not in known)
    model.graph.initializer.extend(new)
    return model


def with_scaled_cache(model, factor=0.99):
    for name in caches_of(model):
        nodes = [node("Mul", f"{name} factor", f"{name}'")]
        _fed_through(model, name, nodes, factor=np.float32(factor))
    return model


def with_positions_off_by_one(model):
    """After the prompt."""
    nodes = [
        node("ReduceMin", "position_ids", "least"),
        node("Min", "least one", "late"),
        node("Add", "position_ids late", "position_ids'"),
    ]
    return _fed_through(model, "position_ids", nodes, one=I64(1))


def with_positions_by_length(model, switch):
    """As under LongRoPE, all positions are encoded in another way once the text is that long."""
    nodes = [
        node("ReduceSum", "attention_mask", "length"),
        node("Div", "length switch", "shift"),
        node("Add", "position_ids shift", "position_ids'"),
    ]
    return _fed_through(model, "position_ids", nodes, switch=I64(switch))


def with_last_logits(model, *, as_asked=False):
    """It gives the logits of the last position or, `as_asked`, of `num_logits_to_keep`."""
    model.graph.node[-1].output[0] = "all"
    constants = {"end": [2**40], "axis": [1]} | ({} if as_asked else {"kept": [1]})
    if as_asked:
        port = helper.make_tensor_value_info("num_logits_to_keep", TensorProto.INT64, [])
        model.graph.input.append(port)
        model.graph.node.append(node("Reshape", "num_logits_to_keep axis", "kept"))
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(value, I64), name) for name, value in constants.items()
    )
    model.graph.node.extend(
        [node("Neg", "kept", "from"), node("Slice", "all from end axis", "logits")]
    )
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "kept"
    return model


def merged(with_cache=None):
    """An If between two decoders, as optimum merges them. `with_cache` replaces the second."""

    def branch(model, prefix):
        outer = {port.name for port in model.graph.input} | {
            t.name for t in model.graph.initializer
        }
        for one in model.graph.node:
            for values in (one.input, one.output):
                values[:] = [value if value in outer else prefix + value for value in values]
        for port in model.graph.output:
            port.name = prefix + port.name
        return helper.make_graph(model.graph.node, prefix, [], model.graph.output)

    whole, second = plain(), with_cache or plain()
    outputs = " ".join(port.name for port in whole.graph.output)
    branches = {"then_branch": branch(second, "then/"), "else_branch": branch(plain(), "else/")}
    del whole.graph.node[:], whole.graph.initializer[:]
    whole.graph.node.append(node("If", "use_cache_branch", outputs, **branches))
    whole.graph.initializer.extend(second.graph.initializer)
    whole.graph.input.append(
        helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    )
    return whole


def grouped_query(head_size="kv_cache_dim"):
    """As the builder of onnxruntime-genai makes them, without positions or a size of its heads."""
    past, present = (["batch", 1, length, head_size] for length in ("past_sequence", "total"))
    inputs = ["qkv", "", "", "past_key_values.0.key", "past_key_values.0.value", "lengths", "total"]
    attention = helper.make_node(
        "GroupQueryAttention",
        inputs,
        ["mixed", "present.0.key", "present.0.value"],
        domain="com.microsoft",
        num_heads=2,
        kv_num_heads=1,
    )
    nodes = [
        node("Gather", "table input_ids", "x"),
        node("MatMul", "x projection", "qkv"),
        node("ReduceSum", "attention_mask axis", "count", keepdims=0),
        node("Sub", "count axis", "last"),
        node("Cast", "last", "lengths", to=TensorProto.INT32),
        node("Shape", "attention_mask", "shape"),
        node("Gather", "shape one", "width"),
        node("Cast", "width", "total", to=TensorProto.INT32),
        attention,
        node("Add", "x mixed", "sum"),
        node("MatMul", "sum head", "logits"),
    ]
    model = graphs.model(
        nodes,
        {"input_ids": (I64, ["batch", "new"]), "attention_mask": (I64, ["batch", "total"])}
        | {"past_key_values.0.key": past, "past_key_values.0.value": past},
        {"logits": ["batch", "new", 256], "present.0.key": present, "present.0.value": present},
        {
            "table": 32 * graphs.weights(256, 32),
            "projection": graphs.weights(32, 64),
            "head": 4 * graphs.weights(32, 256),
            "axis": np.array([1]),
            "one": np.array(1),
        },
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def save_stateful(model, path, *, is_fused=True):
    """Write IR whose cache is its state, with `beam_idx`, as optimum-intel does."""
    converted = ov.Core().read_model(model.SerializeToString())
    beams = ops.parameter([-1], np.int32, name="beam_idx")
    beams.output(0).set_names({"beam_idx"})
    sinks = []
    for softmax in (one for one in converted.get_ops() if one.get_type_name() == "Softmax"):
        product, mask = softmax.input_value(0).get_node().input_values()
        queries, transposed = product.get_node().input_values()
        (use,) = softmax.output(0).get_target_inputs()
        keys, values = transposed.get_node().input_value(0), use.get_node().input_value(1)
        # Only this operator makes OpenVINO keep the cache in a precision of its own.
        fused = ops.scaled_dot_product_attention(queries, keys, values, mask, np.float32(1))
        if is_fused:
            use.get_node().output(0).replace(fused.output(0))
    for name in caches_of(model):
        port, info = converted.input(name), ov.op.util.VariableInfo()
        info.variable_id, info.data_type = name, ov.Type.f32
        info.data_shape = shape = port.get_partial_shape()
        variable = ov.op.util.Variable(info)
        empty = np.zeros([1, shape[1].get_length(), 0, shape[3].get_length()], np.float32)
        state = ops.read_value(ops.constant(empty), variable)
        port.replace(ops.gather(state, beams, 0).output(0))
        present = converted.output(name.replace("past_key_values", "present"))
        sinks.append(ops.assign(present.get_node().input_value(0).get_node(), variable))
    kept = [one for one in converted.get_parameters() if not one.friendly_name.startswith("past")]
    stateful = ov.Model([converted.output("logits").get_node()], sinks, [*kept, beams])
    path.parent.mkdir(exist_ok=True)
    ov.save_model(stateful, path, compress_to_fp16=False)


def rounded(model, bits):
    """Its matrices have so many bits, and are scaled back by DequantizeLinear."""
    matrices = {one.input[1] for one in model.graph.node if one.op_type == "MatMul"}
    nodes = []
    for tensor in [one for one in model.graph.initializer if one.name in matrices]:
        name, values = tensor.name, numpy_helper.to_array(tensor)
        scale = np.abs(values).max(axis=0) / (2 ** (bits - 1) - 1)
        tensor.CopyFrom(
            numpy_helper.from_array(np.rint(values / scale).astype(np.int8), name + "q")
        )
        model.graph.initializer.append(numpy_helper.from_array(scale, name + "s"))
        nodes.append(node("DequantizeLinear", f"{name}q {name}s", name, axis=1))
    return _fed_through(model, "nothing", nodes)


def tokenizer(size=256, *, starts=False):
    """The text of a tokenizer.json with a token for each word. With `starts`, `<s>` comes first."""
    words = ["?", "<s>", *WORDS, *(f"w{number}" for number in range(size))][:size]
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    framing = {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, second],
    }
    framing["special_tokens"] = {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}
    vocabulary = {word: number for number, word in enumerate(words)}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "post_processor": framing if starts else None,
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
        }
    )


def export(work, folder, model=None, **files):
    """Write a folder as an exporter leaves it. `files` are JSON files, by their stems."""
    onnx.save(model or plain(), work.write(f"{folder}/model.onnx", b""))
    for stem, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        work.write(f"{folder}/{stem}.json", text)
