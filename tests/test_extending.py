"""A new metric, and a model with a file in each of two formats."""

import csv
import shutil

import openvino as ov
import pytest

import graphs
from conftest import ROOT
from inferpace.errors import ExitCode, InputError, Status

DECLARATION = """
THREADS = Metric("threads", "Threads alive", "count", MetricGroup.MEMORY, _SIZE, Column("alive"))

METRICS = {"""
CONVERTED = "converted = ['m.xml']"


def test_a_metric_that_is_added_in_two_files_shows_everywhere(work, tmp_path):
    work.single(graphs.dense(), top="backends = ['opencv']")
    work.track()
    harness = tmp_path / "harness" / "inferpace"
    shutil.copytree(ROOT / "harness/inferpace", harness)
    metrics, probe = harness / "metrics.py", harness / "worker/probe.py"
    metrics.write_text(metrics.read_text().replace("\nMETRICS = {", DECLARATION))
    method = "    def count_threads(self, folder: Path) -> float | None:\n        return 7\n\n"
    text = probe.read_text().replace("    def open_pipeline", method + "    def open_pipeline")
    probe.write_text(text + "READINGS[metrics.THREADS] = Probe.count_threads\n")

    def type_in(*arguments):
        return work.cli(*arguments, PYTHONPATH=str(harness.parent)).stdout

    assert "alive" in type_in("run", "--only=memory", "--json=run.json")
    assert work.json("run.json")["cells"][0]["metrics"]["threads"]["value"] == 7
    (file,) = work.root.glob("results/*/*-inferpace-*.json")
    assert work.json(file)["results"]["Threads.track_threads"][0] == [7]
    gate = ("continuous", "HEAD", "--only=memory", "--budget=1", "--all")
    assert "alive" in type_in(*gate, "--markdown=gate.md", "--html=gate.html")
    assert "| alive |" in (work.root / "gate.md").read_text()
    assert ">Threads alive</th>" in (work.root / "gate.html").read_text()
    type_in("report", "--no-asv", "--out=report")
    assert ">alive</th>" in (work.root / "report/index.html").read_text()
    for name in ("latest.csv", "history.csv"):
        with (work.root / "report" / name).open(encoding="utf-8-sig") as stream:
            assert [float(row["threads"]) for row in csv.DictReader(stream)] == [7]


def convert(work, model, half=False):
    ov.save_model(ov.Core().read_model(work.write("source.onnx", model)), "m.xml", half)


def test_each_backend_gets_the_file_that_it_reads_and_all_have_one_baseline(work):
    work.single(graphs.dense(), keys=CONVERTED)
    convert(work, graphs.dense())
    from_ir, *from_onnx = cells = work.run().cells
    assert all(cell.is_right and cell.baseline == from_ir.baseline for cell in cells)
    assert {cell.model_sha256 for cell in from_onnx} == {from_ir.baseline.model_sha256}
    assert from_ir.model_sha256 != from_ir.baseline.model_sha256
    convert(work, graphs.dense(seed=1))
    assert [cell.status for cell in work.run().cells] == [Status.DRIFTED, Status.OK, Status.OK]


def test_a_converted_file_cannot_widen_its_own_tolerance(work):
    work.single(graphs.dense(), keys=CONVERTED)
    convert(work, graphs.dense(), half=True)
    cell = work.outcome(backend="openvino")
    assert cell.status is Status.DRIFTED and "m.xml holds f16 numbers" in cell.notes[-1]


def test_the_gate_sees_a_converted_file_change_or_go(work):
    work.single(graphs.dense(), "backends = ['openvino']", CONVERTED)
    convert(work, graphs.dense())
    work.track()
    convert(work, graphs.dense(seed=1))
    assert work.continuous("HEAD", None).cells[0].summary == "drifted"
    work.single(graphs.dense(), "backends = ['openvino']")
    result = work.continuous("HEAD", None)
    assert result.exit_code is ExitCode.FAULT
    assert result.cells[0].narrowings == ("the head has no OpenVINO IR file",)


def test_a_converted_file_that_is_missing_or_a_twin_is_never_passed_over(work):
    work.single(graphs.dense(), keys=CONVERTED)
    assert work.run().exit_code is ExitCode.NO_ANSWER
    work.single(graphs.dense(), keys="converted = 'm.onnx'")
    with pytest.raises(InputError, match="its second ONNX file"):
        work.run()
