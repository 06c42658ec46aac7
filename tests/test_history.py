"""When and how `inferpace run` and `inferpace history` write asv's files."""

import numpy as np
import pytest
from asv.results import iter_results

import graphs
from inferpace.commands.history import history
from inferpace.errors import ExitCode
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from scripted import Script, follow

pytestmark = pytest.mark.scripted

TOP = "backends = ['onnxruntime', 'opencv']\nthreads = 1"


def stored(work, name):
    (results,) = iter_results(str(work.root / "results"))
    params = work.json("results/benchmarks.json")[name]["params"]
    return results.get_result_value(name, params)


@pytest.fixture
def tracked(work):
    work.single(graphs.dense(), top=TOP)
    work.track()
    return work


@pytest.mark.real
def test_partial_runs_add_up_under_the_commit_and_asv_publishes_them(tracked):
    first = tracked.run(backends=["onnxruntime"], only="latency,drift")
    assert first.commit == tracked.git("rev-parse", "HEAD")
    tracked.run(backends=["opencv"])
    latency = stored(tracked, "latency.Latency.track_latency")
    assert latency[0] == first.cells[0].metrics["latency"].value
    assert stored(tracked, "drift.Drift.track_broken") == [0, 0]
    assert tracked.asv("publish").returncode == 0
    assert tracked.json(".asv/html/index.json")["params"]["driver"] == ["inferpace"]
    assert list(tracked.root.glob(".asv/html/graphs/*/**/latency.Latency.track_latency.json"))


@pytest.mark.parametrize(
    ("options", "why"), [({"quick": True}, "--quick"), ({"threads": 2}, "--threads")]
)
def test_an_option_that_overrides_the_suite_keeps_a_run_out(tracked, options, why):
    run = tracked.run(backends=["opencv"], **options)
    assert (run.commit, run.kept_out) == (None, f"{why} was given")
    assert [path.name for path in (tracked.root / "results").iterdir()] == ["records"]


def test_what_is_not_committed_keeps_a_run_out(tracked):
    tracked.write("m.onnx", graphs.dense(seed=1))
    assert tracked.run(backends=["opencv"]).kept_out == "m.onnx is not committed"
    tracked.git("rm", "--quiet", "--cached", "m.onnx")
    tracked.write(".gitignore", "results/\n__pycache__/\n*.onnx")
    tracked.commit()
    assert tracked.run(backends=["opencv"]).kept_out == "m.onnx is not committed"


def test_changed_results_and_stray_files_do_not_count(tracked):
    tracked.write(".gitignore", "")
    tracked.write("results/note.txt", "a")
    commit = tracked.commit()
    tracked.write("results/note.txt", "b")
    tracked.write("scribble.py", "")
    assert tracked.run(backends=["opencv"]).commit == commit


def fill(revisions, only="drift"):
    return history(parse_options(only=only), revisions, Progress())


def test_history_measures_each_commit_as_it_was_and_resumes(work):
    work.git("init", "--quiet")
    work.commit("before the suite")
    work.single(graphs.dense(), top=TOP)
    good = work.track()
    work.write("m.onnx", graphs.dense(seed=1))
    bad = work.commit()
    work.write("m.onnx", b"uncommitted")
    assert fill(good).exit_code is ExitCode.OK
    filled = fill("HEAD")
    assert [(visit.remark, len(visit.cells)) for visit in filled.visits] == [
        ("before the suite", 0),
        (None, 0),
        (None, 2),
    ]
    assert filled.exit_code is ExitCode.FAULT
    params = work.json("results/benchmarks.json")["drift.Drift.track_broken"]["params"]
    broken = {
        results.commit_hash: results.get_result_value("drift.Drift.track_broken", params)
        for results in iter_results("results")
    }
    assert broken == {good: [0, 0], bad: [1, 1]}
    assert not any(visit.cells for visit in fill("HEAD").visits)


def test_history_steps_over_a_broken_commit_and_keeps_a_removed_models_values(tracked):
    first = tracked.git("rev-parse", "HEAD")
    tracked.write("n.onnx", graphs.dense(seed=1))
    both = f"{TOP}\n[models.m]\npath = 'm.onnx'\n[models.n]\npath = 'n.onnx'"
    tracked.suite(both)
    tracked.pin("n")
    second = tracked.commit()
    history(parse_options(["m"], only="drift"), f"{first}..", Progress())
    tracked.suite("not TOML")
    tracked.commit()
    tracked.suite(f"{TOP}\n[models.n]\npath = 'n.onnx'")
    filled = fill(f"{first}..")
    assert filled.exit_code is ExitCode.NO_ANSWER
    assert "inferpace.toml is not valid TOML" in filled.visits[1].unanswered[0]
    (results,) = iter_results("results")
    params = results.get_result_params("drift.Drift.track_broken")
    assert (results.commit_hash, params[0]) == (second, ["'n'", "'m'"])
    assert results.get_result_value("drift.Drift.track_broken", params) == [0] * 4


def test_a_run_that_lacks_the_file_keeps_what_was_measured(work):
    zoo = work.write("../zoo/m.onnx", graphs.dense())
    work.suite("backends = ['opencv']\nsearch = '../zoo'\n[models.m]\npath = 'm.onnx'")
    work.track()
    work.run()
    zoo.unlink()
    assert work.run().commit
    assert stored(work, "drift.Drift.track_broken") == [0]


@pytest.mark.real
def test_history_does_not_retry_a_cell_that_cannot_run(work):
    work.single(graphs.dense(), top="backends = ['opencv']\ndevices = ['CPU', 'CPU-bf16']")
    work.track()
    assert [len(fill("HEAD", "memory").visits[0].cells) for _ in range(2)] == [2, 0]


def test_history_does_not_retry_a_known_issue_that_is_not_run(work):
    work.single(
        graphs.dense(),
        top="backends = ['opencv']\nknown = { model = 'm', reason = 'hangs', run = false }",
    )
    work.track()
    first, second = (history(parse_options(only="memory"), "HEAD", Progress()) for _ in range(2))
    assert [len(filled.visits[0].cells) for filled in (first, second)] == [1, 0]


def test_history_does_not_retry_a_figure_that_this_system_cannot_give(tracked, monkeypatch):
    follow(monkeypatch, lambda _: Script(tells_memory=False))
    assert [len(fill("HEAD", "latency,memory").visits[0].cells) for _ in range(2)] == [2, 0]


def test_files_of_a_package_installed_inside_the_repository_do_not_count(work, monkeypatch):
    work.write("env/samples/__init__.py", "")
    np.save("env/samples/x.npy", np.full((1, 32), 0.5))
    monkeypatch.syspath_prepend(work.root / "env")
    work.write(".gitignore", "env/")
    work.single(graphs.dense(), TOP, "data = { package = 'samples', path = 'x.npy' }")
    assert work.track() == work.run(backends=["opencv"]).commit
