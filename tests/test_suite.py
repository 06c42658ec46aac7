"""The suite file, and where its models come from."""

import hashlib
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest

import graphs
from inferpace.errors import CellFailure, InputError, Status
from inferpace.models.loading import load_graph
from inferpace.suite.project import Project

pytestmark = pytest.mark.scripted

MODEL = "[models.m]\npath = 'm.onnx'\n"


def graph(work):
    project = Project.find()
    (scratch := work.root / "scratch").mkdir(exist_ok=True)
    return load_graph(project, project.suite.models["m"], scratch)


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def server(work):
    (folder := work.root / "served").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("backend = ['opencv']", "no key 'backend'. Did you mean 'backends'?"),
        (MODEL + "shap = '[1]'", "models.m: there is no key 'shap'. Did you mean 'shape'?"),
        ("backends = ['onnx-runtime']", "Did you mean 'onnxruntime'?"),
        ("devices = ['CPU-int4']", "-f16, -bf16 or -auto"),
        ("threads = 0", "threads: Write it as a number above 0"),
        ("[models.m]", "exactly one of path, url, huggingface, build"),
        ("[models.m]\nurl = 'https://example.org/m.onnx'", "add the file's sha256"),
        (MODEL + "sha256 = 'abc'", "64 hexadecimal digits"),
        (MODEL + "variant_of = 'n'", "no variant"),
        (MODEL + "[models.v]\npath = 'v'\nvariant_of = 'm'\nseed = 1", "move seed to [models.m]"),
        ("[models.'..']\npath = 'm.onnx'", "must not start with a dot"),
        ("[models.m]\nbuild = 'make'", "FILE.py:NAME"),
        (MODEL + "parity = { base = 'opencv', head = 'opencv-gapi' }", "add opencv-gapi to"),
        (MODEL + "[[known]]\nmodel = 'n'\nreason = 'why'", "matches no model"),
        (MODEL + "preprocess.crop = 0.9", 'crop needs fit = "crop"'),
        ("threads = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_mend(work, text, message):
    work.suite(text)
    with pytest.raises(InputError, match=re.escape(message)):
        Project.find()


def test_a_suite_saved_on_windows_reads_the_same(work):
    work.suite("backends = ['opencv']\ndevices = ['GPU.1-f16', 'OpenCL']")
    clean = Project.find().suite
    text = "backends = 'OpenCV'\r\ndevices = ['gpu.1-FP16', 'OPENCL-f32', 'opencl']\r\n"
    work.suite(text.encode("utf-8-sig"))
    assert Project.find().suite == clean


def test_search_folders_may_name_variables(work, monkeypatch):
    path = work.write("zoö/vision/m.onnx", graphs.dense())
    work.suite("search = ['$MODEL_ZOO/vision']\n" + MODEL)
    with pytest.raises(CellFailure, match=r"\$MODEL_ZOO/vision \(not set\)") as caught:
        graph(work)
    assert caught.value.status is Status.UNAVAILABLE
    monkeypatch.setenv("MODEL_ZOO", str(work.root / "zoö"))
    assert graph(work).path == path


def test_a_download_is_checked_and_then_needs_no_server(work, server):
    served = work.write("served/m.onnx", graphs.dense(seed=7))
    entry = f"[models.m]\nurl = '{server}/m.onnx'\nsha256 = "
    work.suite(f"{entry}'{'0' * 64}'")
    with pytest.raises(InputError, match=digest(served)):
        graph(work)
    work.suite(f"{entry}'{digest(served)}'")
    assert graph(work).path.read_bytes() == served.read_bytes()
    served.unlink()
    cached = graph(work).path
    cached.unlink()
    with pytest.raises(CellFailure, match="HTTP 404"):
        graph(work)


def test_downloaded_weights_land_beside_their_model(work, server):
    model, weights = work.root / "served/m.onnx", work.root / "served/m.data"
    onnx.save(graphs.dense(), model, save_as_external_data=True, location=weights.name)
    work.suite(f"""
        [models.m]
        url = '{server}/m.onnx'
        sha256 = '{digest(model)}'
        beside.'m.data' = {{ url = '{server}/m.data', sha256 = '{digest(weights)}' }}
    """)
    assert work.outcome().is_right


def test_missing_or_short_external_weights_are_named(work):
    onnx.save(graphs.dense(), "m.onnx", save_as_external_data=True, location="m.data")
    work.suite(MODEL)
    work.write("m.data", b"\0" * 100)
    with pytest.raises(InputError, match=r"m\.data is truncated"):
        graph(work)
    (work.root / "m.data").unlink()
    with pytest.raises(InputError, match=r"keeps its weights in m\.data"):
        graph(work)


def test_a_type_that_cannot_be_fed_is_named(work):
    text = (object, [1])
    work.single(graphs.model([graphs.node("Identity", "x", "y")], {"x": text}, {"y": text}))
    outcome = work.outcome()
    assert outcome.status is Status.UNSUPPORTED
    assert "'x' of type string" in outcome.reason
