"""Threads that are left to the runtime, and the performance cores of a hybrid CPU."""

import os

import psutil
import pytest

import graphs
import inferpace
from inferpace.commands.sweep import sweep
from inferpace.errors import InputError
from inferpace.plan.grid import Grid
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.runner.process import Worker
from inferpace.system import cores

linux = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux tells")


@linux
def test_auto_tells_no_runtime_anything_and_records_what_each_took(work):
    work.single(graphs.dense(), top="threads = 'Auto'")
    cells = work.run(only="latency,throughput,drift", quick=True).cells
    assert all(cell.is_right and "threads" not in str(cell.notes) for cell in cells)
    assert all(1 <= cell.effective.threads <= os.cpu_count() for cell in cells)
    openvino, onnxruntime, opencv = (cell.effective.settings for cell in cells)
    assert "INFERENCE_NUM_THREADS" not in openvino and "setNumThreads" not in opencv
    assert onnxruntime["intra_op_num_threads"] == "0"


@pytest.mark.parametrize("typed", ["0", "2.5", "'many'", "true"])
def test_other_threads_are_refused(work, typed):
    work.single(graphs.dense(), top=f"threads = {typed}")
    with pytest.raises(InputError, match="above 0, auto or performance"):
        work.run()


@pytest.mark.parametrize(
    ("files", "usable", "found"),
    [
        ({"cpu_core/cpus": "0-2,5\n"}, range(8), {0, 1, 2, 5}),
        ({"cpu_core/cpus": "0-3\n"}, range(2, 8), {2, 3}),
        ({"cpu_core/cpus": "0-3\n"}, range(4), set()),
        ({0: "410", 1: "850", 2: "1024"}, range(3), {1, 2}),
        ({0: "1024", 1: "1000"}, range(2), set()),
        ({}, range(2), set()),
    ],
)
def test_performance_cores_are_found_as_linux_lists_them(work, monkeypatch, files, usable, found):
    for name, text in files.items():
        path = name if isinstance(name, str) else f"system/cpu/cpu{name}/cpu_capacity"
        work.write(f"sys/devices/{path}", text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(usable), raising=False)
    assert cores.performance_cpus(work.root) == found


@linux
def test_a_sweep_tries_auto_and_keeps_a_worker_to_the_performance_cores(work, monkeypatch):
    strong, masks, load = min(os.sched_getaffinity(0)), [], Worker.load

    def watched(worker, config, inputs):
        values = load(worker, config, inputs)
        threads = psutil.Process(worker._process.pid).threads()
        masks.append({cpu for thread in threads for cpu in os.sched_getaffinity(thread.id)})
        return values

    monkeypatch.setattr(cores, "performance_cpus", lambda: frozenset([strong]))
    monkeypatch.setattr(Worker, "load", watched)
    work.single(graphs.dense())
    options = parse_options(backends=["openvino"], only="latency,drift", quick=True)
    tried = {one.setting.threads: one for one in sweep(options, Grid(), Progress()).settings}
    assert tried["auto"].is_right and tried["performance"].effective.threads == 1
    assert masks[-1] == {strong} and masks[-2] == os.sched_getaffinity(0)
    stored = {one.setting.threads for one in inferpace.load_results().cells if one.setting}
    assert stored == tried.keys()
