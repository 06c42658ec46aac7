"""The three real runtimes, through their workers."""

from statistics import median

import numpy as np
import onnx
import openvino as ov
import pytest

import graphs
from conftest import skipped_if_offline
from inferpace.backends.registry import DEFAULT_BACKENDS
from inferpace.backends.types import BackendConfig
from inferpace.errors import ExitCode, InputError, Status
from inferpace.runner.process import Worker
from inferpace.system.environments import Interpreter
from inferpace.system.machine import usable_cores
from inferpace.tensors import write_series
from inferpace.worker.probe import Probe


def statuses(run):
    return {outcome.cell.backend: outcome.status for outcome in run.cells}


ALL_OK = dict.fromkeys(DEFAULT_BACKENDS, Status.OK)


@pytest.mark.parametrize("make", [graphs.two_by_two, graphs.classifier])
def test_inputs_and_outputs_go_by_name(work, make):
    work.single(make())
    run = work.run()
    assert statuses(run) == ALL_OK
    assert all(outcome.is_right for outcome in run.cells)


def test_an_input_that_openvino_renames_is_still_fed(work):
    work.single(graphs.unary("Dropout"))
    assert work.outcome(backend="openvino").is_right


def test_samples_may_differ_in_shape(work):
    work.single(graphs.embedding(), keys="data = 'samples'")
    (work.root / "samples").mkdir()
    for length in (5, 9):
        np.savez(f"samples/{length}.npz", ids=np.arange(length)[None])
    run = work.run()
    assert statuses(run) == ALL_OK
    assert run.cells[0].shapes["attention_mask"] == [1, -1]


def test_external_weights_are_found(work):
    onnx.save(graphs.dense(), "m.onnx", save_as_external_data=True, location="m.data")
    assert statuses(work.run("m.onnx")) == ALL_OK


def test_every_metric_is_measured_and_says_what_ran(work):
    work.single(graphs.residual(2))
    cells = {c["backend"]: c for c in work.run(only=None, quick=True).to_json()["cells"]}
    for cell in cells.values():
        figures = {name: figure["value"] for name, figure in cell["metrics"].items()}
        assert 0 < figures["compile"] < figures["first_result"]
        assert min(figures[k] for k in ("latency", "throughput_sync", "throughput_async")) > 0
        assert figures["latency_loaded"] > 0
        assert 1e5 < figures["memory"] < 1e9
        assert cell["effective"]["device"] == "CPU"
        assert cell["effective"]["async"]["requests"] == usable_cores()
    assert {name: cell["effective"]["async"]["method"] for name, cell in cells.items()} == {
        "openvino": "AsyncInferQueue",
        "onnxruntime": "threads calling one session",
        "opencv": "one Net per thread",
    }
    precisions = [cell["effective"]["precision"] for cell in cells.values()]
    assert precisions == ["f32", None, None]
    assert ["compile_cached" in cell["metrics"] for cell in cells.values()] == [True, True, False]
    assert ["read" in cell["metrics"] for cell in cells.values()] == [True, False, True]


@pytest.mark.parametrize("backend", DEFAULT_BACKENDS)
def test_a_profile_finds_the_heavy_layer_by_its_name(work, backend):
    nodes = [
        graphs.node("MatMul", "x w1", "h", name="heavy"),
        graphs.node("Sin", "h", "s", name="between"),
        graphs.node("MatMul", "s w2", "t", name="light"),
        graphs.node("Softmax", "t", "y", name="last"),
    ]
    weights = {"w1": graphs.weights(8192, 256), "w2": graphs.weights(256, 4)}
    path = work.write("m.onnx", graphs.model(nodes, {"x": [64, 8192]}, {"y": [64, 4]}, weights))
    write_series(work.root / "inputs.npz", [{"x": graphs.weights(64, 8192)}])
    job = BackendConfig(
        "CPU", str(path), {"x": [64, 8192]}, {"y": 2}, threads=1, requests=1, options={}
    )
    with Worker(Interpreter(), backend, 60) as worker:
        worker.load(job, "inputs.npz")
        layers = worker.call(Probe.profile, 0.1)
        call = median(worker.call(Probe.time_calls, 0.1, 5)) / 1e9
    assert max(layers, key=lambda layer: layer.seconds).name.startswith("heavy")
    names = [layer.name[:5] for layer in layers]
    assert names.index("heavy") < names.index("light")
    assert call / 30 < sum(layer.seconds for layer in layers) < call * 30, "the unit is seconds"


def test_memory_grows_with_the_weights(work):
    for name, width in (("small", 16), ("large", 200_000)):
        work.write(f"{name}.onnx", graphs.dense(width=width))
    small, large = work.run(
        "small.onnx", "large.onnx", only="memory", quick=True, backends=["onnxruntime"]
    ).cells
    assert large.metrics["memory"].value - small.metrics["memory"].value > 64 * 200_000 * 4


