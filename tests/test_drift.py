"""Verdicts on real runs."""

import re

import numpy as np
import onnx
import openvino as ov
import pytest

import graphs
from inferpace.drift.findings import Fault
from inferpace.errors import ExitCode, InputError, Status

SCALES = [1e-6, 1, 1e6]


@pytest.mark.parametrize("make", [graphs.pixels, graphs.attention])
def test_correct_models_pass_on_every_backend(work, make):
    work.single(make())
    assert [outcome.is_right for outcome in work.run().cells] == [True] * 3


@pytest.mark.parametrize("scale", SCALES)
def test_verdicts_do_not_depend_on_the_scale_of_the_output(work, scale):
    for make in (graphs.dense, graphs.layer_norm_lookalike, graphs.antialiased_resize):
        work.write(f"{make.__name__}.onnx", graphs.scaled(make(), scale))
    run = work.run(*map(str, work.root.glob("*.onnx")), backends=["openvino"])
    assert {outcome.cell.model: outcome.status for outcome in run.cells} == {
        "dense": Status.OK,
        "layer_norm_lookalike": Status.DRIFTED,
        "antialiased_resize": Status.DRIFTED,
    }
    assert run.exit_code is ExitCode.FAULT


def test_ignoring_a_float_mask_is_drift(work):
    work.single(graphs.attention())
    work.pin()
    work.write("m.onnx", graphs.attention(penalty=0))
    assert work.outcome().status is Status.DRIFTED


def test_a_replaced_model_is_judged_by_the_old_pin(work):
    work.single(graphs.dense())
    work.pin()
    pinned = {p: content for p, content in work.contents().items() if "baselines" in p.parts}
    for replacement, fault in [
        (graphs.dense(), None),
        (graphs.scaled(graphs.dense(), 1.0001), Fault.VALUES),
        (graphs.scaled(graphs.dense(), np.nan), Fault.NOT_FINITE),
        (graphs.dense(width=15), Fault.SHAPE),
        (graphs.dense(output="renamed"), Fault.MISSING),
    ]:
        work.write("m.onnx", replacement)
        outcome = work.outcome()
        assert outcome.drift.fault is fault
        assert outcome.status is (Status.DRIFTED if fault else Status.OK)
    assert pinned.items() <= work.contents().items()


def test_swapping_in_a_quantised_file_does_not_widen_its_own_tolerance(work):
    work.single(graphs.dense())
    work.pin()
    graphs.quantise("m.onnx", "m.onnx")
    assert work.outcome().status is Status.DRIFTED
    work.suite("[models.m]\npath = 'm.onnx'\nprecision = 'int8'")
    assert work.outcome().is_right


def test_a_failure_points_to_explain_and_offers_no_bound_for_a_gross_error(work):
    work.single(graphs.dense())
    work.pin()
    work.write("m.onnx", graphs.dense(seed=1))
    reason = work.outcome().reason
    assert reason.endswith("run `inferpace explain m --backend onnxruntime`")


def test_the_bound_that_a_near_miss_offers_passes_on_every_backend(work):
    work.single(graphs.dense())
    work.pin()
    work.write("m.onnx", near := graphs.scaled(graphs.dense(), 1.00003))
    rule = re.search(r"explain.*add (\{.*\}) to", work.outcome().reason)[1]
    work.single(near, keys=f"tolerance = {rule}")
    assert work.run().exit_code is ExitCode.OK
    work.write("m.onnx", graphs.scaled(graphs.dense(), 1.001))
    assert work.outcome().status is Status.DRIFTED


def test_variants_share_the_baseline_and_get_their_own_defaults(work):
    work.write("m.onnx", graphs.dense())
    work.write("half.onnx", graphs.dense(dtype=graphs.F16))
    work.write("other.onnx", graphs.dense(seed=1))
    graphs.quantise("m.onnx", "int8.onnx")
    graphs.quantise("other.onnx", "wrong.onnx")
    work.write("stretched.onnx", graphs.scaled(onnx.load("int8.onnx"), 2))
    ov.save_model(ov.Core().read_model("m.onnx"), "ir.xml")
    files = ["half.onnx", "int8.onnx", "ir.xml", "wrong.onnx", "stretched.onnx"]
    variants = [f"[models.{f.split('.')[0]}]\npath = '{f}'\nvariant_of = 'm'\n" for f in files]
    work.single(graphs.dense(), keys="".join(variants))
    assert [report.model for report in work.pin("int8")] == ["m"]
    outcomes = {o.cell.model: o for o in work.run(backends=["openvino"]).cells}
    assert [name for name, o in outcomes.items() if not o.is_right] == ["wrong", "stretched"]
    for name in ("half", "int8", "ir"):
        assert outcomes[name].metrics["drift_max_abs"].value > 1e-5


def test_an_ir_that_only_stores_fp16_is_held_to_fp32(work):
    def export(factor):
        work.write("m.onnx", graphs.scaled(graphs.dense(), factor))
        ov.save_model(ov.Core().read_model("m.onnx"), "m.xml", compress_to_fp16=True)

    export(1)
    work.suite("[models.m]\npath = 'm.xml'")
    work.pin()
    assert work.outcome(backend="openvino").is_right
    export(1.002)
    assert work.outcome(backend="openvino").status is Status.DRIFTED


def test_nan_in_the_baseline_never_passes_and_cannot_be_pinned(work):
    work.single(graphs.unary("Log"))
    run = work.run(backends=["onnxruntime"])
    assert run.exit_code is ExitCode.NO_ANSWER
    assert "holds NaN in the baseline" in run.unanswered[0]
    assert not (run.cells[0].is_right or run.cells[0].is_right)
    with pytest.raises(InputError, match="range"):
        work.pin()
    work.single(graphs.unary("Log"), keys="inputs.x.range = [0.5, 2]")
    assert work.outcome().is_right


def test_a_constant_baseline_passes_nothing_but_can_fail(work):
    work.single(graphs.unary("Relu"), keys="inputs.x.range = [-2, -1]")
    work.pin()
    outcome = work.outcome()
    assert outcome.status is Status.UNCHECKED and "'y' is constant" in outcome.reason
    work.write("m.onnx", graphs.unary("Abs"))
    assert work.outcome().status is Status.DRIFTED


def test_a_model_without_a_baseline_is_no_answer(work):
    model = graphs.dense()
    model.ir_version = 99  # ONNX Runtime refuses this, and OpenCV does not look at it.
    work.single(model)
    run = work.run(backends=["opencv"], only="latency,drift", quick=True)
    assert run.cells[0].status is Status.UNCHECKED
    assert not run.cells[0].fastest
    assert run.exit_code is ExitCode.NO_ANSWER
