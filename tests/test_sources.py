"""An export against its source: the user's own outputs, or the PyTorch module."""

import importlib.util
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphs
from classifiers import changed, lookup, sentiment, write_tokenizer
from graphs import F32, I64, node
from inferpace.commands.explain import explain
from inferpace.errors import InputError, Status
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.report.provenance import provenance

ROWS = graphs.weights(6, 32) * 2
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def by_numpy(rows=ROWS):
    """What `graphs.dense` computes, in float64."""
    return np.tanh(rows.astype(np.float64) @ graphs.weights(32, 64)) @ graphs.weights(64, 16)


@pytest.fixture
def exported(work):
    work.write("m.onnx", graphs.dense())
    np.save("x.npy", ROWS)
    np.savez("y.npz", y=by_numpy())
    return work


def write_zoo_folder(work):
    for number, (row, result) in enumerate(zip(ROWS, F32(by_numpy()), strict=True)):
        for name, array in (("input", row), ("output", result)):
            tensor = onnx.numpy_helper.from_array(array[np.newaxis])
            work.write(f"zoo/test_data_set_{number}/{name}_0.pb", tensor.SerializeToString())


@pytest.mark.scripted
@pytest.mark.parametrize("form", ["rows", "stack", "nameless", "arrays", "zoo"])
def test_a_difference_from_the_users_outputs_is_rounding_or_a_fault(exported, form):
    np.savez("stack.npz", output=by_numpy()[:, np.newaxis])
    np.save("nameless.npy", by_numpy())
    write_zoo_folder(exported)
    files = {"rows": "y.npz", "stack": "stack.npz", "nameless": "nameless.npy", "zoo": "zoo"}
    options = {
        "inputs": "zoo" if form == "zoo" else "x.npy",
        "expected": files.get(form, list(by_numpy())),
    }
    cell = exported.outcome("m.onnx", **options)
    assert cell.is_right and "from your own outputs is rounding" in cell.notes[-1]
    assert provenance([cell]) == ["Inputs: your own, 6 samples. Baseline: your own outputs."]
    exported.write("m.onnx", graphs.scaled(graphs.dense(), 1.0005))
    assert exported.outcome("m.onnx", **options).status is Status.DRIFTED


@pytest.mark.scripted
@pytest.mark.parametrize(
    ("arrays", "inputs", "message"),
    [
        ({"y": by_numpy()[:5]}, "x.npy", r"shape \[5, 16\] for 'y', where the model gives 6"),
        ({"y": by_numpy(), "z": ROWS}, "x.npy", "has 'z', which is no output"),
        ({"y": by_numpy().astype(np.float16)}, "x.npy", "in float16"),
        ({"y": by_numpy()}, None, "need the inputs that they are for"),
    ],
)
def test_outputs_that_cannot_be_of_these_inputs_are_refused(exported, arrays, inputs, message):
    np.savez("y.npz", **arrays)
    with pytest.raises(InputError, match=message):
        exported.outcome("m.onnx", inputs=inputs, expected="y.npz")


@pytest.mark.scripted
def test_a_pin_keeps_the_expected_outputs_and_does_not_outlive_them(exported):
    exported.suite("[models.m]\npath = 'm.onnx'\ndata = 'x.npy'\nexpected = 'y.npz'")
    exported.write("m.onnx", graphs.scaled(graphs.dense(), 1.01))
    assert exported.pin()[0].details == ["6 samples, from your own outputs"]
    assert exported.outcome().status is Status.DRIFTED
    np.savez("y.npz", y=by_numpy() * 1.01)
    with pytest.raises(InputError, match="not made from today's `expected`"):
        exported.outcome()


@pytest.mark.scripted
def test_a_quantised_export_is_held_to_its_source_as_to_an_original(exported):
    options = {"inputs": "x.npy", "expected": "y.npz"}
    graphs.quantise("m.onnx", "q.onnx")
    assert exported.outcome("q.onnx", **options).is_right
    graphs.quantise(exported.write("m.onnx", graphs.dense(seed=1)), "q.onnx")
    assert exported.outcome("q.onnx", **options).status is Status.DRIFTED


def test_explain_blames_the_export(exported):
    np.savez("y.npz", y=by_numpy() * 1.01)
    options = parse_options(
        "m.onnx", inputs="x.npy", expected="y.npz", backends="opencv", only="drift"
    )
    (cell,) = explain(options, (), (), None, Progress()).explained
    assert cell.head.culprit.cause == "file" and "your own outputs" in cell.head.culprit.account


SOURCE = """
import numpy as np, torch

class Net(torch.nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.dropout = form, torch.nn.Dropout(0.5)
        self.w = torch.nn.Parameter(torch.from_numpy(np.load("w.npy")))

    def forward(self, data, gain):
        y = self.dropout(data @ self.w) * gain
        total = y.sum(1)
        return {"dict": {"total": total, "unused": None, "y": y}, "tuple": (y, (total,)),
                "more": (y[None], total, y), "twins": (y, -y, total)}[self.form]

def load(form="dict"):
    return Net(form)
"""
TOP = "backends = ['onnxruntime', 'pytorch']"


