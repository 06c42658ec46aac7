"""The real asv, with no wrapper, on one cell."""

import pytest

import graphs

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
    assert tracked.asv("run", "-e", "-a", "rounds=1").returncode == 0
    (file,) = tracked.root.glob("results/*/*-asv-py*.json")
    results = {n.rpartition("track_")[2]: r[0][0] for n, r in tracked.json(file)["results"].items()}
    timed = ["compile", "first_result", "latency", "throughput_sync", "throughput_async"]
    assert all(0 < results[name] < 60 for name in timed)
    assert results["memory"] > 1e5
    assert (results["broken"], results["max_abs"] < 1e-4) == (0, True)
    listed = tracked.json("results/benchmarks.json")
    rounds = {b["metric"] for b in listed.values() if isinstance(b, dict) and b["rounds"] == 10}
    assert rounds == set(timed)
    tracked.run()
    assert tracked.asv("publish").returncode == 0
    assert tracked.json(".asv/html/index.json")["params"]["driver"] == ["asv", "inferpace"]


def test_continuous_passes_an_empty_commit(tracked):
    tracked.commit()
    assert continuous(tracked, "latency|drift", "--factor", "1.3").returncode == 0


def test_continuous_fails_a_model_that_is_twice_as_slow(tracked):
    tracked.write("m.onnx", graphs.residual(8, idle=8))
    tracked.commit()
    # More rounds than the default, so that a machine whose own speed swings twofold will do.
    done = continuous(tracked, "latency|broken", "--factor", "1.3", "-a", "rounds=16")
    assert (done.returncode, flagged(done)) == (1, {"latency"})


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
