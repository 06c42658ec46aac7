"""Crashes, hangs, turn-taking and the end of processes."""

import os
import signal
import subprocess

import psutil
import pytest

import graphs
from conftest import BIN
from fleets import until
from inferpace.errors import ExitCode, Status
from inferpace.runner.process import Worker


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def spy(monkeypatch, before):
    exchange = Worker._exchange

    def asking(worker, command, arguments, timeout):
        before(psutil.Process(worker._process.pid), worker._process.args[3], command, arguments)
        return exchange(worker, command, arguments, timeout)

    monkeypatch.setattr(Worker, "_exchange", asking)


def test_a_segfault_costs_one_cell(work, monkeypatch):
    def strike(process, backend, command, _):
        if (backend, command) == ("openvino", "time_calls"):
            process.send_signal(signal.SIGSEGV)

    spy(monkeypatch, strike)
    work.single(graphs.dense())
    run = work.run(only="latency,drift", quick=True)
    crashed, *others = run.cells
    assert (crashed.status, crashed.metrics) == (Status.CRASHED, {})
    assert "SIGSEGV" in crashed.reason
    assert all(outcome.is_right and "latency" in outcome.metrics for outcome in others)
    assert run.exit_code is ExitCode.FAULT


def test_a_hang_costs_one_cell(work):
    work.write("hang.onnx", graphs.endless_loop())
    work.write("fine.onnx", graphs.dense())
    run = work.run(
        "hang.onnx", "fine.onnx", backends=["onnxruntime"], only="latency", quick=True, timeout=4
    )
    assert [outcome.status for outcome in run.cells] == [Status.TIMEOUT, Status.OK]
    assert run.exit_code is ExitCode.FAULT
    assert not psutil.Process().children()


def test_a_signal_that_macos_refuses_to_a_dead_group_does_not_end_the_run(work, monkeypatch):
    def as_on_macos(group, number, send=os.killpg):
        if not alive(psutil.Process(group)):
            raise PermissionError
        send(group, number)
        if number == signal.SIGKILL:
            until(lambda: not alive(psutil.Process(group)))

    monkeypatch.setattr(os, "killpg", as_on_macos)
    work.single(graphs.endless_loop())
    assert work.outcome(only="latency", timeout=2).status is Status.TIMEOUT


def test_workers_take_turns_there_and_back_while_the_others_are_suspended(work, monkeypatch):
    bursts = []

    def watch(process, backend, command, arguments):
        if (command, arguments[:1]) == ("time_calls", (0.02,)):
            bursts.append(backend)
            assert process.environ()["ORT_DISABLE_TELEMETRY"] == "1"
            assert process.environ()["OPENVINO_TELEMETRY_OPTOUT"] == "1"
            everyone = psutil.Process().children()
            until(lambda: {p.status() for p in everyone} == {psutil.STATUS_STOPPED})

    spy(monkeypatch, watch)
    work.single(graphs.dense())
    work.run(only="latency", quick=True)
    there = ["openvino", "onnxruntime", "opencv"]
    assert bursts[:6] == there + there[::-1]


def test_a_worker_imports_one_runtime_only(work, monkeypatch):
    libraries = {}

    def watch(process, backend, command, _):
        if command == "effective":
            libraries[backend] = " ".join(mapping.path for mapping in process.memory_maps())

    spy(monkeypatch, watch)
    work.single(graphs.dense())
    work.run(only="memory", quick=True)
    folders = {"openvino": "/openvino/", "onnxruntime": "/onnxruntime/", "opencv": "/cv2/"}
    for backend, loaded in libraries.items():
        found = [f for f in (*folders.values(), "/pydantic_core/", "/onnx/") if f in loaded]
        assert found == [folders[backend]]
    assert len(libraries) == 3


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_no_worker_outlives_the_command(work, ending):
    work.single(graphs.dense())
    command = [BIN / "inferpace", "run", "--only", "latency"]
    variables = os.environ | {"TMPDIR": str(work.root)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as parent:

        def suspended_workers():
            workers = psutil.Process(parent.pid).children()
            try:
                stopped = sum(worker.status() == psutil.STATUS_STOPPED for worker in workers)
            except psutil.NoSuchProcess:
                return None
            return workers if len(workers) == 3 and stopped >= 2 else None

        workers = until(suspended_workers)
        parent.send_signal(ending)
        assert "Traceback" not in parent.stderr.read()
    assert parent.returncode != 0
    until(lambda: not any(map(alive, workers)), seconds=10)


def test_a_second_measurement_waits_for_the_first(work):
    from inferpace.system import machine

    work.single(graphs.dense())
    command = [BIN / "inferpace", "run", "--only", "memory", "--quick"]
    with machine.exclusively(print):
        second = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "Waiting for another measurement" in second.stderr.readline()
        assert second.poll() is None
    second.communicate()
    assert second.returncode == 0
