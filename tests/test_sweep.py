"""The sweep of one machine, machines' identities, and records that come from elsewhere."""

import json
import shutil
from dataclasses import replace

import onnx
import openvino
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphs
from inferpace.cells import Setting
from inferpace.commands.merge import merge
from inferpace.commands.recording import history_writer, run_record
from inferpace.commands.sweep import sweep as sweep_here
from inferpace.errors import ExitCode, InputError, Status
from inferpace.plan.grid import Grid
from inferpace.plan.options import parse_options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import make_side
from inferpace.progress import Progress
from inferpace.remote import bundling
from inferpace.remote.agent import lay_out
from inferpace.remote.collecting import Collector, SweepContext
from inferpace.remote.jobs import Lost
from inferpace.results.cell import CellResult, Figure
from inferpace.results.identity import Identity
from inferpace.results.records import ProcessTimings, RecordWriter, read_records
from inferpace.suite.project import Project
from inferpace.system.hardware import Hardware

pytestmark = pytest.mark.scripted

TOP = "backends = ['onnxruntime']"


def sweep(grid, **options):
    return sweep_here(parse_options(quick=True, **options), grid, Progress())


def best(run):
    return {aim: one for one in run.settings for aim in one.recommended}


def merged(*places):
    return merge(Project.find(), places, Progress())


@pytest.mark.real
def test_a_sweep_recommends_settings_with_the_runtimes_own_options(work):
    work.single(graphs.dense(), top=TOP)
    commit = work.track()
    done = work.cli("sweep", "--threads=1,2", "--batch=1,32", "--requests=1", "--json=out.json")
    assert done.returncode == 0
    settings = work.json("out.json")["settings"]
    chosen = {aim: cell for cell in settings for aim in cell["recommended"]}
    assert len(settings) == 4 and {cell["status"] for cell in settings} == {"ok"}
    assert chosen["throughput"]["shapes"] == {"x": [32, 32]}
    assert len(chosen["latency"]["metrics"]["latency"]["samples"]) == 5
    assert f"intra_op_num_threads={chosen['latency']['setting']['threads']}" in done.stdout
    assert {(bool(line.setting), line.commit) for line in read_records(work.root / "results")} == {
        (False, commit),
        (True, None),
    }
    assert "Best for throughput" in (work.report().folder / "index.html").read_text()


@pytest.mark.real
def test_a_backend_that_drifts_is_never_recommended(work):
    work.single(graphs.antialiased_resize(), top="backends = ['openvino', 'onnxruntime']")
    run = sweep(Grid([1], [1], [1]), only="latency,drift")
    assert run.exit_code is ExitCode.FAULT
    assert {one.cell.backend for one in run.settings} == {"onnxruntime"}
    assert best(run)["latency"].setting == Setting(1)


def test_a_batch_whose_items_leak_is_never_recommended(work):
    work.single(graphs.leaky(), top=TOP, keys="batch = 1")
    run = sweep(Grid([1], [1, 4], [1]), only="throughput,drift")
    assert [(one.batch, one.status) for one in run.settings] == [(1, "ok"), (4, "drifted")]
    assert (best(run)["throughput"].batch, run.exit_code) == (1, ExitCode.OK)


def test_no_setting_within_the_latency_is_no_answer(work):
    work.single(graphs.dense(), top=TOP)
    run = sweep(Grid.parse("1", "1", "1", "0.01us"), only="latency,drift")
    assert (best(run), run.exit_code) == ({}, ExitCode.NO_ANSWER)
    assert "within 0.0100 µs" in run.unanswered[0]


@pytest.mark.parametrize("typed", [("0", None), ("1,x", None), (None, "20"), (None, "0ms")])
def test_a_wrong_grid_is_refused(typed):
    with pytest.raises(InputError, match="Write --"):
        Grid.parse(typed[0], None, None, typed[1])


def test_a_name_on_other_hardware_starts_a_series_of_its_own(work, monkeypatch):
    work.single(graphs.dense(), top=TOP)
    work.track()
    monkeypatch.setenv("INFERPACE_MACHINE", "ci")
    here = Hardware.here()
    names = [work.run().cells[0].machine]
    for other in (replace(here, memory=here.memory - 4096), replace(here, cpu="Another")):
        monkeypatch.setattr(Hardware, "here", lambda other=other: other)
        names.append(work.run().cells[0].machine)
    assert names == ["ci", "ci", f"ci-{other.fingerprint}"]
    assert {path.parent.name for path in work.root.glob("results/*/machine.json")} == set(names)


@pytest.mark.real
def test_bare_asv_keeps_a_reused_name_apart_too(work):
    work.single(graphs.dense(), top=TOP)
    work.track()
    here = Hardware.here()
    Identity({"machine": "ci"}, replace(here, cpu="Another")).claim(work.root / "results")
    assert work.program("asv", "run", "-b", "broken", INFERPACE_MACHINE="ci").returncode == 0
    (file,) = work.root.glob("results/*/*-asv-*.json")
    assert file.parent.name == f"ci-{here.fingerprint}"


@pytest.fixture
def elsewhere(work, tmp_path):
    """The results of a run, moved out of the repository."""
    work.single(graphs.dense(), top=TOP)
    work.track()
    work.run(machine="runner")
    return tmp_path / shutil.move(work.root / "results", tmp_path / "artefact")


def rewrite(folder, change):
    (record,) = folder.rglob("*.jsonl")
    line = json.loads(record.read_text())
    change(line)
    record.write_text(json.dumps(line) + "\n")
    return record.read_bytes()