@pytest.fixture
def source(work):
    """Writes the export of SOURCE, with its weights times a factor, and a suite for both."""
    np.save("w.npy", graphs.weights(32, 16))
    work.write("net.py", SOURCE)

    def write(key="'net.py:load'", factor=1, top=TOP):
        nodes = [
            node("MatMul", "x w", "h"),
            node("Mul", "h gain", "y"),
            node("ReduceSum", "y axes", "total", keepdims=0),
        ]
        stored = {"w": graphs.weights(32, 16) * F32(factor), "axes": np.array([1])}
        ports = {"x": [2, 32], "gain": [2, 16]}, {"y": [2, 16], "total": [2]}
        work.single(graphs.model(nodes, *ports, stored), top, f"pytorch = {key}")

    return write


@needs_torch
def test_one_table_says_whether_the_export_is_right_and_how_much_faster(work, source):
    source(top="")
    result = work.run(only="latency,drift", quick=True)
    assert [cell.backend for cell in result.cells][-1] == "pytorch" and result.exit_code == 0
    assert all(cell.is_right and cell.baseline.source == "pytorch" for cell in result.cells)
    assert all(cell.fastest or cell.to_fastest for cell in result.cells)
    source(factor=1.001)
    assert [cell.status for cell in work.run().cells] == [Status.DRIFTED, Status.OK]


@needs_torch
@pytest.mark.parametrize("form", ["tuple", "more", "twins"])
def test_outputs_are_matched_in_order_or_by_their_axes_and_never_guessed(work, source, form):
    source(f"{{ function = 'net.py:load', args.form = '{form}' }}")
    if form == "twins":
        with pytest.raises(InputError, match="Cannot tell which of the module's outputs"):
            work.outcome()
    else:
        assert work.outcome().is_right


@needs_torch
def test_a_pt2_file_is_a_source_and_its_pin_judges_without_pytorch(work, source):
    script = (
        "import net, torch; torch.export.save(torch.export.export(net.load().eval(), "
        "(torch.ones(2, 32),), {'gain': torch.ones(2, 16)}), 'net.pt2')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    with pytest.raises(InputError, match="Name its export as the model"):
        work.run("net.pt2")
    source("'net.pt2'", factor=1.001)
    work.pin()
    work.write("runtimes.txt", "onnxruntime")
    assert [cell.status for cell in work.run().cells] == [Status.DRIFTED, Status.UNAVAILABLE]
    source("'net.pt2'")
    assert work.run().exit_code == 0


@needs_torch
def test_an_exports_accuracy_is_held_to_its_source_on_every_item(work):
    labels = np.arange(400) % 10
    np.save("x.npy", np.eye(400, dtype=np.int8))
    np.save("y.npy", labels)
    np.save("w.npy", onnx.numpy_helper.to_array(lookup(labels).graph.initializer[0]))
    work.write(
        "net.py",
        """
        import numpy as np, torch
        class Net(torch.nn.Module):
            def forward(self, x):
                return x @ torch.from_numpy(np.load("w.npy"))
        """,
    )
    keys = "data = 'x.npy'\nlabels = 'y.npy'\nsamples = 2\npytorch = 'net.py:Net'"
    work.single(lookup(changed(labels, 60)), TOP, keys)
    export, source = work.run().cells
    assert export.status is Status.DRIFTED and "100% → 85.0% on 400 items" in export.reason
    assert source.is_right and not source.quality.against_original


@needs_torch
def test_the_row_can_be_compiled_while_the_baseline_stays_eager(work, source):
    source(top=f"{TOP}\noptions.pytorch.compile = 'no-such-mode'")
    export, compiled = work.run().cells
    assert export.is_right and "no-such-mode" in compiled.reason


def test_without_pytorch_or_a_pin_the_export_does_not_pass(work, source):
    source()
    work.write("runtimes.txt", "onnxruntime")
    result = work.run()
    assert result.exit_code == 3 and "names no release of torch" in result.cells[0].notes[0]


@needs_torch
@pytest.mark.parametrize("inputs", ["data = 'a.txt'", "shape = '[1,8]'"])
def test_an_export_that_lost_its_mask_fails(work, inputs):
    model = sentiment()
    np.save("votes.npy", onnx.numpy_helper.to_array(model.graph.initializer[0]))
    work.write(
        "net.py",
        """
        import numpy as np, torch
        class Net(torch.nn.Module):
            def forward(self, input_ids, attention_mask=None):
                each = torch.from_numpy(np.load("votes.npy"))[input_ids]
                return (each if attention_mask is None else each * attention_mask[..., None]).sum(1)
        """,
    )
    write_tokenizer(work, ".")
    work.write("a.txt", "good film\nbad , dull")
    keys = f"{inputs}\npytorch = 'net.py:Net'"
    work.single(model, keys=keys)
    assert work.outcome().is_right
    nodes = [model.graph.node[0], node("ReduceSum", "each middle", "logits", keepdims=0)]
    stored = {"votes": np.load("votes.npy"), "middle": np.array([1])}
    ports = {"input_ids": (I64, ["batch", "tokens"])}, {"logits": ["batch", 2]}
    work.single(graphs.model(nodes, *ports, stored), keys=keys)
    assert work.outcome().status is Status.DRIFTED
