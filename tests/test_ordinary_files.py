"""Files as exporters, converters and model zoos really write them."""

import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import TensorProto, helper, numpy_helper
from openvino import opset13

import graphs
from graphs import F32, I64, node
from inferpace.errors import ExitCode, InputError, Status


def decoder(mask_length):
    nodes = [
        node("Gather", "table input_ids", "new"),
        node("Concat", "past_key_values.0.key new", "present", axis=1),
        node("Cast", "attention_mask", "keep", to=1),
        node("MatMul", "keep present", "y"),
    ]
    ports = {
        "input_ids": (I64, ["batch_size", "sequence_length"]),
        "attention_mask": (I64, ["batch_size", mask_length]),
        "past_key_values.0.key": ["batch_size", "past_sequence_length", 8],
    }
    return graphs.model(nodes, ports, {"y": None}, {"table": graphs.weights(30, 8)})


@pytest.mark.scripted
@pytest.mark.parametrize("past", [0, 7])
@pytest.mark.parametrize(
    "mask_length",
    ["past_sequence_length + sequence_length", "past_sequence_length + 1", "total_sequence_length"],
)
def test_sizes_are_given_by_name_and_their_sums_worked_out(work, mask_length, past):
    work.write("m.onnx", decoder(mask_length))
    with pytest.raises(InputError, match="--shape sequence_length=N,past_sequence_length=N with"):
        work.outcome("m.onnx")
    outcome = work.outcome("m.onnx", shape=f"sequence_length=5, past_sequence_length={past}")
    assert outcome.is_right and outcome.shapes["attention_mask"] == [1, 5 + past]


@pytest.mark.scripted
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("sequence_lenght=5", "Did you mean 'sequence_length'"),
        ("batch_size=0,sequence_length=5,past_sequence_length=1", "nothing to compute"),
        ("sequence_length=0,past_sequence_length=0", "nothing to compute"),
    ],
)
def test_a_size_that_cannot_be_meant_is_refused(work, shape, message):
    work.write("m.onnx", decoder("total_sequence_length"))
    with pytest.raises(InputError, match=message):
        work.outcome("m.onnx", shape=shape)


@pytest.mark.scripted
def test_the_zoos_folders_feed_inputs_by_their_number(work):
    work.write("zoo/m.onnx", graphs.two_by_two())
    for sample in range(11):
        for name, value in (("input_0", 5 + sample), ("input_1", 2), ("output_0", 0)):
            tensor = numpy_helper.from_array(np.full((1, 4, 3), value, F32), "data")
            work.write(f"zoo/test_data_set_{sample}/{name}.pb", tensor.SerializeToString())
    assert work.outcome("zoo/m.onnx", inputs="zoo").baseline.samples == 11
    work.suite("[models.m]\npath = 'zoo/m.onnx'\ndata = 'zoo/test_data_set_10'")
    work.pin()
    assert work.json("baselines/m/pin.json")["outputs"]["zeta"]["high"] == 13
    work.write("zoo/test_data_set_10/input_1.pb", b"\x08\x01\x08")
    with pytest.raises(InputError, match=r"input_1\.pb is truncated"):
        work.outcome()


def zipped_classifier(seed, classes="bac"):
    ml, labels = {"domain": "ai.onnx.ml"}, {"classlabels_strings": list(classes)}
    coefficients = graphs.weights(12, seed=seed).tolist()
    nodes = [
        node(
            "LinearClassifier",
            "x",
            "label p",
            coefficients=coefficients,
            intercepts=[0.0] * 3,
            **labels,
            **ml,
        ),
        node("ZipMap", "p", "scores", **labels, **ml),
    ]
    model = graphs.model(nodes, {"x": [None, 4]}, {"label": (object, [None])})
    scalar = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, scalar))
    model.graph.output.append(helper.make_value_info("scores", maps))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return model


def test_scikit_learns_maps_and_text_labels_are_judged(work):
    work.single(zipped_classifier(0))
    work.pin()
    outcome = work.outcome()
    assert outcome.is_right and not outcome.baseline.audit.unconfirmed
    work.write("m.onnx", zipped_classifier(1))
    assert work.outcome().drift.tolerance_used["scores"] > 1
    renamed = zipped_classifier(0)
    renamed.graph.node[1].CopyFrom(zipped_classifier(0, "yxz").graph.node[1])
    work.write("m.onnx", renamed)
    assert work.outcome().reason.startswith("'scores.keys'")


