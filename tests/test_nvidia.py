"""NVIDIA's cards without one: a stand-in for the driver, and ONNX Runtime's real GPU build."""

import json
import shlex
import subprocess
import sys

import pytest

import graphs
import nvidia
from conftest import BIN, ROOT
from inferpace.backends.cuda import CudaDevice
from inferpace.errors import Status
from inferpace.plan.runtimes import Runtimes
from nvidia import GIB, Card

L4, V100 = Card("NVIDIA L4", 8, 9, 24 * GIB, GIB), Card("Tesla V100", 7, 0, used=2 * GIB)
BARE = "onnxruntime-gpu==1.32.0"


def survey(work, *options):
    done = work.cli("devices", "--backend=onnxruntime", "--json=d.json", *options, COLUMNS="40")
    return work.json("d.json"), done


def printed_by(python, script):
    """What a script prints as JSON, under an interpreter that need not have inferpace."""
    start = f"import json, sys; sys.path.append({str(ROOT / 'harness')!r})\n"
    return json.loads(subprocess.check_output([python, "-c", start + script], text=True))


def test_each_card_gets_the_line_that_suits_it(work, monkeypatch):
    nvidia.install(work, monkeypatch, L4, V100)
    found, done = survey(work)
    new, old = (card["commands"] for card in found["cards"])
    start = "inferpace devices --check -d"
    assert new["CUDA"] == f"{start} CUDA --with 'onnxruntime-gpu[cuda,cudnn]==1.32.0'"
    assert new["TensorRT"].endswith("==1.32.0' --with 'tensorrt-cu13-libs>=10,<11'")
    assert old == {
        "CUDA.1": f"{start} CUDA.1 --with 'onnxruntime-gpu[cuda,cudnn]==1.26.0' "
        "--with 'nvidia-cudnn-cu12<9.11'"
    }
    assert all(f"  {line}\n" in done.stdout for line in (new | old).values())


@pytest.mark.parametrize(("cuda", "words"), [(12, "==1.26.0'"), (11, "update its driver")])
def test_an_older_driver_gets_an_older_build_or_is_named(work, monkeypatch, cuda, words):
    nvidia.install(work, monkeypatch, L4, cuda=cuda)
    assert words in json.dumps(survey(work)[0]["cards"])


def test_a_card_s_memory_is_read_from_its_driver(work, monkeypatch):
    nvidia.install(work, monkeypatch, L4, V100)
    script = (
        "from inferpace.backends.cuda import *\n"
        "print(json.dumps([[c.memory, memory_in_use(n)] for n, c in enumerate(cuda_devices())]))"
    )
    assert printed_by(sys.executable, script) == [[24 * GIB, GIB], [16 * GIB, 2 * GIB]]


# From here on, ONNX Runtime's GPU build is installed, which takes `make test-devices`.


@pytest.fixture
def card(work, monkeypatch, drivers):
    nvidia.install(work, monkeypatch, L4)
    work.single(graphs.dense())


@pytest.mark.parametrize(("capability", "driver"), [((8, 9), 13), ((8, 9), 12), ((7, 0), 13)])
def test_every_line_resolves_to_cuda_and_cudnn(drivers, capability, driver):
    lines = "\n".join(CudaDevice("", capability, 0, driver).requirements("CUDA"))
    command = [BIN / "uv", "pip", "compile", "--only-binary=:all:", "-"]
    lock = subprocess.check_output(command, input=lines, text=True)
    assert all(f"nvidia-{name}" in lock for name in ("cuda-runtime", "cublas", "cudnn", "curand"))


def test_the_library_that_is_missing_is_quoted(work, card):
    for device in ("CUDA", "TensorRT"):
        outcome = work.outcome(devices=[device], runtimes=[BARE])
        assert outcome.status is Status.UNAVAILABLE
        assert ".so.13: cannot open shared object file" in outcome.reason
        assert "onnxruntime-gpu[cuda,cudnn]==1.32.0" in outcome.reason


def test_the_printed_line_leaves_nothing_missing_but_a_real_card(work, card):
    (unused,) = survey(work)[0]["cards"]
    found, done = survey(work, *shlex.split(unused["commands"]["CUDA"])[2:])
    (listed,), (checked,) = found["backends"], found["checked"]
    assert listed["devices"]["CUDA"] == L4.name
    assert "libnvinfer.so.10: cannot open" in listed["missing"]["TensorRT"]
    (started,) = checked["checks"]
    assert (done.returncode, started["passed"]) == (1, False)
    assert "did not start" in started["detail"] and "CUDA failure" in started["detail"]


def test_the_providers_own_parsers_take_our_options(work, card):
    """Each reads its options before it asks for a card, or for TensorRT's library."""
    python = (
        Runtimes().replaced_by(["onnxruntime-gpu[cuda,cudnn]==1.32.0"]).interpreter("onnxruntime")
    )
    script = """
import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native
from inferpace.backends import BackendConfig
from inferpace.backends.onnxruntime import nvidia, session

ort.preload_dlls()
nvidia.Cuda._lack = lambda _: None
said = []

def parse(model, options, providers, **_):
    for name, given in providers:
        if name == nvidia.Cuda.name:
            del given["device_id"]  # To check that, it would ask the card.
        try:
            core = native.InferenceSession(options, model, True, False)
            core.initialize_session([name], [given], set())
            said.append("")
        except RuntimeError as error:
            said.append(str(error))

ort.InferenceSession = parse
fine = {"trt_sparsity_enable": True, "cudnn_conv_algo_search": "HEURISTIC", "prefer_nhwc": True}
for options in (fine, {"trt_sparsity_enable": 1, "prefer_nhwc": "maybe"}):
    options = {f"provider.{key}": value for key, value in options.items()}
    config = BackendConfig("TensorRT-bf16", "m.onnx", {}, {}, 1, 1, options, driver_cache=".")
    try:
        session.OnnxRuntime(config)._new_session(config)
    except AttributeError:
        pass
print(json.dumps(said))
"""
    tensorrt, cuda, wrong_tensorrt, wrong_cuda = printed_by(python.path, script)
    assert tensorrt == "" and "CUDA failure" in cuda and "provider option" not in cuda
    assert "'True' or 'False'" in wrong_tensorrt and "prefer_nhwc" in wrong_cuda


def test_a_gpu_build_that_the_plain_one_overwrote_is_named(work, card):
    python = work.root / "env/bin/python"
    subprocess.run([BIN / "uv", "venv", "--python", sys.executable, "env"], check=True)
    for build in (BARE, "onnxruntime==1.32.0"):
        subprocess.run([BIN / "uv", "pip", "install", "--python", python, build], check=True)
    reason = work.outcome(devices=["CUDA"], runtimes=[python]).reason
    assert "has overwritten it" in reason and f"--force-reinstall --no-deps {BARE}" in reason
