"""Cold starts are cold, a slow compile is paid once, and one that is still working is no hang."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import graphs
import scripted
from inferpace.backends.types import BackendConfig
from inferpace.errors import CellFailure, ExitCode, Status
from inferpace.runner import session
from inferpace.runner.process import Worker
from inferpace.system.environments import Interpreter
from inferpace.tensors import write_series
from inferpace.verdicts import Verdict
from inferpace.worker.probe import Probe
from scripted import Script, follow

SLOW = 5.0


@pytest.fixture
def starts(monkeypatch):
    """For each process of a timed cell, whether it started from the runtime's cache."""
    seen, load = [], Worker.load

    def watched(worker, config, inputs):
        if config.driver_cache:
            seen.append(bool(config.model_cache))
        return load(worker, config, inputs)

    monkeypatch.setattr(Worker, "load", watched)
    return seen


def compared(work, monkeypatch, base, head, **options):
    for name in ("base", "head"):
        work.write(f"{name}.onnx", graphs.dense())
    seconds = {"base.onnx": base, "head.onnx": head}
    follow(monkeypatch, lambda plan: Script(compile=seconds[Path(plan.config.model).name]))
    options = {"only": "latency,compile,memory", "backends": ["openvino"]} | options
    result = work.compare(*seconds, **options)
    return result.exit_code, result.cells[0].changes


@pytest.mark.parametrize(
    ("seconds", "only", "cold"), [(SLOW, None, 1), (0.1, None, 5), (SLOW, "compile", 5)]
)
def test_a_run_compiles_slowly_once_unless_that_is_all_it_times(
    work, monkeypatch, starts, seconds, only, cold
):
    follow(monkeypatch, lambda _: Script(compile=seconds))
    work.single(graphs.dense())
    outcome = work.outcome(only=only)
    assert starts == [False] * cold + [True] * (5 - cold)
    figure = outcome.metrics["compile"]
    assert len(figure.samples) == cold and min(figure.samples) >= seconds


def test_other_settings_start_from_the_same_cache(work, monkeypatch, starts):
    follow(monkeypatch, lambda _: Script(compile=SLOW))
    work.single(graphs.dense())
    work.run(backends=["openvino"], only="throughput", requests="1,2")
    assert starts == [False] + [True] * 14


@pytest.mark.parametrize(("seconds", "pairs"), [(SLOW, 2), (400, 1)])
def test_equal_compiles_take_one_or_two_cold_pairs(work, monkeypatch, starts, seconds, pairs):
    code, changes = compared(work, monkeypatch, seconds, seconds)
    assert (code, changes["latency"].verdict) == (ExitCode.OK, Verdict.SAME)
    assert starts.count(False) == 2 * pairs
    assert changes["compile"].pairs == changes["memory"].pairs == pairs


@pytest.mark.parametrize("delay", [2, 5, 8])
def test_a_slow_first_start_of_the_base_hides_no_slower_compile(work, monkeypatch, delay):
    delays, first_calls = [delay], scripted.ScriptedBackend.first_calls

    def reading_libraries(backend):
        values = first_calls(backend)
        extra = delays.pop() if delays else 0
        return values | {name: values[name] + extra for name in ("compile", "first_result")}

    monkeypatch.setattr(scripted.ScriptedBackend, "first_calls", reading_libraries)
    assert compared(work, monkeypatch, SLOW, 1.5 * SLOW)[0] is ExitCode.FAULT


def test_outputs_that_are_wrong_only_from_the_cache_are_found(work, monkeypatch):
    compile_ = scripted.ScriptedBackend.compile

    def damaged(backend, config, inputs):
        backend._script = Script(compile=SLOW, error=0.5 if config["model_cache"] else 0)
        return compile_(backend, config, inputs)

    follow(monkeypatch)
    monkeypatch.setattr(scripted.ScriptedBackend, "compile", damaged)
    work.single(graphs.dense())
    outcome = work.outcome(only="latency,drift")
    assert outcome.status is Status.DRIFTED and "wrong from the runtime's cache" in str(
        outcome.notes
    )


