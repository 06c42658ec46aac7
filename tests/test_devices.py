"""Devices other than the plain CPU. The tests that need drivers run under `make test-devices`."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import openvino as ov
import psutil
import pytest
from onnx import TensorProto, helper

import graphs
from inferpace.backends.messages import is_out_of_memory
from inferpace.backends.onnxruntime import providers
from inferpace.backends.onnxruntime import webgpu as webgpu_provider
from inferpace.backends.openvino.backend import OpenVino
from inferpace.backends.openvino.devices import runs_on_host
from inferpace.backends.types import BackendConfig, Effective
from inferpace.backends.vulkan import VulkanDevice
from inferpace.cells import Device
from inferpace.commands.devices import devices, find_devices
from inferpace.errors import CellFailure, ExitCode, InputError, Status
from inferpace.plan.options import parse_options
from inferpace.plan.runtimes import Runtimes
from inferpace.progress import Progress
from inferpace.runner import compile_cache, session
from inferpace.runner.process import Worker
from inferpace.runner.subgraph_runner import SubgraphRunner
from inferpace.runner.untimed import UntimedRunner
from inferpace.system.environments import Interpreter
from inferpace.system.machine import cpu_name
from inferpace.system.requirements import RequirementLine, lines_for
from inferpace.system.serialising import to_plain
from inferpace.tensors import write_series
from inferpace.verdicts import Verdict
from inferpace.worker.probe import Probe
from scripted import Script, follow

WEBGPU = "onnxruntime-ep-webgpu==0.5.0"
OPENCV4 = "opencv-python-headless==4.14.0.94"


def offer(backend, *side):
    return find_devices(Runtimes().replaced_by(side), backend, 120)


def measured(work, backend, device, *side, only="latency,throughput,drift"):
    return work.outcome(backend=backend, devices=[device], runtimes=side, only=only, quick=True)


def failed_checks(result):
    return {check.name for one in result.checked for check in one.checks if not check.passed}


def with_determinant(alone=False):
    """No accelerator has a kernel for Det."""
    nodes = [graphs.node("Relu", "x", "r"), graphs.node("Tanh", "r", "t")] * (not alone)
    nodes.append(graphs.node("Det", "x" if alone else "t", "y"))
    return graphs.model(nodes, {"x": [8, 3, 3]}, {"y": [8]})


@pytest.mark.parametrize(
    ("typed", "name", "on_cpu"),
    [
        ("cpu.0", "CPU", True),
        ("CPU.00-BF16", "CPU-bf16", True),
        ("CPU.1", "CPU.1", False),
        ("gpu.0-fp16", "GPU.0-f16", False),
        ("gpu.0.1-f16", "GPU.0.1-f16", False),
        ("auto:gpu.1, cpu.0-auto", "AUTO:GPU.1,CPU-auto", False),
        ("openvino_cpu", "OpenVINO", True),
        ("openvino_gpu.1", "OpenVINO_GPU.1", False),
    ],
)
def test_a_device_has_one_spelling(typed, name, on_cpu):
    device = Device.parse(typed)
    assert (str(device), device.is_cpu) == (name, on_cpu)


@pytest.mark.parametrize(
    ("facts", "labels"),
    [
        ({"cpu_share": 0.0}, []),
        ({"cpu_share": 0.123}, ["12% on CPU"]),
        ({"cpu_share": 0.1, "cuda_share": 0.3}, ["30% on CUDA", "10% on CPU"]),
        ({"cpu_share": 0.001}, ["1% on CPU"]),
        ({"cpu_share": 0.999, "software": True}, ["software", "99% on CPU"]),
        ({"cpu_share": 0.0, "hidden_fallback": True}, ["CPU share unknown"]),
        (
            {"cpu_share": 0.5, "hidden_fallback": True, "emulated": True},
            ["emulated", "≥50% on CPU"],
        ),
    ],
)
def test_no_fallback_is_rounded_away(facts, labels):
    assert Effective("1", "GPU", None, None, **facts).labels == labels


def test_a_plug_in_goes_to_its_runtime_alone():
    base = Runtimes(
        [RequirementLine.parse(text, Path()) for text in ("onnxruntime==1.30", "openvino==2025")]
    )
    side = base.replaced_by(["onnxruntime-ep-webgpu"])
    assert side.named == {"onnxruntime"}
    assert [line.text for line in lines_for("openvino", side.lines)] == ["openvino==2025"]
    for runtimes in (side, side.replaced_by(["onnxruntime-gpu==1.31"])):
        own = lines_for("onnxruntime", runtimes.lines)
        assert len(own) == 2 and "onnxruntime-ep-webgpu" in [line.package for line in own]


def test_all_that_is_offered_runs_natively_and_the_rest_says_what_it_needs(work):
    work.single(graphs.residual(1))
    found = [find_devices(Runtimes(), name, 120) for name in ("openvino", "onnxruntime", "opencv")]
    for each in found:
        on_cpu = [name for name in each.devices if Device.parse(name).is_cpu]
        assert "CPU" in on_cpu and all(each.devices.values())
        for outcome in work.run(backends=[each.backend], devices=on_cpu).cells:
            assert outcome.is_right and not outcome.labels
    assert "onnxruntime-ep-webgpu" in found[1].missing["WebGPU"]
    assert "onnxruntime-ep-webgpu" in measured(work, "onnxruntime", "webgpu").reason


def test_the_settings_that_were_used_are_recorded(work):
    options = "options.onnxruntime.enable_mem_pattern = false\noptions.opencv.winograd = false"
    work.single(graphs.dense(), top=f"requests = 2\n{options}")
    run = work.run(only="throughput", quick=True, threads=2, devices=["cpu.0"])
    openvino, onnxruntime, opencv = (cell["effective"] for cell in run.to_json()["cells"])
    for settings in (openvino["settings"], openvino["async"]["settings"]):
        config = dict(settings)
        compiled = ov.Core().compile_model("m.onnx", config.pop("device"), config)
        assert compiled.get_property("INFERENCE_PRECISION_HINT") == ov.Type.f32
    assert openvino["settings"]["PERFORMANCE_HINT"] == "LATENCY"
    assert openvino["async"]["settings"]["NUM_STREAMS"] == "2"
    assert onnxruntime["settings"] == {
        "providers": "CPUExecutionProvider",
        "intra_op_num_threads": "2",
        "enable_mem_pattern": "0",
    }
    assert onnxruntime["async"]["settings"]["intra_op_num_threads"] == "1"
    assert opencv["settings"]["enableWinograd"] == "False"
    assert [s["settings"]["setNumThreads"] for s in (opencv, opencv["async"])] == ["2", "1"]


def test_options_may_be_for_one_kind_of_device(work):
    options = (
        "[options.'OpenVINO/npu']\nNPU_TURBO = true\n[options.'openvino/CPU']\nNUM_STREAMS = 1"
    )
    work.single(graphs.dense(), keys=f"options.openvino.ENABLE_CPU_PINNING = false\n{options}")
    assert work.outcome(backend="openvino").options == {
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,
    }


@pytest.mark.parametrize(
    ("scope", "words"),
    [
        ("openvino", r'belongs in a table such as \[options."openvino/NPU"\]'),
        ("openvino/NPUU", "Did you mean 'NPU'"),
        ("openvino/NPU-f16", 'write "openvino/NPU"'),
    ],
)
def test_an_option_in_the_wrong_table_is_shown_the_right_one(work, scope, words):
    work.single(graphs.dense(), keys=f"[options.'{scope}']\nNPU_TURBO = true")
    with pytest.raises(InputError, match=words):
        work.outcome(backend="openvino")


def test_a_virtual_device_says_where_it_ran_and_never_passes_over_a_member(work):
    work.single(graphs.dense(), top="threads = 1")
    names = ["AUTO", "AUTO:CPU", "HETERO:CPU", "AUTO:GPU.9,CPU", "HETERO"]
    *ran, absent, empty = work.run(backends=["openvino"], devices=names).cells
    for cell in ran:
        assert cell.is_right and cell.labels == ("on CPU",)
        assert (cell.effective.threads, cell.effective.precision) == (1, "f32")
    assert "has no GPU.9 here" in absent.reason and "needs its devices" in empty.reason


def test_the_check_passes_on_the_cpu_and_fails_on_a_device_that_is_not_here(work):
    done = work.cli("devices", "--check", "-d", "CPU", "--json", "d.json")
    checked = {one["backend"]: one["checks"] for one in work.json("d.json")["checked"]}
    assert done.returncode == 0 and {"openvino", "onnxruntime", "opencv"} <= checked.keys()
    for checks in checked.values():
        assert [one["name"] for one in checks if one["passed"]] == [
            "started",
            "placed",
            "right",
            "cold",
        ]
    done = work.cli("devices", "--check", "-d", "NPU.7", "--backend", "openvino")
    assert done.returncode == 1 and "started: NO: OpenVINO has no NPU.7 here" in done.stdout


@pytest.mark.scripted
def test_the_check_passes_over_no_device_that_was_named(work):
    with pytest.raises(InputError, match="Did you mean 'CUDA'"):
        devices(parse_options(devices=["CPU", "CUAD"]), Progress(), check=True)


@pytest.mark.scripted
def test_the_check_finds_the_error_of_tf32_under_an_fp32_name(work, monkeypatch):
    follow(monkeypatch, lambda _: Script(error=2e-4))
    result = devices(parse_options(backends=["opencv"]), Progress(), check=True)
    assert failed_checks(result) == {"right"} and result.exit_code is ExitCode.FAULT


def test_running_out_of_memory_is_no_rejection_of_the_model(work):
    nodes = [graphs.node("Expand", "x size", "vast"), graphs.node("ReduceMax", "vast", "y")]
    work.single(graphs.model(nodes, {"x": [1, 1]}, {"y": [1, 1]}, {"size": np.array([2**28] * 2)}))
    outcome = measured(work, "onnxruntime", "CPU", only="latency")
    assert outcome.status is Status.CRASHED
    assert outcome.reason.startswith("out of memory during 'first_calls'")
    assert is_out_of_memory(MemoryError()) and is_out_of_memory(RuntimeError("std::bad_alloc"))
    for words in ("Can not allocate 9 bytes for USM Device", "CL_OUT_OF_RESOURCES"):
        assert is_out_of_memory(RuntimeError(words))
    assert not is_out_of_memory(RuntimeError("no input is named 'out_memory'"))


def test_an_output_that_is_no_tensor_is_unsupported(work):
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    model = graphs.model([graphs.node("Optional", "", "y", type=floats)], {"x": [2]}, {}, opset=18)
    optional = helper.make_optional_type_proto(floats)
    model.graph.output.append(helper.make_value_info("y", optional))
    work.single(model)
    assert work.outcome().status is Status.UNSUPPORTED
    write_series(work.root / "inputs.npz", [{"x": graphs.weights(2)}])
    with Worker(Interpreter(), "onnxruntime", 60) as worker:
        worker.load(BackendConfig("CPU", "m.onnx", {}, {"y": None}, 1, 1, {}), "inputs.npz")
        with pytest.raises(CellFailure, match="'y' is no tensor") as failure:
            worker.call(Probe.save_outputs, "outputs.npz")
    assert failure.value.status is Status.UNSUPPORTED


# Hardware that the tests cannot count on is played by its driver's answers.


def test_openvino_offers_each_device_in_its_native_precisions(monkeypatch):
    native = {"CPU": ["FP32"], "GPU.0": ["FP32"], "GPU.1": ["FP32", "FP16"], "NPU": ["FP16"]}
    native["GPU.0.0"] = ["FP32"]
    core = SimpleNamespace(
        available_devices=list(native),
        get_property=lambda name, key: native[name] if "CAPAB" in key else f"Intel {name} ",
    )
    monkeypatch.setattr(ov, "Core", lambda: core)
    found = OpenVino.devices()
    names = [name for adapter in found.adapters for name in adapter.names()]
    assert (names, found.missing) == (
        ["CPU", "GPU.0", "GPU.1", "GPU.1-f16", "NPU-f16", "GPU.0.0"],
        {},
    )
    assert found.find(Device("GPU"), "OpenVINO").product == "Intel GPU.0"
    with pytest.raises(CellFailure, match="no FP32; ask for NPU-f16"):
        OpenVino(BackendConfig("NPU", "m.onnx", {}, {}, 1, 1, {}))


@pytest.mark.parametrize(
    ("kernel", "on_host"),
    [
        ("NonMaxSuppression non_max_suppression_impl__f32", True),
        ("NonMaxSuppression non_max_suppression_gpu_ref__f32", False),
        ("DetectionOutput undef", True),
        ("DetectionOutput detection_output_gpu_ref__f16", False),
        ("Gather gather_cpu_impl__i32", True),
        ("Reshape undef", False),
    ],
)
def test_the_gpu_plug_in_s_kernels_on_the_host_are_known(kernel, on_host):
    assert runs_on_host(kernel) == on_host


def test_the_openvino_plug_in_is_handed_the_device_asked_for(monkeypatch):
    names = ["CPU", "GPU.0", "GPU.1", "NPU"]
    handles = [SimpleNamespace(ep_metadata={"ov_device": name}) for name in names]
    gpu = providers.OpenVinoProvider("OpenVINO_GPU")
    monkeypatch.setattr(gpu, "release", lambda: "onnxruntime-ep-openvino==1.8.1")
    monkeypatch.setattr(gpu, "_handles", lambda: handles)
    assert [adapter.hardware for adapter in gpu.adapters()] == ["OpenVINO_GPU", "OpenVINO_GPU.1"]
    second = Device.parse("OpenVINO_GPU.1")
    assert gpu.plugin_device(second) is handles[2]


@pytest.fixture
def webgpu_beside_software(monkeypatch):
    def listed():
        shown = "*lvp*" not in os.environ.get("VK_LOADER_DRIVERS_DISABLE", "")
        return [VulkanDevice("llvmpipe", 4)] * shown + [VulkanDevice("Xe", 1), VulkanDevice("H", 2)]

    webgpu = webgpu_provider.WebGpu("WebGPU")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(webgpu_provider.sys, "platform", "linux")
    monkeypatch.setattr(webgpu_provider, "vulkan_devices", listed)
    monkeypatch.setattr(webgpu, "release", lambda: WEBGPU)
    return webgpu


def test_webgpu_prefers_a_discrete_card_and_hides_the_software(webgpu_beside_software):
    webgpu_beside_software._adapter_count = 2
    found = [(a.hardware, a.product, a.software) for a in webgpu_beside_software.adapters()]
    assert found == [("WebGPU", "H", False), ("WebGPU.1", "Xe", False)]


def test_webgpu_names_no_adapter_if_it_passed_one_over(webgpu_beside_software):
    webgpu_beside_software._adapter_count = 1
    with pytest.raises(CellFailure, match="accepts 1 of"):
        webgpu_beside_software.adapters()


# From here on the drivers are real, though they compute on the CPU.


@pytest.fixture
def lavapipe(drivers, monkeypatch):
    (manifest,) = drivers.glob("vulkan/share/vulkan/icd.d/lvp*.json")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(drivers / "vulkan/lib"))
    monkeypatch.setenv("VK_DRIVER_FILES", str(manifest))
    return manifest


@pytest.fixture
def pocl(drivers, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(drivers / "opencl/lib"))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(drivers / "opencl/etc/OpenCL/vendors"))
    monkeypatch.setenv("OPENCV_OPENCL_DEVICE", ":CPU:")


@pytest.mark.parametrize("release", ["1.30.0", ort.__version__])
def test_webgpu_runs_a_whole_graph(work, lavapipe, release):
    side = (f"onnxruntime=={release}", WEBGPU)
    found = offer("onnxruntime", *side)
    assert found.software == ["WebGPU"] and "llvmpipe" in found.devices["WebGPU"]
    work.single(graphs.residual(2), top="requests = 3")
    outcome = measured(work, "onnxruntime", "webgpu", *side, only=None)
    effective = to_plain(outcome.effective)
    assert outcome.is_right and {"latency", "throughput_async", "memory"} <= outcome.metrics.keys()
    assert (effective["cpu_share"], effective["labels"]) == (0, ("software",))
    assert effective["adapter"] == found.devices["WebGPU"]
    assert effective["settings"]["plug-in"] == WEBGPU
    assert effective["async"]["requests"] == 1 and "1 request at a time" in outcome.notes[-1]


def test_a_fallback_stands_in_the_row_with_its_share(work, lavapipe):
    work.single(with_determinant())
    done = work.cli(
        *("run", "--with", WEBGPU, "-d", "WebGPU", "--only", "latency,drift", "--quick"),
        *("--json", "run.json"),
    )
    (cell,) = work.json("run.json")["cells"]
    assert (done.returncode, cell["status"]) == (0, "ok")
    assert cell["effective"]["cpu_share"] == pytest.approx(1 / 3)
    (row,) = (line for line in done.stdout.splitlines() if "onnxruntime WebGPU" in line)
    assert "(software, 33% on CPU)" in row and row.rstrip().endswith("ok")


def test_a_graph_wholly_on_the_cpu_has_no_figures(work, lavapipe):
    work.single(with_determinant(alone=True))
    outcome = measured(work, "onnxruntime", "WebGPU", WEBGPU)
    assert (outcome.status, outcome.metrics) == (Status.UNAVAILABLE, {})
    assert "no node" in outcome.reason


@pytest.mark.parametrize("hide", ["LD_LIBRARY_PATH", "VK_DRIVER_FILES"])
def test_webgpu_without_vulkan_is_unavailable(work, lavapipe, monkeypatch, hide):
    for variable in (hide, "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(work.root / "nothing"))
    assert "Vulkan" in offer("onnxruntime", WEBGPU).missing["WebGPU"]
    work.single(graphs.dense())
    run = work.run(devices=["WebGPU"], runtimes=[WEBGPU])
    assert [o.status for o in run.cells] == [Status.UNAVAILABLE]
    assert run.exit_code is ExitCode.NO_ANSWER


def test_webgpu_adapters_go_by_index(work, lavapipe, monkeypatch):
    manifest = json.loads(lavapipe.read_text())
    manifest["ICD"]["library_path"] = shutil.copy(
        manifest["ICD"]["library_path"], f"{work.root}/b.so"
    )
    second = work.write("second.json", json.dumps(manifest))
    monkeypatch.setenv("VK_DRIVER_FILES", f"{lavapipe}:{second}")
    work.single(graphs.dense())
    run = work.run(devices=["WebGPU.0", "WebGPU.1", "WebGPU.2", "WebGPU-f16"], runtimes=[WEBGPU])
    assert [o.status for o in run.cells] == [Status.OK] * 2 + [Status.UNAVAILABLE] * 2
    assert run.cells[1].effective.settings["provider.adapterIndex"] == "1"


def test_a_provider_s_options_neither_choose_the_device_nor_blame_the_model(work, lavapipe):
    work.single(graphs.dense(), top="options.onnxruntime.provider.adapterIndex = 0")
    with pytest.raises(InputError, match=r"as in WebGPU\.1"):
        measured(work, "onnxruntime", "WebGPU", WEBGPU)
    work.single(graphs.dense(), top="options.onnxruntime.provider.preferredLayout = 'sideways'")
    outcome = measured(work, "onnxruntime", "WebGPU", WEBGPU)
    assert outcome.status is Status.UNAVAILABLE and "sideways" in outcome.reason
    work.single(graphs.unknown_operator())
    assert measured(work, "onnxruntime", "WebGPU", WEBGPU).status is Status.UNSUPPORTED


def test_two_sides_take_turns_on_a_device_that_has_room_for_both(work, lavapipe, monkeypatch):
    holders, crowds, load = [], [], Worker.load

    def watched(worker, config, inputs):
        if config.device == "WebGPU":
            holders.append(worker._process)
            crowds.append(sum(process.poll() is None for process in holders))
        return load(worker, config, inputs)

    monkeypatch.setattr(Worker, "load", watched)
    work.write("base.onnx", graphs.residual(1))
    work.write("head.onnx", graphs.residual(1, idle=2))
    options = {"devices": ["WebGPU"], "runtimes": [WEBGPU], "only": "latency"}
    (cell,) = work.compare("base.onnx", "head.onnx", **options).cells
    assert crowds[:6] == [1, 1, 1, 2, 1, 2] and cell.effective.adapter_memory > 10**9
    assert cell.changes["latency"].verdict is Verdict.WORSE


def test_a_subgraph_that_falls_back_to_the_cpu_does_not_pass_for_the_device_s(work, lavapipe):
    python = Runtimes().replaced_by([WEBGPU]).interpreter("onnxruntime")
    feed = {"x": graphs.weights(8, 3, 3)}
    with UntimedRunner(python, "onnxruntime", 120) as runner:
        subgraphs = SubgraphRunner(runner, BackendConfig("WebGPU", "", {}, {}, 1, 1, {}))
        assert subgraphs.run(with_determinant(), feed)["y"].shape == (8,)
        with pytest.raises(CellFailure, match="no node"):
            subgraphs.run(with_determinant(alone=True), feed)


def test_an_operator_case_lists_its_kernels_on_webgpu(work, lavapipe):
    work.write("m.onnx", with_determinant())
    write_series(work.root / "inputs.npz", [{"x": graphs.weights(8, 3, 3)}])
    python = Runtimes().replaced_by([WEBGPU]).interpreter("onnxruntime")
    with Worker(python, "onnxruntime", 120) as worker:
        worker.load(BackendConfig("WebGPU", "m.onnx", {}, {"y": 1}, 1, 1, {}), "inputs.npz")
        assert {"Relu", "Det"} <= set(worker.call(Probe.kernels))
        assert worker.call(Probe.profile, 0.01) is None, "it would time only the queueing"
        assert len(worker.call(Probe.time_calls, 0, 3)) == 3


def test_the_openvino_plug_in_runs_on_intel_s_cpus_alone(work, drivers):
    work.single(graphs.residual(2))
    outcome = measured(work, "onnxruntime", "OpenVINO", "onnxruntime-ep-openvino==1.8.1")
    if "intel" not in cpu_name().lower():
        assert outcome.status is Status.UNAVAILABLE and "only Intel's CPUs" in outcome.reason
        pytest.skip(f"the OpenVINO plug-in loaded, but offers no device on this {cpu_name()}")
    assert outcome.is_right and outcome.effective.cpu_share == 0


@pytest.mark.parametrize("release", ["1.22.0", "1.24.1"])
def test_the_built_in_openvino_provider_runs_in_fp32(work, drivers, release):
    """Only its profiler tells where the older release ran each node."""
    side = f"onnxruntime-openvino=={release}"
    work.single(graphs.residual(2))
    whole = measured(work, "onnxruntime", "OpenVINO", side)
    assert whole.is_right and not whole.labels and "throughput_async" in whole.metrics
    model = graphs.residual(2)
    model.graph.node.append(graphs.node("Det", "y", "volume"))
    model.graph.output.append(helper.make_tensor_value_info("volume", TensorProto.FLOAT, [1, 32]))
    work.single(model)
    partly = measured(work, "onnxruntime", "OpenVINO", side, only="latency")
    assert partly.labels == ("50% on CPU" if release == "1.22.0" else "14% on CPU",)


@pytest.mark.parametrize("release", ["1.22.0", "1.24.1"])
def test_the_built_in_openvino_provider_takes_the_threads_asked_for(work, drivers, release):
    work.write("m.onnx", graphs.residual(2))
    write_series(work.root / "inputs.npz", [{"x": graphs.weights(1, 32, 24, 24)}])
    python = Runtimes().replaced_by([f"onnxruntime-openvino=={release}"]).interpreter("onnxruntime")

    def threads_started(asked):
        config = BackendConfig("OpenVINO", "m.onnx", {}, {"y": 4}, asked, 1, {})
        config.options["intra_op_num_threads"] = 1  # So that only OpenVINO's own can differ.
        with Worker(python, "onnxruntime", 120) as worker:
            worker.load(config, "inputs.npz")
            return psutil.Process(worker._process.pid).num_threads()

    assert threads_started(1) < threads_started(2)


def test_a_driver_s_cache_is_the_run_s_own(work, pocl, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(work.root / "home"))
    monkeypatch.setattr(session, "SLOW_COMPILE", 0)
    seconds, load = [], Worker.load

    def watched(worker, config, inputs):
        values = load(worker, config, inputs)
        seconds.append(values["first_result"])
        return values

    monkeypatch.setattr(Worker, "load", watched)
    work.single(graphs.residual(1))
    for _ in range(2):
        work.outcome(backend="opencv", devices=["OpenCL"], runtimes=[OPENCV4], only="latency")
    cold, warm = seconds[::5], [one for n, one in enumerate(seconds) if n % 5]
    assert min(cold) > 2 * max(warm) and not list(work.root.glob("home/**/*.bin"))


@pytest.mark.parametrize("leak", [None, "in the user's folder", "elsewhere"])
def test_the_check_finds_a_cache_that_is_not_the_run_s(work, pocl, monkeypatch, leak):
    if leak:
        others = [name for name in compile_cache._DRIVER_CACHES if name != "POCL_CACHE_DIR"]
        monkeypatch.setattr(compile_cache, "_DRIVER_CACHES", others)
        monkeypatch.setenv("XDG_CACHE_HOME", str(work.root / "home"))
    if leak == "elsewhere":
        monkeypatch.setenv("POCL_CACHE_DIR", str(work.root / "system"))
    options = parse_options(backends=["opencv"], devices=["OpenCL"], runtimes=[OPENCV4])
    assert failed_checks(devices(options, Progress(), check=True)) == ({"cold"} if leak else set())


def test_opencl_runs_and_its_f16_is_shown_to_be_emulated(work, pocl):
    found = offer("opencv", OPENCV4)
    assert "OpenCL" in found.software
    work.single(graphs.residual(1))
    full, half = (measured(work, "opencv", name, OPENCV4) for name in ("OpenCL", "OpenCL-f16"))
    assert full.is_right and full.labels == ("software",) and "throughput_async" in full.metrics
    assert full.effective.adapter == found.devices["OpenCL"]
    same_bits = half.metrics["drift_max_abs"] == full.metrics["drift_max_abs"]
    assert half.is_right
    assert ("emulated" in half.labels) == same_bits == ("OpenCL-f16" not in found.devices)


def test_an_opencv_that_ignores_the_target_does_not_offer_it(work, pocl):
    assert "ignores targets" in offer("opencv").missing["OpenCL"]
    work.single(graphs.residual(1))
    assert measured(work, "opencv", "OpenCL").status is Status.UNAVAILABLE
