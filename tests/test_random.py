"""Outputs that depend on a random operator are neither drifted on their values nor just right."""

import numpy as np
import openvino as ov
import pytest
from onnx import helper
from openvino import opset13

import graphs
from graphs import node
from inferpace.errors import ExitCode, Status

ROW = [1, 16]
SWITCHES = {"yes": np.array(True), "half": graphs.F32(0.5)}


def beside_a_plain_output(*nodes, inputs=None, opset=15):
    """The nodes make `y` from `x`."""
    ports = {"x": ROW} | (inputs or {})
    outputs = {"y": ROW, "plain": ROW}
    return graphs.model([*nodes, node("Tanh", "x", "plain")], ports, outputs, SWITCHES, opset)


def random_outputs(work):
    work.pin()
    outputs = work.json("baselines/m/pin.json")["outputs"]
    return {name for name, output in outputs.items() if output["random"]}


@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
def test_what_follows_a_random_operator_is_random_even_with_a_seed(work, op):
    work.single(beside_a_plain_output(node(op, "x", "r", seed=1.0), node("Add", "x r", "y")))
    assert random_outputs(work) == {"y"}


@pytest.mark.parametrize(("training", "random"), [("true", {"y"}), ("false", set())])
def test_dropout_is_random_only_while_training(work, training, random):
    dropout = node("Dropout", "x half training", "y")
    model = beside_a_plain_output(dropout, inputs={"training": (bool, [])})
    work.single(model, keys=f"inputs.training.value = {training}")
    assert random_outputs(work) == random


def test_randomness_is_found_in_a_subgraph_inside_a_function(work):
    def body(op):
        return graphs.model([node(op, "a", op)], {}, {op: ROW}).graph

    branch = node("If", "c", "b", then_branch=body("RandomNormalLike"), else_branch=body("Neg"))
    model = beside_a_plain_output(node("Noisy", "x yes", "y", domain="local"))
    opsets = list(model.opset_import)
    model.functions.append(
        helper.make_function("local", "Noisy", ["a", "c"], ["b"], [branch], opsets)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    work.single(model)
    assert random_outputs(work) == {"y"}


def test_an_ir_can_be_random_too(work):
    x = opset13.parameter(ROW, np.float32, name="x")
    drawn = opset13.random_uniform(np.array(ROW), np.float32(0), np.float32(1), "f32")
    outputs = {"y": opset13.add(x, drawn).output(0), "plain": opset13.tanh(x).output(0)}
    for name, output in outputs.items():
        output.set_names({name})
    ov.save_model(ov.Model(list(outputs.values()), [x]), "m.xml")
    work.suite("[models.m]\npath = 'm.xml'")
    assert random_outputs(work) == {"y"}


def test_a_model_that_repeats_itself_on_its_inputs_is_judged(work):
    def voice(op):
        noise = [node("RandomNormalLike", "x", "r"), node("Mul", "r noise_scale", "n")]
        nodes = [*noise, node(op, "x", "t"), node("Add", "t n", "y")]
        return graphs.model(nodes, {"x": ROW, "noise_scale": [1]}, {"y": ROW})

    work.single(voice("Tanh"))
    assert work.outcome().status is Status.UNCHECKED
    work.single(voice("Tanh"), keys="inputs.noise_scale.value = 0")
    work.pin()
    assert work.outcome().is_right
    work.write("m.onnx", voice("Sin"))
    assert work.outcome().status is Status.DRIFTED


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