@pytest.mark.parametrize("base", [SLOW, 0.1])
def test_a_slower_compile_is_repeated_until_it_is_shown(work, monkeypatch, base):
    code, changes = compared(work, monkeypatch, base, 1.5 * SLOW)
    assert (code, changes["compile"].verdict) == (ExitCode.FAULT, Verdict.WORSE)
    assert changes["compile"].ratio == pytest.approx(1.5 * SLOW / base)


def test_a_compile_that_is_too_slow_to_be_shown_worse_does_not_pass(work, monkeypatch):
    code, changes = compared(work, monkeypatch, 400, 600)
    assert (code, changes["compile"].pairs) == (ExitCode.NO_ANSWER, 3)
    assert changes["latency"].verdict is Verdict.SAME


def test_compiling_is_not_charged_to_the_budget(work, monkeypatch):
    now, compile_ = [0], scripted.ScriptedBackend.compile

    def slowly(backend, *arguments):
        now[0] += 1000
        return compile_(backend, *arguments)

    monkeypatch.setattr(scripted.ScriptedBackend, "compile", slowly)
    for module in ("session", "comparing"):
        monkeypatch.setattr(f"inferpace.runner.{module}.monotonic", lambda: now[0])
    _, changes = compared(work, monkeypatch, 0.1, 0.1, only="latency", budget=1)
    assert changes["latency"].verdict is Verdict.SAME


def slow_to_fold(products):
    """Its constant matrices are multiplied while it is compiled."""
    nodes = [graphs.node("Expand", "value shape", "c0")]
    nodes += [graphs.node("MatMul", f"c{n} c0", f"c{n + 1}") for n in range(products)]
    nodes += [graphs.node("ReduceMax", f"c{products}", "most"), graphs.node("Mul", "x most", "y")]
    weights = {"value": np.float32([1 / 1024]), "shape": np.array([1024, 1024])}
    return graphs.model(nodes, {"x": [1, 8]}, {"y": [1, 8]}, weights)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_a_real_runtime_starts_from_its_cache_at_any_setting(work, monkeypatch, starts, backend):
    monkeypatch.setattr(session, "SLOW_COMPILE", 0)
    monkeypatch.setattr(session, "WORTHWHILE_SHARE", 1000)
    work.single(slow_to_fold(2), top="threads = 2")
    run = work.run(backends=[backend], only="throughput,drift", requests="1", quick=True)
    assert starts == [False, True]
    assert all(
        cell.is_right and "threads" not in str(cell.notes) for cell in run.cells + run.settings
    )
    cold, warm = (cell.effective.concurrency for cell in run.cells + run.settings)
    assert (cold.requests, warm.requests, cold.threads, warm.threads) == (2, 1, 2, 2)
    assert backend != "openvino" or (cold.streams, warm.streams) == (2, 1)


def compile_within(work, timeout):
    """Returns how many timeouts the compile took."""
    write_series(work.root / "inputs.npz", [{"x": graphs.weights(1, 8)}])
    with Worker(Interpreter(), "onnxruntime", 60) as worker:
        worker.call(Probe.version)
        worker._timeout, start = timeout, time.monotonic()
        config = BackendConfig("CPU", "m.onnx", {}, {"y": 2}, 1, 1, {})
        worker.call(Probe.compile, config, "inputs.npz")
    return (time.monotonic() - start) / timeout


def test_a_compile_that_is_busy_is_no_hang(work):
    work.write("m.onnx", slow_to_fold(60))
    assert compile_within(work, 0.4) > 1


def test_a_compile_that_is_idle_or_endless_is_one(work):
    os.mkfifo("m.onnx")
    with pytest.raises(CellFailure, match=r"'compile' in 0\.[46] s") as idle:
        compile_within(work, 0.2)
    (work.root / "m.onnx").unlink()
    work.write("m.onnx", slow_to_fold(2000))
    with pytest.raises(CellFailure) as endless:
        compile_within(work, 0.05)
    assert idle.value.status is endless.value.status is Status.TIMEOUT
