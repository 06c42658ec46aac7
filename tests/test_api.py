"""The Python API, as a notebook or a test would use it."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import graphs
import inferpace
from conftest import ROOT

pytestmark = pytest.mark.scripted

ONE = {"backends": "onnxruntime", "only": "drift"}
X = graphs.weights(1, 32)


@pytest.fixture
def model(work):
    return work.write("m.onnx", graphs.dense())


def test_a_run_returns_what_the_command_writes_and_prints_nothing(model, capfd):
    result = inferpace.run(model, backends=["openvino", "opencv"], only=["latency", "drift"])
    assert capfd.readouterr() == ("", "")
    assert [(c.backend, c.status, c.fastest) for c in result.cells] == [
        ("openvino", "ok", True),
        ("opencv", "ok", False),
    ]
    fast, slow = (cell.metrics["latency"].value for cell in result.cells)
    assert (slow / fast, result.exit_code) == (pytest.approx(4, rel=0.01), 0)
    written = result.to_json()
    assert written == json.loads(json.dumps(written))
    assert written["cells"][0]["metrics"]["latency"]["value"] == fast
    with pytest.raises(AttributeError, match="immutable"):
        result.cells[0].status = "drifted"


def test_temporary_files_that_the_caller_makes_during_a_call_survive_it(model):
    made = []

    class Logging(inferpace.Progress):
        def announce(self, activity):
            made.append(Path(tempfile.mkdtemp()))

    assert inferpace.run(model, inputs=X, progress=Logging(), **ONE).exit_code == 0
    assert made and all(folder.is_dir() for folder in made)


def test_it_prints_the_table_when_asked(model, capsys):
    inferpace.run(model, verbose=True, **ONE)
    printed = capsys.readouterr()
    assert "onnxruntime CPU" in printed.out and "Measuring m" in printed.err


@pytest.mark.parametrize(
    "inputs",
    [np.stack([X, 2 * X]), [X, 2 * X], [{"x": X}, {"x": (2 * X).tolist()}], {"x": [X, 2 * X]}],
)
def test_arrays_are_fed_as_the_same_values_in_a_file_are(model, inputs):
    np.save("x.npy", np.stack([X, 2 * X]))
    given, from_file = (inferpace.run(model, inputs=i, **ONE).cells[0] for i in (inputs, "x.npy"))
    assert given.is_right and given.baseline == from_file.baseline
    assert given.baseline != inferpace.run(model, **ONE).cells[0].baseline


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"inputs": [X, X[:, :5]]}, r"m: inputs\[1\] has the shape \[1, 5\]"),
        ({"inputs": {"z": X}}, r"inputs\[0\]: .*'z'"),
        ({"inputs": []}, "at least one sample"),
        ({"inputs": [[1.0] * 32]}, "holds a list"),
        ({"inputs": {"x": [[1], [1, 2]]}}, "no array of numbers"),
        ({"inputs": np.array([None])}, "no array of numbers"),
        ({"backends": "onxruntime"}, "Did you mean 'onnxruntime'"),
        ({"only": ["speed"]}, "does not know 'speed'"),
        ({"threads": 0}, "--threads"),
        ({"threads": 1.5}, "--threads"),
        ({"timeout": "long"}, "--timeout"),
        ({"requests": [1, -1]}, "--requests"),
        ({"shape": (1, 32)}, "not a shape"),
    ],
)
def test_a_mistake_is_an_input_error_and_stores_nothing(model, keywords, message):
    with pytest.raises(inferpace.InputError, match=message):
        inferpace.run(model, **ONE | keywords)
    assert not Path("results").exists()


def test_two_files_or_two_backends_are_compared(work, model):
    wrong = work.write("wrong.onnx", graphs.dense(seed=1))
    assert inferpace.compare(model, model, inputs=X, **ONE).exit_code == 0
    result = inferpace.compare(model, wrong, inputs=X, **ONE)
    (cell,) = result.cells
    assert (result.exit_code, cell.base.status, cell.status) == (1, "ok", "drifted")
    assert inferpace.compare("openvino", "opencv", models=model, only="latency").exit_code == 1
    work.suite("[models.m]\npath = 'm.onnx'")
    (cell,) = inferpace.compare("opencv", "openvino", only="latency", thresholds="5%").cells
    assert (cell.summary, cell.changes["latency"].threshold) == ("better", 0.05)


def test_stored_cells_are_the_ones_that_were_returned(work, model):
    with pytest.raises(inferpace.InputError, match="no records"):
        inferpace.load_results("results")
    run = inferpace.run(model, backends="opencv")
    assert inferpace.load_results("results").exit_code == 0
    compared = inferpace.compare(model, work.write("wrong.onnx", graphs.dense(seed=1)), **ONE)
    stored = inferpace.load_results()
    live = run.cells + compared.cells
    assert [old.recast(type(new)) for old, new in zip(stored.cells, live, strict=True)] == live
    assert [cell["run"]["command"] for cell in stored.to_json()["cells"]] == ["run", "compare"]
    assert stored.exit_code == 1


def test_damaged_records_are_named_and_are_no_pass(model):
    with inferpace.run(model, **ONE).record.open("a") as record:
        record.write('{"format": 1, "cut')
    stored = inferpace.load_results("results")
    assert (len(stored.cells), len(stored.damaged), stored.exit_code) == (1, 1, 3)


@pytest.mark.real
def test_the_manuals_examples_run(work):
    work.write("model.onnx", graphs.image_net((1, 3, 224, 224)))
    work.write("export.onnx", graphs.image_net((1, 3, 224, 224)))
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/how-to/python.md").read_text(), re.DOTALL
    )
    names = {}
    exec("\n".join(blocks), names)
    names["test_the_export_is_right"]()
    work.write("export.onnx", graphs.scaled(graphs.image_net((1, 3, 224, 224)), 1.01))
    with pytest.raises(AssertionError, match="new fault"):
        names["test_the_export_is_right"]()