def test_a_sequence_is_judged_with_the_shapes_of_its_items(work):
    def splitting(sizes):
        split = node("SplitToSequence", "x sizes", "y")
        model = graphs.model([split], {"x": [9]}, {}, {"sizes": np.array(sizes)})
        model.graph.output.append(helper.make_tensor_sequence_value_info("y", 1, None))
        return model

    work.single(splitting([4, 5]))
    work.pin()
    assert work.run().exit_code is ExitCode.OK
    work.write("m.onnx", splitting([5, 4]))
    assert work.outcome().status is Status.DRIFTED


@pytest.mark.scripted
def test_a_functions_local_name_does_not_hide_an_input(work):
    two = node("Constant", "", "gain", value=numpy_helper.from_array(np.array(2, F32)))
    nodes = [node("Double", "x", "t", domain="local"), node("Mul", "t gain", "y")]
    model = graphs.model(nodes, {"x": [1, 16], "gain": [1, 16]}, {"y": [1, 16]})
    body, opsets = [two, node("Mul", "a gain", "b")], list(model.opset_import)
    model.functions.append(helper.make_function("local", "Double", ["a"], ["b"], body, opsets))
    model.opset_import.append(helper.make_opsetid("local", 1))
    work.single(model)
    assert work.outcome().is_right


def two_heads(x, first, second, width=7):
    nodes = [node("MatMul", f"{x} a", first), node("MatMul", f"{x} b", second)]
    stored = {"a": graphs.weights(10, 4), "b": graphs.weights(10, width, seed=1)}
    return graphs.model(nodes, {x: ["N", 10]}, {second: ["N", width], first: ["N", 4]}, stored)


@pytest.mark.parametrize("head", ["head.onnx", "head.xml"])
def test_renamed_inputs_and_outputs_are_paired_by_their_shapes(work, head):
    work.write("base.onnx", two_heads("x", "boxes", "classes"))
    converted = ov.Core().read_model(
        work.write("head.onnx", two_heads("input:0", "out:1", "out:0"))
    )
    ov.save_model(converted, "head.xml", compress_to_fp16=False)
    result = work.compare("base.onnx", head, backends="openvino")
    assert result.exit_code is ExitCode.OK and "has 'out:1' in place of 'boxes'" in str(
        result.cells[0].remarks
    )


@pytest.mark.scripted
def test_where_shapes_leave_a_doubt_the_user_says_which_is_which(work):
    work.single(two_heads("x", "boxes", "classes", width=4))
    work.write("head.onnx", two_heads("x", "p", "q", width=4))
    with pytest.raises(InputError, match="--rename q=classes"):
        work.compare("m.onnx", "head.onnx")
    for rename, code in (("p=boxes", ExitCode.OK), ("p=classes", ExitCode.FAULT)):
        assert work.compare("m.onnx", "head.onnx", renames=rename).exit_code is code
    work.pin()
    work.single(onnx.load("head.onnx"), keys="rename = { p = 'boxes', q = 'classes' }")
    assert work.outcome().is_right


@pytest.mark.scripted
@pytest.mark.parametrize(
    ("batch", "rows", "shape", "samples", "words"),
    [
        ("N", 40, None, 40, "40 samples; for one batch, give --shape 'x[40,32]'"),
        ("N", 40, "x[40,32]", 1, None),
        ("N", 8, None, 1, "one batch; for 8 samples, give --shape 'x[1,32]'"),
        ("N", 8, "x[1,32]", 8, None),
        (1, 8, None, 8, None),
        ("tokens", 40, None, 1, None),
    ],
)
def test_rows_are_samples_or_one_batch_and_a_note_says_which(
    work, batch, rows, shape, samples, words
):
    work.write("m.onnx", graphs.dense(batch=batch))
    np.save("x.npy", graphs.weights(rows, 32))
    outcome = work.outcome("m.onnx", inputs="x.npy", shape=shape)
    assert outcome.is_right and outcome.baseline.samples == samples
    assert [note.partition("taken as ")[2] for note in outcome.notes] == [words] * bool(words)


def test_a_stateful_model_starts_every_call_from_its_first_state(work):
    """Its state is a cache that grows, as a decoder's does."""
    x = opset13.parameter([1, 2048], F32, name="x")
    info = ov.op.util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = (
        ov.PartialShape([-1, 2048]),
        ov.Type.f32,
        "c",
    )
    variable = ov.op.util.Variable(info)
    past = opset13.read_value(opset13.constant(np.zeros((1, 2048), F32)), variable)
    cache = opset13.concat([past, x], 0)
    y = opset13.reduce_sum(opset13.tanh(cache), np.array([0]))
    ov.save_model(ov.Model([opset13.result(y)], [opset13.assign(cache, variable)], [x]), "m.xml")
    assert work.outcome("m.xml", backend="openvino", only=None, quick=True).is_right
