"""The real asv, with no wrapper, on one cell."""

import json
import subprocess

import pytest
from asv.commands.compare import _is_result_better
from asv_runner.statistics import compute_stats

import graphs
import inferpace
from conftest import BIN
from inferpace.asv_driver.answers import _require_a_verdict
from inferpace.cells import Cell
from inferpace.errors import InputError
from inferpace.metrics import LATENCY
from inferpace.results.asv_values import compared_values
from inferpace.results.history_entry import Link
from inferpace.system import machine
from inferpace.verdicts import Change, Verdict

TOP = "backends = ['onnxruntime']\nthreads = 1"


@pytest.fixture
def tracked(work):
    work.single(graphs.residual(8), top=TOP)
    work.track()
    return work


def continuous(work, benchmarks, *options):
    return work.asv("continuous", "-e", "-b", benchmarks, *options, "HEAD~", "HEAD")


def flagged(done):
    rows = [line.split("|") for line in done.stdout.splitlines() if line.startswith(("| +", "| !"))]
    return {row[-2].split("(")[0].strip().rpartition("track_")[2] for row in rows}


def test_check_run_and_publish(tracked):
    assert tracked.asv("check").returncode == 0
    assert tracked.asv("run", "-e").returncode == 0
    (file,) = tracked.root.glob("results/*/*-asv-py*.json")
    results = {n.rpartition("track_")[2]: r[0][0] for n, r in tracked.json(file)["results"].items()}
    timed = ["compile", "first_result", "latency", "throughput_sync", "throughput_async"]
    assert all(0 < results[name] < 60 for name in timed)
    assert results["memory"] > 1e5
    assert (results["broken"], results["max_abs"] < 1e-4) == (0, True)
    (cell,) = tracked.run(only=None).cells
    assert cell.history.levels["latency"].value == results["latency"], "both have one series"
    assert tracked.asv("publish").returncode == 0
    assert tracked.json(".asv/html/index.json")["params"]["driver"] == ["asv", "inferpace"]


def test_continuous_passes_an_empty_commit_with_no_process_for_a_benchmark(tracked, monkeypatch):
    log = tracked.root.parent / "started"
    trap = f"import sys; print(*sys.orig_argv, file=open({str(log)!r}, 'a'))"
    monkeypatch.setenv("PYTHONPATH", str(tracked.write("../trap/sitecustomize.py", trap).parent))
    tracked.commit()
    assert continuous(tracked, ".", "--factor", "1.000001").returncode == 0
    started = log.read_text()
    assert started.count("worker/main.py") == 7, "a check of each commit, and five rounds of one"
    assert "benchmark.py run" not in started


@pytest.mark.alone
def test_continuous_fails_a_model_that_is_twice_as_slow(tracked):
    tracked.write("m.onnx", graphs.residual(8, idle=8))
    tracked.commit()
    done = continuous(tracked, "latency|broken")
    assert (done.returncode, flagged(done)) == (1, {"latency"})
    assert [alert["kind"] for alert in tracked.report().concerns] == ["confirmed regression"]


def test_continuous_does_not_pass_what_stays_unsure(tracked):
    tracked.single(graphs.residual(8, idle=1), top=f"{TOP}\nbudget = 0.1")
    tracked.commit()
    done = continuous(tracked, "latency")
    assert (done.returncode, "is unsure of latency" in done.stdout) == (2, True)


@pytest.mark.parametrize("with_samples", [False, True])
@pytest.mark.parametrize(
    ("change", "is_flagged"),
    [
        (Change(1.035, 1.016, 1.2, Verdict.WORSE, 0.03, 13), True),
        (Change(1.15, 1.14, 1.16, Verdict.SAME, 0.2, 6), False),
        (Change(1.5, 1.49, 1.51, Verdict.UNSURE, 0.03, 6), False),
        (Change(1.5, None, None, Verdict.UNSURE, 0.03, 1), False),
    ],
)
def test_asvs_own_comparison_reaches_our_verdict(change, is_flagged, with_samples):
    (old, old_stats), (new, new_stats) = [
        (value, (stats, side["samples"] if with_samples else None))
        for side in compared_values(0.01, change)
        for value, stats in [compute_stats(side["samples"], 1)]
    ]
    assert new / old == pytest.approx(change.ratio)
    assert _is_result_better(old, new, old_stats, new_stats, 1.03) == is_flagged


