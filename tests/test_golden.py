"""All that users and their programs read, word for word, from scripted timings.

After an intended change, run this with INFERPACE_TEST_UPDATE=1 and review the diff of `golden/`.
"""

import json
import os
import re
from contextlib import chdir
from dataclasses import replace
from importlib import metadata

import asv.machine
import asv.util
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import graphs
from conftest import ROOT, Workspace
from inferpace.cli.commands import app
from inferpace.errors import Status
from inferpace.system.hardware import Hardware
from scripted import Script, follow

pytestmark = pytest.mark.scripted

GOLDEN = ROOT / "tests" / "golden"
HARDWARE = Hardware("Test CPU", "x86_64", ("avx2",), 4, 2, 2**33, ())
DESCRIBED = {"machine": "lab", "os": "Linux", "arch": "x86_64", "cpu": "Test CPU", "num_cpu": "4"}
SUITE = """
    backends = ["openvino", "onnxruntime", "opencv"]
    threads = 2

    [models.net]
    path = "net.onnx"
    parity = { base = "openvino", head = "onnxruntime" }

    [models.photo]
    path = "photo.onnx"
    data = "photo.png"
    preprocess = { fit = "resize" }
    end_to_end = true

    [[known]]
    model = "photo"
    backend = "onnxruntime"
    reason = "it rounds badly"
"""
SCRIPTS = {
    ("net", "opencv"): Script(error=0.5),
    ("photo", "onnxruntime"): Script(error=0.25),
    ("photo", "opencv"): Script(Status.UNSUPPORTED),
}
REPORTS = ("--markdown", "out.md", "--junit", "out.xml", "--html", "out.html")
SHORT_HASHES = re.compile(r'(?<=data-work=")\w+|(?<=model )[0-9a-f]{8}|(?<=→ )[0-9a-f]{8}')
TIMES = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.]+\+00:00|(?: at)? \d\d:\d\d)?|\d{8}T\d{6}Z-\w{6}")


def script_of(plan):
    return replace(SCRIPTS.get((plan.cell.model, plan.cell.backend), Script()), uses_threads=True)


def scaling(shape, factor=2, idle=0):
    """Elementwise, so that its outputs are the same bits on every CPU."""
    nodes = [graphs.node("Mul", "x factor", "t0")]
    nodes += [graphs.node("Identity", f"t{n}", f"t{n + 1}") for n in range(idle)]
    nodes.append(graphs.node("Neg", f"t{idle}", "y"))
    weights = {"factor": np.array(factor, np.float32)}
    return graphs.model(nodes, {"x": shape}, {"y": shape}, weights)


class Story:
    """Types commands, and keeps what they print and write under the names of the golden files."""

    def __init__(self, work):
        self.work, self.texts = work, {}

    def type(self, name, *arguments, record=False):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        self.texts[f"{name}.txt"] = f"{result.stdout}[exit code {result.exit_code}]\n"
        for path in self.work.root.glob("out.*"):
            self.keep(name + path.suffix, path)
            path.unlink()
        if record:
            self.keep(f"{name}.jsonl", max(self.work.root.glob("results/records/*.jsonl")))

    def keep(self, name, path):
        self.texts[name] = path.read_text(encoding="utf-8-sig")

    def tell(self):
        work = self.work
        work.write("net.onnx", scaling([1, 64]))
        work.write("photo.onnx", scaling([1, 3, 4, 4]))
        Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3) * 5).save("photo.png")
        work.suite(SUITE)
        work.write(".gitignore", "out.*\n")
        first = work.track()
        self.keep("pin.json", work.root / "baselines/photo/pin.json")
        self.type("status", "baseline", "status")
        self.type("run", "run", "--json", "out.json", record=True)
        (asv_file,) = work.root.glob("results/lab/*-inferpace-*.json")
        self.texts["asv.json"] = json.dumps(asv_values(asv_file), indent=1) + "\n"
        self.type("sweep", "sweep", "net", "--backend=openvino", "--batch=1", "--json", "out.json")
        self.type("requests", "run", "net", "--only=throughput", "--requests=1,2", "--quick")
        backends = ("--base=openvino", "--head=onnxruntime", "--only=latency,drift")
        self.type("parity", "compare", "net", *backends, "--markdown", "out.md")
        self.type("explain", "explain", "net", "--only=latency", "--json", "out.json")
        work.commit("Change nothing")
        work.write("net.onnx", scaling([1, 64], idle=2))
        work.write("photo.onnx", scaling([1, 3, 4, 4], factor=3))
        work.commit("Make one slower and one wrong")
        self.type("gate", "continuous", first, "HEAD", "--json", "out.json", *REPORTS, record=True)
        self.type("bisect", "bisect", first, "HEAD", "net", "--backend=openvino", "--only=latency")
        self.type("history", "history", "HEAD")
        work.suite(SUITE.replace(', "opencv"', ""))
        self.type("narrowed", "continuous", "HEAD", "--only=drift", "--json", "out.json")
        work.suite(SUITE)
        self.type("report", "report", "--no-asv", "--json", "out.json")
        for name in ("index.html", "latest.csv", "history.csv", "regressions.md"):
            self.keep(f"report-{name}", work.root / ".asv/report" / name)
        self.keep("report-cell.html", min(work.root.glob(".asv/report/cells/*.html")))


def asv_values(path):
    """Each benchmark's values and parameters, in one line."""
    return {name: repr(row[:3]) for name, row in json.loads(path.read_text())["results"].items()}


def without_accidents(texts, root):
    """Hashes, times, the version and the folder differ from run to run."""
    hashes = dict.fromkeys(re.findall(r"\b[0-9a-f]{40,64}\b", "".join(texts.values())))

    def tidy(text):
        for number, digest in enumerate(hashes):
            text = text.replace(digest, f"hash{number:04}").replace(digest[:8], f"hash{number:04}")
        text = SHORT_HASHES.sub("HASH", text)
        text = text.replace(root.as_uri(), "ROOT").replace(metadata.version("inferpace"), "VERSION")
        return TIMES.sub("TIME", text)

    return {name: tidy(text) for name, text in texts.items()}


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    (root := tmp_path_factory.mktemp("golden").resolve() / "project").mkdir()
    with pytest.MonkeyPatch.context() as patch, chdir(root):
        follow(patch, script_of)
        patch.setenv("INFERPACE_MACHINE", "lab")
        patch.setenv("GIT_AUTHOR_DATE", "2020-01-01T00:00:00Z")
        patch.setattr(Hardware, "here", lambda: HARDWARE)
        patch.setattr(asv.machine.Machine, "get_defaults", lambda: dict(DESCRIBED))
        patch.setattr(asv.util, "get_cpu_info", lambda: HARDWARE.cpu)
        story = Story(Workspace(root))
        story.tell()
    return without_accidents(story.texts, root)


def test_every_output_is_as_it_was(texts):
    if os.environ.get("INFERPACE_TEST_UPDATE"):
        for name, text in texts.items():
            (GOLDEN / name).write_text(text, encoding="utf-8")
    assert sorted(texts) == sorted(path.name for path in GOLDEN.iterdir())
    for name, text in texts.items():
        assert text == (GOLDEN / name).read_text(encoding="utf-8"), name
