"""A baseline is checked against other implementations, and the result that stands is used."""

import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import helper
from onnxruntime import quantization

import graphs
from graphs import F32, U8, node
from inferpace.audit import onnx_audit, witnesses
from inferpace.audit.stepping import Stepper
from inferpace.commands.explain import explain
from inferpace.errors import ExitCode, Status
from inferpace.models.onnx_network import Network
from inferpace.plan.options import parse_options
from inferpace.progress import Progress


def statuses(work, *models, **options):
    return {cell.backend: cell.status for cell in work.run(*models, **options).cells}


def audit_of(work):
    work.pin()
    return work.json("baselines/m/pin.json")["audit"]


def with_contrib(model):
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def spectrum():
    """ONNX Runtime is inexact for a length that is no power of two."""
    nodes = [node("DFT", "x", "bins", axis=1), node("Neg", "bins", "y")]
    return graphs.model(nodes, {"x": [2, 400, 1]}, {"y": [2, 400, 2]}, opset=17)


def test_where_the_reference_runtime_is_wrong_it_drifts_and_the_right_one_passes(work):
    work.single(spectrum(), "backends = ['opencv', 'onnxruntime']")
    expected = {"opencv": Status.OK, "onnxruntime": Status.DRIFTED}
    assert statuses(work) == expected
    assert audit_of(work)["corrected"] == ["DFT"]
    assert statuses(work) == expected
    found = explain(parse_options("m", backends="onnxruntime"), (), (), None, Progress())
    assert found.to_json()["culprit"]["ops"] == ["DFT"]


