"""When and how `inferpace run` writes asv's files."""

import pytest
from asv.results import iter_results

import graphs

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


def test_partial_runs_add_up_under_the_commit_and_asv_publishes_them(tracked):
    first = tracked.run(backends=["onnxruntime"], only="latency,drift")
    assert first.commit == tracked.git("rev-parse", "HEAD")
    tracked.run(backends=["opencv"])
    latency = stored(tracked, "latency.Latency.track_latency")
    assert latency[0] == first.outcomes[0].figures["latency"].value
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
