"""Known issues, and tolerances that hold under conditions."""

import pytest

import graphs
from inferpace.cells import Cell
from inferpace.errors import ExitCode, Status
from inferpace.suite.checks import KnownIssue
from inferpace.system import machine


def issue(keys=""):
    return f"[[known]]\nmodel = 'm'\nreason = 'no antialiasing'\n{keys}"


@pytest.mark.parametrize(
    ("keys", "holds"),
    [
        ({}, True),
        ({"backend": ["OpenCV", "openvino"], "device": "cpu"}, True),
        ({"backend": "opencv"}, False),
        ({"device": "CPU-bf16"}, False),
        ({"version": ">=2025,<2026"}, True),
        ({"version": "<2025"}, False),
        ({"cpu": ["AVX2", "!amx_tile"]}, True),
        ({"cpu": "amx_tile"}, False),
        ({"cpu": "!avx2"}, False),
    ],
)
def test_every_condition_must_hold(monkeypatch, keys, holds):
    monkeypatch.setattr(machine, "cpu_features", lambda: {"avx2"})
    known = KnownIssue(model="m", reason="why", **keys)
    assert known.holds(Cell("m", "openvino", "CPU"), "2025.1.0") is holds


def test_a_pattern_covers_shapes_and_cases():
    known = KnownIssue(model=["net", "ops:mvn", "*-int8"], reason="why")
    names = ["net@b8", "ops:mvn/2x2x33x65", "a-int8", "net2"]
    assert [known.concerns(name) for name in names] == [True, True, True, False]


def test_a_known_issue_is_shown_with_its_size_and_reported_once_gone(work):
    work.single(graphs.antialiased_resize(), keys=issue())
    run = work.run(backends=["openvino", "onnxruntime"])
    known, mended = run.cells
    assert (known.status, run.exit_code) == (Status.KNOWN, ExitCode.OK)
    assert known.reason.startswith("no antialiasing (drifted: 'y' has max_abs")
    assert known.metrics["drift_max_abs"].value > 0.1
    assert "no longer shows" in mended.notes[-1]


def test_an_issue_does_not_cover_a_larger_error(work):
    work.single(graphs.antialiased_resize(), keys=issue("max_abs = 1e-3"))
    assert work.outcome(backend="openvino").status is Status.DRIFTED


def test_an_issue_can_keep_a_cell_from_running(work):
    work.single(graphs.endless_loop(), keys=issue("run = false"))
    run = work.run(only="latency", timeout=20)
    assert {(o.status, bool(o.metrics)) for o in run.cells} == {(Status.KNOWN, False)}
    assert run.exit_code is ExitCode.OK


def test_a_change_cannot_excuse_itself(work):
    work.single(graphs.dense(), "backends = 'opencv'")
    work.track()
    work.single(graphs.dense(seed=1), "backends = 'opencv'", issue())
    assert work.continuous("HEAD", None).exit_code is ExitCode.FAULT
    assert work.continuous("HEAD", None, accept=True).exit_code is ExitCode.OK


def test_a_conditional_tolerance_holds_for_its_backend_alone(work):
    rule = "tolerance = { backend = 'opencv', version = '>=4', max_abs = 9 }"
    work.single(graphs.layer_norm_lookalike(), keys=rule)
    assert [o.is_right for o in work.run().cells] == [False, False, True]


def test_an_issue_with_a_size_does_not_cover_a_leak(work):
    work.single(graphs.leaky(), keys="batch = 4\n" + issue("max_abs = 1e-3"))
    assert work.outcome().status is Status.DRIFTED
