"""Backends and formats from other packages, shown with examples/litert, really installed."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import graphs
from conftest import BIN, ROOT, skipped_if_offline
from fleets import Hosts, running
from inferpace.errors import InputError

INSTALLED, OTHER = "2.4.1", "1.4.0"
BOTH = "backends = ['onnxruntime', 'litert']\nthreads = 1\nrequests = 2\n"
CONVERTED = "converted = ['m.tflite']\n"
pytestmark = pytest.mark.xdist_group("plugins")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the example and LiteRT installed in it."""
    folder = tmp_path_factory.mktemp("site")
    install = [BIN / "uv", "pip", "install", "--python", sys.executable, "--target", folder]
    install += ["--constraint", ROOT / "requirements.lock", "--refresh-package=inferpace-litert"]
    install += [ROOT / "examples" / "litert", f"ai-edge-litert=={INSTALLED}"]
    with skipped_if_offline():
        if (done := subprocess.run(install, capture_output=True, text=True)).returncode:
            raise InputError(done.stderr)
    return folder


@pytest.fixture(scope="module")
def tflites(site, tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("tflites"), os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, ROOT / "tests" / "tflites.py", folder], env=env, check=True)
    return {path.stem: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def user(work, site, tflites, monkeypatch):
    """A user whose commands find the example, and who has one model in both formats."""
    monkeypatch.setenv("PYTHONPATH", str(site))
    work.single(graphs.dense(), BOTH, CONVERTED)
    work.write("m.tflite", tflites["dense"])
    return work


def cells(work, *arguments, code=0):
    """The cells of a command's JSON, by model and backend."""
    assert work.cli(*arguments, "--json=../out.json").returncode == code
    return {(cell["model"], cell["backend"]): cell for cell in work.json("../out.json")["cells"]}


def statuses(found):
    return {"/".join(key): cell["status"] for key, cell in found.items()}


def said(done):
    return " ".join(done.stdout.split())


def pin(work):
    """Through the program, since the tests' own process has no plug-in."""
    assert work.cli("baseline", "pin").returncode == 0


def track(work):
    work.git("init", "--quiet")
    assert work.cli("init").returncode == 0
    work.commit("first")


def test_litert_is_timed_beside_onnx_runtime_and_judged_by_its_pin(user):
    pin(user)
    found = cells(user, "run", "--quick")
    assert statuses(found) == {"m/onnxruntime": "ok", "m/litert": "ok"}
    onnx, litert = found.values()
    assert litert["baseline"] == onnx["baseline"]
    assert litert["baseline"]["pinned"] and litert["baseline"]["runtime"].startswith("onnxruntime")
    assert litert["model_sha256"] != onnx["model_sha256"]
    assert {"latency", "throughput_async", "compile"} <= litert["metrics"].keys()
    assert litert["effective"]["version"] == INSTALLED
    assert litert["effective"]["async"]["requests"] == 2


def test_a_converted_file_cannot_change_or_vanish_unnoticed(user, tflites):
    track(user)
    assert f"ai-edge-litert=={INSTALLED}" in (user.root / "runtimes.txt").read_text()
    user.write("m.tflite", tflites["other"])
    user.commit()
    found = cells(user, "run", "--only=drift", code=1)
    assert statuses(found) == {"m/onnxruntime": "ok", "m/litert": "drifted"}
    done = user.cli("continuous", "HEAD~", "HEAD", "--only=drift")
    assert (done.returncode, "drifted" in done.stdout) == (1, True)

    user.single(graphs.dense(), BOTH)
    user.commit()
    done = user.cli("continuous", "HEAD~2", "HEAD", "--only=drift")
    assert done.returncode == 1
    assert "has no TFLite file" in said(done) and "--accept-baseline" in said(done)


def test_another_release_runs_in_an_environment_without_the_plugin(user):
    user.write(
        "runtimes.txt", f"ai-edge-litert=={OTHER}\nonnxruntime=={metadata.version('onnxruntime')}\n"
    )
    pin(user)
    found = cells(user, "run", "--quick", "--only=latency,drift")
    assert statuses(found) == {"m/onnxruntime": "ok", "m/litert": "ok"}
    onnx, litert = found.values()
    assert (litert["effective"]["version"], litert["baseline"]) == (OTHER, onnx["baseline"])
    assert litert["metrics"]["latency"]["value"] > 0
    pattern = f"environments/*/lib/*/site-packages/ai_edge_litert-{OTHER}.dist-info"
    (release,) = Path(os.environ["INFERPACE_CACHE"]).glob(pattern)
    assert not list(release.parent.glob("inferpace*"))


def test_a_host_gets_the_plugin_and_the_converted_file(user, tflites, tmp_path_factory):
    user.write("other.tflite", tflites["other"])
    user.single(
        graphs.dense(),
        BOTH,
        f"{CONVERTED}[models.wrong]\npath = 'm.onnx'\nconverted = ['other.tflite']",
    )
    pin(user)
    folder = tmp_path_factory.mktemp("ssh")
    with running(Hosts, folder) as hosts:
        fleet = ["sweep", "--hosts=a", "--ssh-config", hosts.config]
        found = cells(user, *fleet, "--quick", "--only=latency,drift", code=1)
    shutil.rmtree(folder / "it's a home")  # 600 MB
    assert statuses(found) == {
        "m/onnxruntime": "ok",
        "m/litert": "ok",
        "wrong/onnxruntime": "ok",
        "wrong/litert": "drifted",
    }
    litert = found["m", "litert"]
    assert (litert["machine"], litert["effective"]["version"]) == ("a", INSTALLED)
    assert litert["baseline"] == found["m", "onnxruntime"]["baseline"]
    assert litert["metrics"]["latency"]["value"] > 0


def test_installing_it_changes_no_default(user):
    (user.root / "inferpace.toml").unlink()
    found = cells(user, "run", "m.onnx", "--only=drift")
    assert [backend for _, backend in found] == ["openvino", "onnxruntime", "opencv"]
    user.git("init", "--quiet")
    user.commit()
    assert user.cli("init").returncode == 0
    written = "".join((user.root / name).read_text() for name in ("inferpace.toml", "runtimes.txt"))
    assert "m.onnx" in written and "lite" not in written.lower()


def test_finding_the_plugin_imports_no_runtime(user):
    code = "import sys, inferpace_litert; sys.exit('ai_edge_litert' in sys.modules)"
    assert user.program("python", "-c", code).returncode == 0


def test_a_tflite_file_alone_has_a_baseline_of_its_own(user):
    (user.root / "inferpace.toml").unlink()
    (cell,) = cells(user, "run", "m.tflite", "--backend=litert", "--only=drift").values()
    assert (cell["status"], cell["baseline"]["runtime"]) == ("ok", f"litert {INSTALLED}")
    done = user.cli("run", "m.tflite", "--only=drift")
    assert done.returncode == 3
    assert "does not read TFLite; give --backend litert" in said(done)


def test_the_noise_of_a_baseline_comes_from_the_weights_too(user):
    # Whole numbers are never perturbed.
    np.save(user.root / "x.npy", np.arange(32, dtype=np.float32).reshape(1, 32) % 3)
    user.suite("[models.m]\npath = 'm.tflite'\ndata = 'x.npy'")
    pin(user)
    assert user.json("baselines/m/pin.json")["outputs"]["y"]["noise"] > 0


def test_names_shapes_and_precisions_are_read_from_the_file(user, tflites):
    for name, content in tflites.items():
        user.write(f"{name}.tflite", content)
    user.write("two.onnx", graphs.two_by_two())
    user.write("dynamic.onnx", graphs.dense(batch="n"))
    (user.root / "rows").mkdir()
    for rows in (3, 1, 5):
        np.savez(user.root / "rows" / f"{rows}.npz", x=graphs.weights(rows, 32, seed=rows))
    user.suite("""
        backends = ['litert']
        [models]
        signed = { path = 'two.onnx', converted = ['signed.tflite'] }
        unsigned = { path = 'two.onnx', converted = ['unsigned.tflite'] }
        dynamic = { path = 'dynamic.onnx', converted = ['dynamic.tflite'], data = 'rows' }
        rounded = { path = 'm.onnx', converted = ['f16.tflite'] }
        f16 = { path = 'f16.tflite', variant_of = 'rounded' }
        int8 = { path = 'int8.tflite', variant_of = 'rounded' }
    """)
    found = cells(user, "run", "--only=drift", code=1)
    wrong = {name: status for name, status in statuses(found).items() if status != "ok"}
    assert (len(found), wrong) == (6, {"rounded/litert": "drifted"})
    precisions = [found[name, "litert"]["drift"]["precision"] for name in ("f16", "int8")]
    assert precisions == ["f16", "int8"]
    assert "f16.tflite holds f16 numbers" in " ".join(found["rounded", "litert"]["notes"])


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("custom", "unresolved custom op"),
        ("stateful", "keeps state"),
        ("half_allowed", "ask for the device CPU-auto"),
    ],
)
def test_what_cannot_be_measured_truly_is_unsupported(user, tflites, name, reason):
    user.write("m.tflite", tflites[name])
    found = cells(user, "run", "--backend=litert", "--quick", "--only=latency", code=3)
    cell = found["m", "litert"]
    assert (cell["status"], reason in cell["reason"], cell["metrics"]) == ("unsupported", True, {})