def test_ir_runs_on_openvino_alone_with_its_own_baseline(work):
    work.write("m.onnx", graphs.dense(batch="n"))
    ov.save_model(ov.Core().read_model("m.onnx"), "m.xml", compress_to_fp16=False)
    run = work.run("m.xml")
    assert list(statuses(run).values()) == [Status.OK, Status.UNSUPPORTED, Status.UNSUPPORTED]
    assert run.to_json()["cells"][0]["baseline"]["runtime"].startswith("openvino")
    assert run.exit_code is ExitCode.OK


def test_a_rejected_model_is_unsupported_and_no_answer(work):
    work.single(graphs.unknown_operator())
    run = work.run()
    assert set(statuses(run).values()) == {Status.UNSUPPORTED}
    assert "Frobnicate" in run.cells[1].reason
    assert run.exit_code is ExitCode.NO_ANSWER


@pytest.mark.parametrize("device", ["cuda", "opencl", "GPU.7", "AUTO:GPU.7,CPU"])
def test_an_absent_device_has_no_numbers(work, device):
    work.single(graphs.dense())
    run = work.run(devices=[device], only="latency", quick=True)
    if any(outcome.ran for outcome in run.cells):
        assert all(o.effective.device != "CPU" for o in run.cells if o.ran)
        pytest.skip(f"this machine has {device}")
    for cell in run.to_json()["cells"]:
        assert (cell["status"], cell["metrics"]) == ("unavailable", {})
    assert run.exit_code is ExitCode.NO_ANSWER


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_a_precision_is_used_or_unavailable(work, precision):
    work.single(graphs.residual(2))
    first, *others = work.run(devices=[f"CPU-{precision}"]).cells
    assert all(o.status is Status.UNAVAILABLE and not o.metrics for o in others)
    if first.status is Status.OK:
        assert first.effective.precision == precision
        assert first.metrics["drift_max_abs"].value > 1e-4
    else:
        assert (first.status, first.metrics) == (Status.UNAVAILABLE, {})


def test_fewer_threads_than_asked_is_noted(work):
    work.single(graphs.dense())
    outcome = work.outcome(backend="openvino", threads=1000, only="latency", quick=True)
    assert outcome.effective.threads < 1000
    assert "not the 1000 asked for" in outcome.notes[-1]


def test_options_reach_the_runtimes(work):
    options = """
        [options.ONNXRuntime]
        graph_optimization_level = "ORT_DISABLE_ALL"
        session.intra_op.allow_spinning = false
        [options.openvino]
        inference_num_threads = 1
        [options.opencv]
        winograd = false
    """
    work.single(graphs.layer_norm_lookalike(), top=options)
    openvino, onnxruntime, opencv = work.run().cells
    assert openvino.effective.threads == 1
    assert onnxruntime.is_right, "without its optimiser, ONNX Runtime computes this graph rightly"
    assert opencv.ran


@pytest.mark.parametrize(
    ("backend", "option", "fix"),
    [
        ("openvino", "NUM_STREAM = 1", "NUM_STREAMS"),
        ("openvino", "PERFORMANCE_HINT = 'FAST'", "refuses"),
        ("openvino", "CACHE_DIR = 'c'", "cold compile"),
        ("onnxruntime", "enable_mem_patern = true", "enable_mem_pattern"),
        ("onnxruntime", "execution_mode = 'PARALLEL'", "ORT_PARALLEL"),
        ("opencv", "fuson = true", "fusion"),
    ],
)
def test_a_wrong_option_is_a_mistake(work, backend, option, fix):
    work.single(graphs.dense(), top=f"options.{backend}.{option}")
    with pytest.raises(InputError, match=fix):
        work.run(backends=[backend], only="latency", quick=True)


def test_the_oldest_supported_releases_run_as_runtimes_txt_says(work):
    oldest = {"openvino": "2024.2.0", "onnxruntime": "1.18.0", "opencv": "4.8.0"}
    work.write(
        "runtimes.txt", "openvino==2024.2.0\nonnxruntime==1.18.0\nopencv-python-headless==4.8.0.76"
    )
    work.write("pair.onnx", graphs.two_by_two())
    work.write("net.onnx", graphs.residual(2))
    with skipped_if_offline():
        run = work.run("pair.onnx", "net.onnx", only=None, quick=True)
    assert {o.cell.backend: o.effective.version for o in run.cells} == oldest
    assert all(o.is_right and "throughput_async" in o.metrics for o in run.cells)
    assert run.to_json()["cells"][1]["baseline"]["runtime"] != "onnxruntime 1.18.0"


def test_a_runtime_that_runtimes_txt_leaves_out_is_unavailable(work):
    work.write("runtimes.txt", b"\xef\xbb\xbf# ours\r\nONNXRuntime >= 1.18  # any\r\n")
    work.single(graphs.dense())
    run = work.run(only="memory", quick=True)
    assert list(statuses(run).values()) == [Status.UNAVAILABLE, Status.OK, Status.UNAVAILABLE]