def test_merging_enters_the_history_once(work, elsewhere):
    (original,) = elsewhere.glob("runner/*-inferpace-*.json")
    assert merged(elsewhere).added == {"runner": 1}
    before = work.contents()
    again = merged(elsewhere, elsewhere)
    assert (again.added, again.known, work.contents()) == ({}, 2, before)
    ours = work.json(f"results/runner/{original.name}")["results"]
    for name, row in json.loads(original.read_text())["results"].items():
        assert json.dumps(ours[name][0]) == json.dumps(row[0])


def test_merging_keeps_a_removed_model_and_never_replaces_a_newer_result(work, elsewhere):
    def errors():
        (file,) = work.root.glob("results/runner/*-inferpace-*.json")
        values, (models, *_), *_ = work.json(file)["results"]["drift.Drift.track_max_abs"]
        return dict(zip(models, values, strict=True))["'m'"]

    work.suite(f"{TOP}\n[models.new]\npath = 'm.onnx'")
    merged(elsewhere)
    first = errors()
    for year, value, kept in (("2000", 1.0, first), ("2100", 2.0, 2.0)):

        def redate(line, year=year, value=value):
            line["run"]["id"] = year + line["run"]["id"][4:]
            line["metrics"]["drift_max_abs"]["value"] = value

        rewrite(elsewhere, redate)
        assert (merged(elsewhere).added, errors()) == ({"runner": 1}, kept)


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line.update(machine="../../outside"),
        lambda line: line["run"].update(id="../../outside"),
        lambda line: line.update(commit="--output=outside"),
        lambda line: line.update(commit="f" * 40),
        lambda line: line.update(format=2),
        lambda line: line["metrics"].update(latency={"value": -1}),
    ],
)
def test_a_record_that_is_not_sound_is_left_out_and_writes_nothing(work, elsewhere, change):
    rewrite(elsewhere, change)
    before = set(work.root.parent.rglob("*"))
    result = merged(elsewhere)
    assert (result.exit_code, len(result.left_out)) == (ExitCode.NO_ANSWER, 1)
    assert set(work.root.parent.rglob("*")) == before


def test_a_host_chooses_no_name_path_or_commit(work, elsewhere):
    def lie(line):
        line |= {"machine": "../x", "commit": "f" * 40}
        line["run"]["machine"]["machine"] = "../x"

    side = make_side(resolve(Project.find(), parse_options(quick=True)), elsewhere, Progress())
    history, results = history_writer(side), work.root / "results"

    def new_record(machine, target):
        return run_record(side, history, machine, command="sweep", target=target)

    context = SweepContext(side, ["m"], lambda _: False, results, history, None, new_record)
    collector = Collector("a", context, [], Progress())
    for _ in range(2):
        collector.receive(rewrite(elsewhere, lie))
    assert [(line.machine, line.commit) for line in read_records(results)] == [("a", None)]
    for text in (b"\x80\x04K\x01.", rewrite(elsewhere, lambda line: line.update(model="other"))):
        with pytest.raises(Lost):
            collector.receive(text)


@pytest.mark.real
def test_a_frozen_suite_is_judged_like_the_original(work, tmp_path):
    model = graphs.dense()
    onnx.save(model, work.root / "m.onnx", save_as_external_data=True, location="w $HOME.bin")
    work.write("off.onnx", graphs.scaled(graphs.dense(), 1.01))
    openvino.save_model(openvino.Core().read_model("off.onnx"), "ir.xml", compress_to_fp16=False)
    work.write("d.py", "def rows(outputs): return [[0, 0.9, 0, 0, 1, 1]]")
    work.suite("""
        backends = ['onnxruntime', 'openvino']
        operators = ['softmax/axis1']
        known = { model = 'ir', backend = 'openvino', reason = 'scaled' }
        [models.m]
        path = 'm.onnx'
        batch = [2]
        task = { kind = 'detection', decoder = 'd.py:rows' }
        parity = { base = 'onnxruntime', head = 'openvino' }
        [models.ir]
        path = 'ir.xml'
        variant_of = 'm'
        [models.lenient]
        path = 'off.onnx'
        variant_of = 'm'
        tolerance = { backend = 'openvino', max_abs = 0.1 }
    """)
    resolved = resolve(Project.find(), parse_options())
    bundle = bundling.bundle(make_side(resolved, tmp_path, Progress()), resolved.models)
    (job := tmp_path / "job").mkdir()
    trees = {name: tree.cached_in(tmp_path / "trees") for name, tree in bundle.mounts.items()}
    lay_out(job, bundle.suite_texts({}), trees)
    here, there = (
        [(o.cell, o.status, o.drift, o.metrics) for o in work.run(suite=suite).cells]
        for suite in (None, job / "inferpace.toml")
    )
    assert here == there
    assert {status for _, status, *_ in here} == {"ok", "drifted", "known", "unsupported"}


figures = st.floats(min_value=1e-300, max_value=1e300)


@given(st.lists(st.tuples(st.text(), figures, st.lists(figures, max_size=5)), min_size=1))
def test_records_come_back_as_they_were_written(tmp_path_factory, cells):
    machine = Identity({"machine": "m"}, None)
    results = tmp_path_factory.mktemp("records")
    place = {"backend": "opencv", "device": "CPU", "machine": "m", "status": Status.OK}
    written = [
        (
            CellResult(model=text, metrics={"latency": Figure(value=value)}, **place),
            {"processes": [ProcessTimings(calls=calls)]},
        )
        for text, value, calls in cells
    ]
    RecordWriter(results, machine, command="run").append(written)
    records = read_records(results, lambda _, why: pytest.fail(why))
    assert [(one.recast(CellResult), {"processes": one.timings()}) for one in records] == written
