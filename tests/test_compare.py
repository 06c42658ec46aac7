"""Two files, or two runtimes, for real."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import openvino
import pytest

import graphs
from conftest import BIN
from inferpace.errors import ExitCode, InputError, Status
from inferpace.plan.runtimes import Runtimes
from inferpace.progress import Progress
from inferpace.report.html import to_html
from inferpace.report.junit import to_junit
from inferpace.report.markdown import to_markdown
from inferpace.results.cell import Finding

ORT = ["onnxruntime"]


def test_a_slower_file_fails_with_every_report(work):
    work.write("base.onnx", graphs.residual(2))
    work.write("head.onnx", graphs.residual(2, idle=10))
    done = work.cli(
        *("compare", "base.onnx", "head.onnx", "--backend", "onnxruntime", "--threads", "1"),
        *("--only", "latency,drift", "--json", "c.json", "--markdown", "c.md", "--junit", "c.xml"),
    )
    assert done.returncode == 1
    assert "latency is worse" in done.stdout
    (cell,) = work.json("c.json")["cells"]
    change = cell["changes"]["latency"]
    assert (cell["status"], cell["base_status"], change["verdict"]) == ("ok", "ok", "worse")
    assert 1.5 < change["low"] <= change["ratio"] <= change["high"]
    assert "**worse**" in Path("c.md").read_text() and "<failure" in Path("c.xml").read_text()


def test_a_budget_too_short_gives_no_answer(work):
    work.write("m.onnx", graphs.dense())
    result = work.compare("m.onnx", "m.onnx", backends=ORT, only=None, budget=1)
    assert result.exit_code is ExitCode.NO_ANSWER
    assert set(result.cells[0].changes) == {
        *("compile", "first_result", "latency", "throughput_sync", "throughput_async", "memory")
    }
    assert "--budget" in result.unanswered[0]


def test_the_head_file_is_judged_by_the_bases_baseline_at_its_own_precision(work):
    work.write("a/m.onnx", graphs.dense())
    work.write("b/m.onnx", graphs.dense(seed=1))
    graphs.quantise("a/m.onnx", "int8.onnx")
    assert work.compare("a/m.onnx", "b/m.onnx", backends=ORT).cells[0].finding is Finding.NEW_FAULT
    (pair,) = work.compare("a/m.onnx", "int8.onnx", backends=ORT).cells
    assert (pair.head.status, pair.failed) == (Status.OK, False)


def test_a_conversion_to_ir_is_compared_on_the_backends_that_read_both(work):
    for name, seed in (("m", 0), ("other", 1)):
        converted = openvino.Core().read_model(work.write(f"{name}.onnx", graphs.dense(seed=seed)))
        openvino.save_model(converted, f"{name}.xml", compress_to_fp16=False)
    for files in (["m.onnx", "m.xml"], ["m.xml", "m.onnx"]):
        result = work.compare(*files)
        (pair,) = result.cells
        assert (result.exit_code, pair.cell.backend) == (ExitCode.OK, "openvino")
        assert pair.gist.endswith("since they cannot read OpenVINO IR: onnxruntime, opencv")
    assert work.compare("m.onnx", "other.xml").exit_code is ExitCode.FAULT
    with pytest.raises(InputError, match="Give --backend openvino"):
        work.compare("m.onnx", "m.xml", backends=ORT)


def test_a_file_that_a_backend_rejects_has_still_stopped_running(work):
    work.write("a.onnx", graphs.unary("Relu"))
    work.write("b.onnx", graphs.unknown_operator())
    assert {pair.finding for pair in work.compare("a.onnx", "b.onnx").cells} == {Finding.STOPPED}


def test_a_file_with_fewer_axes_is_not_timed_on_a_slice_of_the_input(work):
    for name, shape in (("whole", [4, 16]), ("row", [16])):
        relu = graphs.model([graphs.node("Relu", "x", "y")], {"x": shape}, {"y": shape})
        work.write(f"{name}.onnx", relu)
    with pytest.raises(InputError, match=r"\[4, 16\] where the model takes x\[16\]"):
        work.compare("whole.onnx", "row.onnx", backends=ORT, only="latency")


def test_a_cell_that_was_not_judged_is_unchecked_in_every_form(work):
    work.write("a.onnx", graphs.unary("RandomNormalLike"))
    work.write("b.onnx", graphs.scaled(graphs.unary("RandomNormalLike"), 0))
    result = work.compare("a.onnx", "b.onnx", backends=ORT)
    (cell,) = result.to_json()["cells"]
    assert (result.exit_code, cell["status"], cell["summary"]) == (3, "unchecked", "unchecked")
    assert "every output is random" in cell["reason"]
    assert "| unchecked |" in to_markdown(result)
    assert '<skipped message="unchecked"' in to_junit(result)
    assert "✓" not in to_html(result).partition("<main>")[2]


def test_a_fault_of_a_release_is_found_in_both_directions(work, old_python):
    work.write("m.onnx", graphs.padded_max_pool())
    good, bad = ["onnxruntime==1.18.0"], ["onnxruntime==1.20.1"]
    (pair,) = work.compare("m.onnx", base=good, head=bad).cells
    assert (pair.base.effective.version, pair.head.effective.version) == ("1.18.0", "1.20.1")
    assert (pair.finding, pair.failed) == (Finding.NEW_FAULT, True)
    assert work.compare("m.onnx", base=bad).cells[0].finding is Finding.MENDED


def test_an_existing_interpreter_runs_the_backends_that_it_has(work, old_python):
    work.single(graphs.dense())
    work.track()
    run = work.run(runtimes=[str(Path(old_python).parents[1])])
    assert [(o.cell.backend, o.effective.version) for o in run.cells] == [("onnxruntime", "1.18.0")]
    assert run.kept_out == "--with was given"


def test_a_runtime_that_no_longer_imports_fails(work):
    work.write("m.onnx", graphs.dense())
    work.write("broken/onnxruntime/__init__.py", "raise ImportError('undefined symbol')")
    script = f'#!/bin/sh\nPYTHONPATH="{work.root}/broken" exec "{sys.executable}" "$@"'
    work.write("head/bin/python", script).chmod(0o755)
    result = work.compare("m.onnx", base=[sys.executable], head=["head"])
    assert [pair.finding for pair in result.cells] == [None, Finding.STOPPED, None]


def test_a_baseline_with_nan_passes_nothing(work):
    work.write("a.onnx", graphs.unary("Log"))
    work.write("b.onnx", graphs.unary("Log"))
    assert work.compare("a.onnx", "b.onnx", backends=ORT).exit_code is ExitCode.NO_ANSWER
    work.write("b.onnx", graphs.unary("Sqrt"))
    assert work.compare("a.onnx", "b.onnx", backends=ORT).exit_code is ExitCode.FAULT


def test_a_file_is_measured_as_the_suites_model_is(work):
    work.single(graphs.dense(), keys="tolerance.max_abs = 9\noptions.opencv.fusion = false")
    work.write("new.onnx", graphs.dense(seed=1))
    (pair,) = work.compare("m", "new.onnx", backends=["opencv"]).cells
    assert (pair.failed, pair.head.options) == (False, {"fusion": False})


def test_an_environment_is_locked_and_made_once(old_python):
    announced, progress = [], Progress()
    progress.announce = announced.append
    runtimes = Runtimes(progress=progress).replaced_by(["onnxruntime==1.18.0"])
    again = runtimes.interpreter("onnxruntime")
    assert (again.path, announced) == (old_python, [])
    assert "numpy==1." in (Path(old_python).parents[1] / "lock.txt").read_text()


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("onnxruntime==1.18.99", "(?s)Cannot install onnxruntime==1.18.99.*no version"),
        ("openvino==2024.2.0 numpy>=2", "(?s)Cannot install.*depends on numpy"),
        ("/no/such/python", "no Python 3.11 or newer"),
        ("onnxruntime=1.18", "no requirement"),
        ("onnxruntime", "Name a release"),
        ("main", "for commits `continuous`"),
    ],
)
def test_a_side_that_cannot_be_had_is_explained_and_leaves_nothing(
    work, old_python, monkeypatch, side, message
):
    monkeypatch.setenv("INFERPACE_CACHE", str(cache := work.root / "cache"))
    work.write("m.onnx", graphs.dense())
    with pytest.raises(InputError, match=message):
        work.compare("m.onnx", head=[side], only="memory")
    assert not list(cache.glob("environments/*/"))


def test_ctrl_c_keeps_finished_cells_and_leaves_no_checkout(work, tmp_path):
    work.single(graphs.dense())
    work.track()
    (scratch := tmp_path / "scratch").mkdir()
    reports = ["--markdown=c.md", "--junit=c.xml", "--json=c.json", "--html=c.html"]
    with subprocess.Popen(
        [BIN / "inferpace", "continuous", "HEAD", "--only=latency", "--budget=2", *reports],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as process:
        assert any("Comparing m / onnxruntime" in line for line in process.stderr)
        assert list(scratch.glob("*/tree/m.onnx"))
        process.send_signal(signal.SIGINT)
        message = process.stderr.read()
    assert process.returncode == 130
    assert "Interrupted" in message and "Traceback" not in message
    (record,) = work.root.glob("results/records/*.jsonl")
    assert '"backend": "openvino"' in record.read_text()
    assert not list(scratch.iterdir())
    assert Path("c.md").read_text().startswith("### inferpace: Incomplete: interrupted")
    (suite,) = ElementTree.parse("c.xml").getroot()
    assert [case.get("classname") for case in suite] == ["m", "incomplete"]
    assert suite.get("errors") == "1" and work.json("c.json")["incomplete"]
