"""A quantised file is first held to itself, and only then to its original."""

import numpy as np
import openvino as ov
import pytest
from onnx import helper
from onnxruntime.quantization import quantize_dynamic
from openvino import opset13

import graphs
from graphs import F16, F32, U8, node
from inferpace.cells import Precision
from inferpace.errors import Status
from inferpace.models import ir_format, onnx_format
from inferpace.plan import kept_baselines
from inferpace.system import machine
from scripted import Script, follow

pytestmark = pytest.mark.scripted

VARIANT = "[models.q]\npath = 'q.onnx'\nvariant_of = 'm'"


@pytest.fixture
def pair(work):
    work.single(graphs.dense(width=64), keys=VARIANT)
    graphs.quantise("m.onnx", "q.onnx")
    return work


@pytest.mark.parametrize("alone", [True, False])
def test_a_runtime_that_is_a_fifth_off_fails_though_int8_may_be_as_far_from_fp32(
    pair, monkeypatch, alone
):
    name = "q.onnx" if alone else "q"
    assert pair.outcome(name).is_right
    follow(monkeypatch, lambda plan: Script(error=0.035))
    outcome = pair.outcome(name)
    assert outcome.status is Status.DRIFTED and outcome.metrics["drift_cosine"].value < 0.05
    assert ("against this file's own exact result" in outcome.reason) is not alone


def test_beside_a_pin_its_own_baseline_is_computed_once(pair, monkeypatch):
    pair.pin()
    assert pair.outcome("q").is_right
    monkeypatch.delattr(kept_baselines, "compute_baseline")
    assert pair.outcome("q").is_right


def test_a_quantised_original_may_be_quantised_anew_but_not_replaced(pair):
    pair.suite("[models.q]\npath = 'q.onnx'")
    pair.pin()
    graphs.quantise("m.onnx", "q.onnx", per_channel=True)
    assert pair.outcome().is_right
    graphs.quantise(pair.write("m.onnx", graphs.dense(seed=1, width=64)), "q.onnx")
    assert pair.outcome().status is Status.DRIFTED


@pytest.mark.parametrize(
    ("features", "seven_bits", "is_noted"),
    [
        ({"ssse3", "avx2"}, False, True),
        ({"ssse3"}, True, False),
        ({"ssse3", "avx_vnni"}, False, False),
    ],
)
def test_saturation_is_a_note_with_its_cause_and_fix(
    pair, monkeypatch, features, seven_bits, is_noted
):
    # Products are added in pairs. With every other weight zero, no real CPU saturates.
    weights = graphs.weights(32, 64)
    weights[::2] = 0
    ports = {"x": [1, 32]}, {"y": [1, 64]}
    pair.write("m.onnx", graphs.model([node("MatMul", "x w", "y")], *ports, {"w": weights}))
    quantize_dynamic("m.onnx", "q.onnx", reduce_range=seven_bits)
    monkeypatch.setattr(machine, "cpu_features", lambda: features)
    outcome = pair.outcome("q")
    assert outcome.is_right
    assert any("VNNI" in note and "reduce_range" in note for note in outcome.notes) is is_noted


@pytest.mark.real
def test_saturation_far_beyond_the_rounding_is_a_fault_of_the_runtime(pair):
    if not machine.lacks_vnni():
        pytest.skip("needs an x86 CPU without VNNI")
    quantize_dynamic("m.onnx", "q.onnx")
    cells = pair.run("q.onnx", backends=["onnxruntime", "opencv"]).cells
    assert [cell.status for cell in cells] == [Status.DRIFTED, Status.OK]
    assert any("reduce_range" in note for note in cells[0].notes)


def test_two_logits_at_a_near_tie_cannot_show_a_fault(work):
    work.single(graphs.dense(width=2), keys=VARIANT)
    graphs.quantise(work.write("other.onnx", graphs.dense(seed=1, width=2)), "q.onnx")
    outcome = work.outcome("q")
    assert outcome.status is Status.UNCHECKED and "give more samples" in outcome.reason
    work.single(graphs.dense(width=2), keys=f"samples = 32\n{VARIANT}")
    assert work.outcome("q").status is Status.DRIFTED


def noisy(quantised):
    """The small difference of two products, which are rounded each by itself."""
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "x nearly", "b")]
    for name in "ab":
        rounding = [
            node("QuantizeLinear", f"{name} step zero", f"{name}q"),
            node("DequantizeLinear", f"{name}q step zero", f"{name}r"),
        ]
        nodes += rounding if quantised else [node("Identity", name, f"{name}r")]
    weights = graphs.weights(32, 256)
    stored = {"w": weights, "nearly": weights + graphs.weights(32, 256, seed=1) / 30}
    stored |= {"step": F32(0.012), "zero": U8(128)}
    return graphs.model(
        [*nodes, node("Sub", "ar br", "y")], {"x": [1, 32]}, {"y": [1, 256]}, stored
    )


def test_a_distance_that_the_files_own_noise_explains_gets_no_verdict(work):
    work.write("q.onnx", noisy(quantised=True))
    work.single(noisy(quantised=False), keys=VARIANT)
    outcome = work.outcome("q")
    assert outcome.status is Status.UNCHECKED and "own rounding moves it" in outcome.reason
    for rule, status in (
        ("cosine = 0.06", Status.DRIFTED),
        ("cosine = 0.3", Status.OK),
        ("cosine = 0.06, precision = 'f16'", Status.UNCHECKED),
    ):
        work.single(noisy(quantised=False), keys=f"{VARIANT}\ntolerance = {{ {rule} }}")
        assert work.outcome("q").status is status


LEVELS = np.arange(256, dtype=U8).reshape(16, 16)
AS_FLOATS = node("Cast", "stored", "floats", to=1)


@pytest.mark.parametrize(
    ("nodes", "stored", "precision"),
    [
        ([AS_FLOATS, node("Mul", "floats s", "w"), node("MatMul", "x w", "y")], LEVELS, "int8"),
        ([node("DequantizeLinear", "stored s", "w"), node("Gemm", "x w", "y")], LEVELS, "int8"),
        ([node("MatMulBnb4", "x stored s", "y", domain="com.microsoft")], LEVELS, "int8"),
        ([AS_FLOATS, node("Mul", "x floats", "m"), node("MatMul", "m x", "y")], LEVELS, "f32"),
        ([AS_FLOATS, node("MatMul", "x floats", "y")], LEVELS % 2, "f32"),
        ([AS_FLOATS, node("Add", "x floats", "y")], F16(LEVELS) / 7, "f32"),
        ([AS_FLOATS, node("MatMul", "x floats", "y")], F16(LEVELS) / 7, "f16"),
    ],
)
def test_the_precision_is_that_of_weights_which_reach_a_product(work, nodes, stored, precision):
    model = graphs.model(nodes, {"x": [16, 16]}, {"y": [16, 16]}, {"stored": stored, "s": F32(0.1)})
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert onnx_format.inspect(work.write("m.onnx", model)).precision is Precision(precision)


@pytest.mark.parametrize(("combine", "precision"), [("matmul", "int8"), ("multiply", "f32")])
def test_a_byte_constant_in_an_ir_counts_only_as_a_weight(tmp_path, combine, precision):
    x, floats = opset13.parameter([16, 16], F32), opset13.convert(opset13.constant(LEVELS), F32)
    y = opset13.matmul(x, floats, False, False) if combine == "matmul" else x * floats
    ov.save_model(ov.Model([y], [x]), tmp_path / "m.xml", compress_to_fp16=False)
    assert ir_format.inspect(tmp_path / "m.xml", ()).precision is Precision(precision)
