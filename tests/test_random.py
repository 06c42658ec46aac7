"""Outputs that depend on a random operator are neither drifted on their values nor just right."""

import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import helper
from openvino import opset13

import graphs
from graphs import node
from inferpace.errors import ExitCode, Status
from inferpace.models import ir_format, onnx_format

ROW = [1, 16]
SWITCHES = {
    "yes": np.array(True),
    "no": np.array(False),
    "half": graphs.F32(0.5),
    "nil": graphs.F32(0),
}


def beside_a_plain_output(*nodes, functions=(), inputs=None):
    """The nodes make `y` from `x`."""
    ports = {"x": ROW} | (inputs or {})
    model = graphs.model(
        [*nodes, node("Tanh", "x", "plain")], ports, {"y": ROW, "plain": ROW}, SWITCHES
    )
    model.functions.extend(functions)
    return model


def random_outputs(tmp_path, model, **feed):
    onnx.save(model, tmp_path / "m.onnx")
    return onnx_format.inspect(tmp_path / "m.onnx").random_outputs([feed])


def body(*nodes, inputs=None):
    return graphs.model(nodes, inputs or {}, {n.output[0]: None for n in nodes}).graph


def function(name, *nodes):
    return helper.make_function("local", name, ["a", "switch"], ["b"], nodes, [])


@pytest.mark.parametrize(
    "op",
    [
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
        "Bernoulli",
        "Multinomial",
    ],
)
def test_what_follows_a_random_operator_is_random(tmp_path, op):
    model = beside_a_plain_output(node(op, "x", "r"), node("Add", "x r", "y"))
    assert random_outputs(tmp_path, model) == {"y"}


@pytest.mark.parametrize(
    ("inputs", "fed", "random"),
    [
        (["x"], True, False),
        (["x", "half", ""], True, False),
        (["x", "half", "no"], True, False),
        (["x", "nil", "yes"], True, False),
        (["x", "", "yes"], False, True),
        (["x", "half", "training"], False, False),
        (["x", "half", "training"], True, True),
    ],
)
def test_dropout_is_random_only_while_training(tmp_path, inputs, fed, random):
    dropout = helper.make_node("Dropout", inputs, ["y", ""])
    model = beside_a_plain_output(dropout, inputs={"training": (bool, [])})
    assert random_outputs(tmp_path, model, training=np.array(fed)) == ({"y"} if random else set())


def test_subgraphs_are_followed_in_and_out(tmp_path):
    noisy = body(node("RandomNormalLike", "x", "a"), node("Abs", "x", "b"))
    calm = body(node("Neg", "x", "a"), node("Abs", "x", "b"))
    for chosen, random in (("y z", {"y"}), ("z y", set())):
        branch = node("If", "yes", chosen, then_branch=calm, else_branch=noisy)
        assert random_outputs(tmp_path, beside_a_plain_output(branch)) == random
    reading = body(node("Not", "go", "again"), node("Add", "v outer", "next"))
    loop = node("Loop", "half yes x", "y", body=reading)
    model = beside_a_plain_output(node("Bernoulli", "x", "outer"), loop)
    assert random_outputs(tmp_path, model) == {"y"}


@pytest.mark.parametrize(("switch", "random"), [("yes", {"y"}), ("no", set())])
def test_functions_are_followed_with_their_arguments(tmp_path, switch, random):
    inner = function("Inner", helper.make_node("Dropout", ["a", "", "switch"], ["b"]))
    outer = function("Outer", node("Inner", "a switch", "b", domain="local"))
    call = node("Outer", f"x {switch}", "y", domain="local")
    assert random_outputs(tmp_path, beside_a_plain_output(call, functions=[inner, outer])) == random


def test_ir_is_followed_too_even_into_a_body(tmp_path):
    def drawn():
        ends = np.float32(0), np.float32(1)
        return opset13.random_uniform(np.array(ROW), *ends, "f32")

    x, choice = opset13.parameter(ROW, np.float32), opset13.parameter([], bool)
    branch, results = opset13.if_op(choice.output(0)), [opset13.result(drawn()) for _ in range(2)]
    branch.set_then_body(ov.Model(results[:1], []))
    branch.set_else_body(ov.Model(results[1:], []))
    outputs = {
        "direct": opset13.add(x, drawn()).output(0),
        "plain": opset13.tanh(x).output(0),
        "nested": branch.set_output(*results),
    }
    for name, output in outputs.items():
        output.set_names({name})
    ov.save_model(ov.Model(list(outputs.values()), [x, choice]), tmp_path / "m.xml")
    assert ir_format.inspect(tmp_path / "m.xml", ()).random_outputs([{}]) == {"direct", "nested"}


def test_the_other_outputs_are_still_judged(work):
    model = beside_a_plain_output(node("RandomNormalLike", "x", "y"))
    work.single(model, keys="task = { kind = 'classification', output = 'y' }")
    assert "not repeatable: 'y', the task" in work.pin()[0].details[1]
    run = work.run(backends=["openvino"])
    assert (run.exit_code, list(run.cells[0].drift.tolerance_used)) == (ExitCode.OK, ["plain"])
    assert "not repeatable: 'y'" in run.cells[0].notes[0]
    model.graph.node[-1].op_type = "Sigmoid"
    work.write("m.onnx", model)
    assert work.outcome().reason.startswith("'plain' has max_abs")


def test_a_model_that_is_all_random_and_has_no_inputs_is_no_answer(work):
    work.write("m.onnx", graphs.model([node("RandomUniform", "", "y", shape=ROW)], {}, {"y": ROW}))
    run = work.run("m.onnx", backends=["openvino"])
    assert (run.cells[0].status, run.exit_code) == (Status.UNCHECKED, ExitCode.NO_ANSWER)
    assert "every output is random" in run.unanswered[0]