def test_asvs_default_factor_hides_no_slowdown():
    cell, change = Cell("m", "opencv", "CPU"), Change(1.05, 1.04, 1.06, Verdict.WORSE, 0.03, 13)
    link = Link("a" * 40, "b" * 40, {"latency": change})
    with pytest.raises(InputError, match=r"latency is 5\.0% slower .* Give --factor 1\.03"):
        _require_a_verdict(cell, link, LATENCY, 1.1)
    for chosen in (1.03, 1.3):
        _require_a_verdict(cell, link, LATENCY, chosen)


def test_a_new_model_with_a_fault_does_not_pass(tracked):
    tracked.write("n.onnx", graphs.dense())
    tracked.suite(f"{TOP}\nmodels.m.path = 'm.onnx'\nmodels.n.path = 'n.onnx'")
    tracked.pin("n")
    tracked.write("n.onnx", graphs.dense(seed=1))
    tracked.commit()
    done = continuous(tracked, r"broken\('n'")
    assert (done.returncode, "is new, and drifted" in done.stdout) == (2, True)


def test_a_range_is_measured_from_its_oldest_commit_on(tracked):
    commits = [tracked.commit() for _ in range(3)]
    assert tracked.asv("run", "-b", "broken", "HEAD~3..HEAD").returncode == 0
    cells = inferpace.load_results("results").cells
    assert [cell.commit for cell in cells] == commits
    assert [cell.finding for cell in cells] == [None, "unchanged", "unchanged"]


def test_a_benchmark_of_the_users_own_still_runs(tracked):
    tracked.write("benchmarks/own.py", "def track_answer():\n    return 42\n")
    assert "42" in tracked.asv("run", "-b", "answer").stdout.partition("track_answer")[2]


def test_each_set_of_variables_is_measured_under_them(tracked):
    conf = tracked.json("asv.conf.json") | {"matrix": {"env": {"PYTHONHOME": [None, "/nowhere"]}}}
    tracked.write("asv.conf.json", json.dumps(conf))
    tracked.asv("run", "-b", "broken")
    files = sorted(tracked.root.glob("results/*/*-asv-*.json"), key=lambda file: len(file.name))
    assert [tracked.json(f)["results"]["drift.Drift.track_broken"][0] for f in files] == [[0], [1]]


def test_continuous_fails_outputs_that_drift(tracked):
    tracked.write("m.onnx", graphs.scaled(graphs.residual(8), 1.01))
    tracked.commit()
    done = continuous(tracked, "drift")
    assert done.returncode == 1
    assert {"broken", "max_abs"} <= flagged(done)


def test_the_working_tree_can_be_measured_in_place(tracked):
    tracked.write("m.onnx", graphs.scaled(graphs.residual(8), 2))
    done = tracked.asv("run", "--python=same", "-e", "-b", "broken")
    assert done.returncode == 0
    assert "drifted: 'y' has max_abs" in done.stdout


def test_a_commit_without_a_pin_cannot_pass(tracked):
    tracked.git("rm", "--quiet", "-r", "baselines")
    tracked.commit()
    done = continuous(tracked, "broken")
    assert done.returncode == 2
    assert "inferpace baseline pin" in done.stdout


def test_a_commit_without_its_model_file_cannot_pass(tracked):
    tracked.git("rm", "--quiet", "m.onnx")
    tracked.commit()
    done = continuous(tracked, "broken")
    assert done.returncode == 2
    assert "m cannot be measured: there is no file m.onnx" in " ".join(done.stdout.split())


def test_drift_passes_a_change_of_runtime_that_only_changes_rounding(work, old_python):
    work.single(graphs.attention(), top=TOP)
    work.track()
    work.write("runtimes.txt", "onnxruntime==1.18.0")
    # On some CPUs the two releases give the same bits, so make sure that the last ones move.
    work.write("m.onnx", graphs.scaled(graphs.attention(), 1 + 2**-22))
    work.commit()
    assert continuous(work, "max_abs|cosine|broken").returncode == 0
    errors = {
        work.json(file)["results"]["drift.Drift.track_max_abs"][0][0]
        for file in work.root.glob("results/*/*-asv-*.json")
    }
    assert max(errors) > 1.1 * min(errors), "without an error bar, asv would have failed one way"
    assert work.asv("continuous", "-b", "max_abs|cosine", "HEAD", "HEAD~").returncode == 0


