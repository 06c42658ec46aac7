"""Models from Hugging Face, through its real client and a stand-in for the hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest

import graphs

COMMIT = "c0" * 20
REFUSALS = {"gated": (401, "GatedRepo"), "private": (401, "RepoNotFound")}


@pytest.fixture
def hub(work, monkeypatch):
    """Every repository has the model `onnx/m.onnx`, with its weights in another file."""
    (folder := work.root / "hub/onnx").mkdir(parents=True)
    onnx.save(graphs.dense(), folder / "m.onnx", save_as_external_data=True, location="m.data")

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repository, _, rest = self.path.removeprefix("/lab/").partition("/resolve/")
            file = folder.parent / rest.partition("/")[2]
            found = (200, "") if file.is_file() else (404, "EntryNotFound")
            status, code = REFUSALS.get(repository, found)
            content = file.read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("HF_HOME", str(work.root / "cache"))
        yield hashlib.sha256((folder / "m.onnx").read_bytes()).hexdigest()
        http.shutdown()


def run(work, hub, repository="open", revision=COMMIT, file="onnx/m.onnx", keys=""):
    work.suite(
        f"backends = ['openvino', 'onnxruntime']\n[models.m]\nhuggingface = 'lab/{repository}'\n"
        f"revision = '{revision}'\nfile = '{file}'\nsha256 = '{hub}'\n{keys}"
    )
    return statuses(work)


def statuses(work, *models):
    done = work.cli("run", *models, "--only=drift", "--json=run.json", COLUMNS="1000")
    cells = work.json("run.json")["cells"] if done.returncode != 2 else []
    return {cell["status"] for cell in cells}, done.stdout


def test_a_model_s_weights_come_with_it_and_load_from_the_cache_s_links(work, hub):
    assert run(work, hub)[0] == {"ok"}
    (cached,) = work.root.glob("cache/hub/*/snapshots/*/onnx/m.onnx")
    assert cached.with_name("m.data").is_symlink()
    assert statuses(work, cached)[0] == {"ok"}


def test_weights_that_nothing_pins_are_asked_for_in_words_that_work(work, hub):
    advice = run(work, hub, revision="main")[1].partition("Add ")[2].partition(" to its table")[0]
    weights = hashlib.sha256((work.root / "hub/onnx/m.data").read_bytes()).hexdigest()
    assert run(work, hub, revision="main", keys=advice.replace("…", weights))[0] == {"ok"}


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"repository": "gated"}, "is gated; accept its terms on its page, then set HF_TOKEN"),
        ({"repository": "private"}, "no such repository, or it is private"),
        ({"file": "m.onnx"}, "has no such file"),
    ],
)
def test_a_refusal_says_what_to_do(work, hub, asked, words):
    found, output = run(work, hub, **asked)
    assert found == {"unavailable"} and words in output