@pytest.mark.parametrize("length", [6, 200, 8000])
def test_a_truncated_file_is_a_mistake(user, tflites, length):
    user.write("cut.tflite", tflites["dense"][:length])
    done = user.cli("run", "cut.tflite", "--backend=litert")
    assert (done.returncode, "is damaged, or is no TFLite model" in said(done)) == (2, True)


_SPEC = """
    from inferpace.backends import BackendSpec, Runtime
    THING = BackendSpec('opencv', 'Mine', 'odd:Mine', Runtime('odd', 'odd', 'odd'), ('onnx',))
"""
_FORMAT = """
    from inferpace.models.formats import ModelFormat
    THING = type('Mine', (ModelFormat,), {'name': 'onnx', 'suffix': '.odd', 'inspect': None})()
"""


@pytest.mark.parametrize(
    ("group", "name", "source", "cause"),
    [
        ("backends", "odd", "import absent", "No module named 'absent'"),
        ("backends", "odd", _SPEC, "odd:THING is no BackendSpec of that name"),
        ("backends", "opencv", _SPEC, "that name is taken"),
        ("formats", "odd", "THING = 1", "odd:THING is no ModelFormat of that name"),
        ("formats", "onnx", _FORMAT, "that name is taken"),
    ],
    ids=["no import", "other name", "backend taken", "no format", "format taken"],
)
def test_a_broken_plugin_is_named_with_its_package(work, group, name, source, cause):
    work.write("m.onnx", graphs.dense())
    work.write("site/odd.py", source)
    work.write("site/odd_one-1.dist-info/METADATA", "Name: odd-one\nVersion: 1\n")
    work.write(
        "site/odd_one-1.dist-info/entry_points.txt", f"[inferpace.{group}]\n{name} = odd:THING"
    )
    done = work.cli("run", "m.onnx", "--only=drift", PYTHONPATH=str(work.root / "site"))
    assert done.returncode == 2
    assert f"The plug-in '{name}' in inferpace.{group} cannot be loaded" in said(done)
    assert f"{cause}. Upgrade or uninstall the package odd-one." in said(done)
