"""One backend held to another, and the backends that only some builds of OpenCV have."""

import os

import openvino as ov
import pytest

import graphs
from inferpace.drift.findings import Fault
from inferpace.errors import ExitCode, Status

CONDA = os.environ.get("INFERPACE_TEST_CONDA")
needs_conda = pytest.mark.skipif(not CONDA, reason="needs conda-forge's OpenCV: make test-conda")
SPECIAL = ["opencv-openvino", "opencv-gapi"]


def test_two_backends_are_compared_with_a_bound_for_each_output(work):
    work.write("m.onnx", graphs.attention())
    sides = {"base": ["onnxruntime"], "head": ["openvino"]}
    (pair,) = work.compare("m.onnx", **sides).cells
    assert not pair.failed
    gap = pair.head.metrics["drift_parity"].value
    (pair,) = work.compare("m.onnx", **sides, bounds=[f"y={gap / 2}"]).cells
    assert (pair.failed, pair.head.drift.fault) == (True, Fault.PARITY)
    assert "against onnxruntime's" in pair.head.reason


def test_the_suite_tracks_a_pair_under_asv(work):
    parity = "parity = { base = 'onnxruntime', head = 'openvino', max_abs = 1e-12 }"
    work.single(graphs.attention(), "backends = 'openvino'", parity)
    work.track()
    assert work.asv("run", "-b", "parity|broken").returncode == 0
    (file,) = work.root.glob("results/*/*-asv-*.json")
    results = work.json(file)["results"]
    assert results["drift.Drift.track_broken"][0] == [1]
    assert 0 < results["drift.Drift.track_parity"][0][0] < 1e-4


def test_the_pip_wheels_say_which_build_has_the_other_backends(work):
    work.single(graphs.dense(), keys="parity = { base = 'opencv-gapi', head = 'opencv' }")
    run = work.run(backends=["opencv", *SPECIAL])
    for outcome in run.cells[1:]:
        assert outcome.status is Status.UNAVAILABLE and "conda-forge" in outcome.reason
    assert run.exit_code is ExitCode.NO_ANSWER and "not held to opencv-gapi" in run.unanswered[0]
    assert work.compare(base=["openvino"], head=["opencv-openvino"]).exit_code is ExitCode.NO_ANSWER


@needs_conda
@pytest.mark.parametrize("make", [lambda: graphs.residual(2), graphs.two_by_two])
def test_conda_forges_backends_run_ir_rightly(work, make):
    work.write("m.onnx", make())
    ov.save_model(ov.Core().read_model("m.onnx"), "m.xml", compress_to_fp16=False)
    outcomes = work.run("m.xml", backends=SPECIAL, runtimes=[CONDA], only=None, quick=True).cells
    assert [outcome.reason for outcome in outcomes] == [None, None]
    assert all(o.is_right and o.metrics["throughput_async"].value > 0 for o in outcomes)
    single = len(outcomes[0].drift.tolerance_used) == 1
    assert (outcomes[0].effective.concurrency.method == "forwardAsync") is single


@needs_conda
@pytest.mark.parametrize("backend", SPECIAL)
def test_conda_forges_backends_agree_with_openvino(work, backend):
    work.write("m.onnx", graphs.residual(2))
    sides = {"base": ["openvino"], "head": [backend], "runtimes": [CONDA], "bounds": ["1e-5"]}
    result = work.compare("m.onnx", **sides)
    assert result.exit_code is ExitCode.OK
    assert result.cells[0].head.metrics["drift_parity"].value <= 1e-5