def test_a_wrong_shape_is_corrected_too(work):
    """ONNX Runtime leaves the dilation out of this padding."""
    pool = node("AveragePool", "x", "y", kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")
    work.single(graphs.model([pool], {"x": [1, 1, 6]}, {"y": [1, 1, 6]}, opset=19))
    assert "[1, 1, 5] instead of [1, 1, 6]" in work.outcome().reason


def test_the_known_faults_of_onnx_reference_do_not_count_against_the_runtime(work):
    nodes = [node("BatchNormalization", "x g b m v", "n"), node("Softmax", "n", "y")]
    stored = {name: 1 + graphs.weights(3, seed=n) for n, name in enumerate("gbmv")}
    work.single(graphs.model(nodes, {"x": [2, 3, 4]}, {"y": [2, 3, 4]}, stored, opset=11))
    audit = audit_of(work)
    assert audit["witnesses"] == [f"onnx.reference {onnx.__version__}"]
    assert not (audit["corrected"] or audit["disputed"] or audit["unconfirmed"])


def test_onnx_reference_has_no_say_where_it_ignores_an_input(work):
    stored = {"w": graphs.weights(1, 20, 4), "r": graphs.weights(1, 20, 5)}
    stored["lengths"] = np.array([7, 4], np.int32)
    lstm = helper.make_node("LSTM", ["x", "w", "r", "", "lengths"], ["y"], hidden_size=5)
    work.single(graphs.model([lstm], {"x": [7, 2, 4]}, {"y": [7, 1, 2, 5]}, stored, opset=14))
    audit = audit_of(work)
    assert audit["witnesses"] == ["openvino"] and not (audit["corrected"] or audit["disputed"])


def dissenting(monkeypatch, error):
    """From now on `onnx.reference` errs on Tanh."""
    honest = witnesses.onnx_reference

    def erring(stepper):
        def compute(step, feed, ours):
            results = honest(stepper).compute(step, feed, ours)
            return {name: a + F32(error * (step.op == "Tanh")) for name, a in results.items()}

        return witnesses.Witness("dissenter", compute)

    monkeypatch.setattr(witnesses, "onnx_reference", erring)


@pytest.mark.scripted
def test_a_dispute_that_does_not_move_an_output_is_no_obstacle(work, monkeypatch):
    dissenting(monkeypatch, 0.01)
    nodes = [node("Tanh", "x", "t"), node("Mul", "t faint", "f"), node("Add", "x f", "y")]
    work.single(graphs.model(nodes, {"x": [1, 16]}, {"y": [1, 16]}, {"faint": F32(1e-6)}))
    assert audit_of(work)["disputed"] == ["Tanh"] and work.outcome().is_right


@pytest.mark.scripted
def test_a_dispute_that_nobody_settles_gives_no_verdict_unless_a_bound_covers_it(work, monkeypatch):
    dissenting(monkeypatch, 0.01)
    work.single(graphs.dense())
    assert audit_of(work)["disputed"] == ["Tanh"]
    for model in (graphs.dense(), graphs.scaled(graphs.dense(), 1.01)):
        work.write("m.onnx", model)
        outcome = work.outcome()
        assert outcome.status is Status.UNCHECKED and "disagree on Tanh" in outcome.reason
    work.single(graphs.dense(), keys="tolerance = { max_abs = 0.1 }")
    assert work.outcome().is_right


@pytest.mark.scripted
def test_a_tiny_result_that_rounding_turns_to_zeros_is_not_passed(work):
    nodes = [node("LogSoftmax", "x", "logs"), node("ReduceMax", "logs", "y", axes=[1])]
    work.single(graphs.model(nodes, {"x": [2, 2]}, {"logs": [2, 2], "y": [2, 1]}))
    outcome = work.outcome("m", inputs=np.array([[0, -18], [1, -19]], F32))
    assert outcome.status is Status.UNCHECKED and "changes 'y' by 1.5e-08" in outcome.reason


def test_an_operator_that_no_witness_has_is_named(work):
    nodes = [node("Inverse", "x", "i", domain="com.microsoft"), node("Tanh", "i", "y")]
    work.single(with_contrib(graphs.model(nodes, {"x": [4, 4]}, {"y": [4, 4]})))
    assert audit_of(work)["unconfirmed"] == ["Inverse"]
    assert "unconfirmed at Inverse" in work.cli("run", "--only=drift").stdout


@pytest.mark.scripted
def test_of_a_large_model_one_node_of_each_kind_is_checked(work, monkeypatch):
    monkeypatch.setattr(onnx_audit, "_WORK_FOR_EVERY_NODE", 1)
    work.single(graphs.residual(4))
    assert "on 3 of 12 nodes, at least one of each kind" in work.pin()[0].details[0]


@pytest.mark.scripted
def test_a_pin_is_not_audited_again(work, monkeypatch):
    work.single(graphs.dense())
    work.pin()
    monkeypatch.delattr(onnx_audit, "audit")
    assert work.outcome().baseline.audit.checked == 3


def test_a_runtimes_own_warning_is_passed_on(work):
    align = node("RoiAlign", "x rois items", "y", mode="max", sampling_ratio=2)
    stored = {"rois": np.array([[0, 0, 5, 5]], F32), "items": np.array([0])}
    work.single(graphs.model([align], {"x": [1, 4, 8, 8]}, {"y": [1, 4, 1, 1]}, stored, opset=16))
    warned = [note for note in work.outcome().notes if "incorrect" in note]
    assert [note.partition("warns: The")[0][:12] for note in warned] == [
        "the runtime ",
        "the baseline",
    ]


def test_an_ir_whose_fusion_is_wrong_gets_the_unfused_result(work):
    model = ov.Core().read_model(work.write("m.onnx", graphs.layer_norm_lookalike()))
    ov.save_model(model, "m.xml", compress_to_fp16=False)
    work.suite("[models.m]\npath = 'm.xml'")
    assert audit_of(work)["corrected"] == ["fused layers"]
    assert work.run(backends="openvino").exit_code is ExitCode.FAULT


def test_a_correct_ir_is_confirmed(work):
    ov.save_model(ov.Core().read_model(work.write("m.onnx", graphs.residual(1))), "m.xml")
    work.suite("[models.m]\npath = 'm.xml'")
    audit = audit_of(work)
    assert audit["witnesses"] and not (audit["corrected"] or audit["unconfirmed"])


def quantised_operators(folder):
    """Every operator that ONNX Runtime's quantiser makes of a small network, with 7-bit weights."""
    nodes = [
        node("Conv", "x k bias", "c", kernel_shape=[3, 3], pads=[1] * 4),
        node("LeakyRelu", "c", "l"),
        node("Sigmoid", "c", "s"),
        node("Mul", "l s", "m"),
        node("Add", "m c", "a"),
        node("Concat", "a s", "j", axis=1),
        node("AveragePool", "j", "p", kernel_shape=[2, 2]),
        node("GlobalAveragePool", "p", "g"),
        node("Flatten", "g", "f"),
        node("MatMul", "f w", "h"),
        node("Gemm", "h w2 bias", "o", transB=1),
        node("Softmax", "o", "y"),
    ]
    stored = {"k": graphs.weights(4, 3, 3, 3), "bias": graphs.weights(4)}
    stored |= {"w": graphs.weights(8, 6), "w2": graphs.weights(4, 6)}
    onnx.save(graphs.model(nodes, {"x": [1, 3, 8, 8]}, {"y": [1, 4]}, stored), folder / "f.onnx")
    quantization.quantize_static(
        folder / "f.onnx",
        folder / "q.onnx",
        graphs.Calibration({"x": graphs.weights(1, 3, 8, 8)}),
        quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )
    return onnx.load(folder / "q.onnx"), {"x": graphs.weights(1, 3, 8, 8)}


def integer_products(_):
    contrib = {"domain": "com.microsoft"}
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("MatMulInteger", "q w zero w_zero", "a"),
        node("MatMulIntegerToFloat", "q w scale step zero w_zero bias", "b", **contrib),
        node("DynamicQuantizeMatMul", "x w step w_zero bias", "c", **contrib),
        node("ConvInteger", "q k zero", "d", pads=[1, 1]),
    ]
    random = np.random.RandomState(0)
    stored = {"w": random.randint(0, 255, (16, 4), U8), "k": random.randint(0, 255, (2, 3, 3), U8)}
    stored |= {"w_zero": U8(120), "step": F32(0.01), "bias": graphs.weights(4)}
    outputs = {"a": (np.int32, None), "b": None, "c": None, "d": (np.int32, None)}
    model = graphs.model(nodes, {"x": [1, 3, 16]}, outputs, stored)
    return with_contrib(model), {"x": graphs.weights(1, 3, 16)}