def test_infinite_outputs_fail_and_are_never_stored(tracked):
    tracked.write("m.onnx", graphs.scaled(graphs.residual(8), float("inf")))
    tracked.commit()
    done = continuous(tracked, "broken|max_abs")
    assert (done.returncode, flagged(done)) == (1, {"broken"})
    assert not any("Infinity" in file.read_text() for file in tracked.root.glob("results/*/*.json"))


def test_nan_outputs_fail(tracked):
    tracked.write("m.onnx", graphs.scaled(graphs.residual(8), float("nan")))
    tracked.commit()
    assert flagged(continuous(tracked, "broken")) == {"broken"}


def test_a_removed_runtime_is_gone_and_its_cell_fails(work):
    work.single(graphs.dense(), top="backends = ['onnxruntime', 'opencv']")
    work.track()
    work.write("runtimes.txt", "onnxruntime")
    work.commit()
    done = continuous(work, "(broken|memory).*opencv")
    assert (done.returncode, flagged(done)) == (1, {"broken", "memory"})


def test_models_keep_their_names_and_stale_cells_are_not_judged(work):
    entry = "[models.{0}]\npath = '{0}.onnx'\n".format
    for name in "ab":
        work.write(f"{name}.onnx", graphs.dense())
    work.suite(f"{TOP}\n{entry('a')}{entry('b')}")
    work.track()
    work.suite(f"{TOP}\n{entry('b')}{entry('a')}")
    work.write("a.onnx", graphs.dense(seed=1))
    work.commit()
    (row,) = [r for r in continuous(work, "broken").stdout.splitlines() if r.startswith("| +")]
    assert "track_broken('a'" in row
    assert continuous(work, r"broken\('b'").returncode == 0


def test_a_crash_in_one_round_is_not_forgotten_in_the_next(tracked, monkeypatch):
    # Python imports this into every process. It kills the first worker only.
    hit = repr(str(tracked.root / "hit"))
    trap = f"""
        import os, sys
        if "worker/main.py onnxruntime" in " ".join(sys.orig_argv) and not os.path.exists({hit}):
            open({hit}, "w").close()
            os.abort()
    """
    monkeypatch.setenv("PYTHONPATH", str(tracked.write("trap/sitecustomize.py", trap).parent))
    tracked.suite("backends = ['onnxruntime', 'opencv']\n[models.m]\npath = 'm.onnx'")
    tracked.commit()
    tracked.asv("run", "-b", "latency")
    (file,) = tracked.root.glob("results/*/*-asv-*.json")
    crashed, fine = tracked.json(file)["results"]["latency.Latency.track_latency"][0]
    assert crashed is None and fine > 0


def test_quick_leaves_real_results_alone(tracked):
    tracked.asv("run", "-b", "memory")
    (real,) = tracked.root.glob("results/*/*-asv-py*.json")
    before = real.read_bytes()
    assert tracked.asv("run", "--quick", "-b", "memory").returncode == 0
    assert real.read_bytes() == before
    assert list(tracked.root.glob("results/*/*-asv-quick-*.json"))


def test_asv_waits_for_another_measurement(tracked):
    with machine.exclusively(print):
        waiting = subprocess.Popen([BIN / "asv", "check"], stdout=subprocess.PIPE, text=True)
        assert any("Waiting for another measurement" in line for line in waiting.stdout)
        assert waiting.poll() is None
    waiting.communicate()
    assert waiting.returncode == 0


def test_a_comment_in_a_benchmark_keeps_its_history(tracked):
    def versions():
        tracked.asv("run", "-b", "just-discover")
        listed = tracked.json("results/benchmarks.json")
        return {name: b["version"] for name, b in listed.items() if name != "version"}

    before = versions()
    source = tracked.root / "benchmarks/latency.py"
    source.write_text(source.read_text() + "    # A remark.\n")
    assert versions() == before == dict.fromkeys(before, "1")