def few_bits(_):
    random, given = np.random.RandomState(0), {"domain": "com.microsoft", "block_size": 32}
    product = {"K": 90, "N": 5} | given
    nodes = [
        node("MatMulNBits", "x four scales", "a", bits=4, **product),
        node("MatMulNBits", "x four scales zeros", "b", bits=4, **product),
        node("MatMulNBits", "x eight scales", "c", bits=8, **product),
        node("GatherBlockQuantized", "table rows table_scales", "d", bits=4, **given),
    ]
    shapes = {"four": (5, 3, 16), "eight": (5, 3, 32), "zeros": (5, 2), "table": (5, 48)}
    stored = {name: random.randint(0, 256, shape, U8) for name, shape in shapes.items()}
    stored |= {"scales": graphs.weights(15), "table_scales": graphs.weights(5, 3)}
    model = graphs.model(nodes, {"x": [2, 90]}, dict.fromkeys("abcd"), stored | {"rows": [3, 1]})
    return with_contrib(model), {"x": graphs.weights(2, 90)}


@pytest.mark.scripted
@pytest.mark.parametrize("make", [quantised_operators, integer_products, few_bits])
def test_the_formulas_agree_with_the_runtime_where_nothing_saturates(tmp_path, make):
    model, feed = make(tmp_path)
    stepper, exact = Stepper(Network(model, tmp_path)), []
    formulas = witnesses.onnx_reference(stepper)

    def compared(step, inputs):
        ours = stepper.in_runtime(step, inputs)
        for name, array in formulas.compute(step, inputs, ours).items():
            allowed = 1 if array.dtype == U8 else 1e-4
            assert np.allclose(np.float64(array), np.float64(ours[name]), 0, allowed), step.op
        exact.append(witnesses.is_exact(step))
        return ours

    stepper.run(feed, compared)
    assert sum(exact) >= 4
