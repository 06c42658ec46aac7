"""A scripted backend, for the logic above the runtimes. It starts no process.

Its outputs are those of the unoptimised graph, computed in the test's own process. Its times follow
from the model's size and the input's, and it fails on cue.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import onnx
import onnxruntime

from inferpace.errors import CellFailure, Status
from inferpace.runner import rounds
from inferpace.runner import session as seat
from inferpace.runner.process import Worker
from inferpace.tensors import read_series, write_series

SLOWNESS = {"openvino": 1, "onnxruntime": 1.5, "opencv": 4}
CALLS_IN_A_TURN = 14


@dataclass(frozen=True)
class Script:
    """What the processes of one cell do, one after the other."""

    failure: Status | None = None
    processes: range = range(1000)
    """Those that fail."""
    command: str = "load"
    error: float = 0
    unchecked: bool = False
    version: str = "1"
    uses_threads: bool = False
    tells_memory: bool = True


class ScriptedBackend:
    """Answers a worker's commands. `number` counts the cell's processes."""

    def __init__(self, name, script=Script(), number=0):
        self._name, self._script = name, script
        self._fails = script.failure and number in script.processes
        self._scatter = 1 + 0.002 * (number * 3 % 5)
        self._preprocessing = 0

    def answer(self, command, *arguments):
        if self._fails and command == self._script.command:
            raise CellFailure(self._script.failure, "as scripted")
        return getattr(self, command)(*arguments)

    def version(self):
        return self._script.version

    def devices(self):
        return {"devices": {"CPU": ""}, "software": [], "missing": {}}

    def load(self, job, inputs):
        self._job, self._model, self._inputs = job, onnx.load(job["model"]), Path(inputs)
        size = sum(array.size for array in next(read_series(self._inputs)).values())
        work = size * len(self._model.graph.node) * SLOWNESS[self._name]
        sharing = 1 + 1 / job["threads"] if self._script.uses_threads else 1
        self._nanoseconds = round(1000 * work * self._scatter * sharing)
        values = {"compile": 0.1 * self._scatter, "first_result": 0.1 * self._scatter + 0.05}
        return values | ({"memory": 30_000_000} if self._script.tells_memory else {})

    def effective(self):
        return {"version": self.version(), "device": "CPU", "precision": "f32", "threads": None}

    def kernels(self):
        return [node.op_type for node in self._model.graph.node]

    def profile(self, seconds):
        each = self._nanoseconds / 1e9 / len(self._model.graph.node)
        nodes = self._model.graph.node
        return [{"name": node.output[0], "op": node.op_type, "seconds": each} for node in nodes]

    def stage_end_to_end(self, folder):
        self._preprocessing = 500_000
        return True

    def time_calls(self, seconds, at_least):
        return [self._nanoseconds + self._preprocessing + n for n in range(CALLS_IN_A_TURN)]

    def own_share(self, seconds):
        return None

    def time_cached_compile(self, folder):
        return 0.02

    def open_pipeline(self):
        return {"method": "scripted", "requests": self._job["requests"], "threads": None}

    def time_pipeline(self, seconds):
        latency = self._nanoseconds / 1e9
        return latency / min(2, self._job["requests"]), latency

    def save_outputs(self, path):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        model = onnxruntime.InferenceSession(self._job["model"], options)
        names = [output.name for output in model.get_outputs()]
        results = (model.run(None, sample) for sample in read_series(self._inputs))
        if error := self._script.error:
            results = ([array + error for array in arrays] for arrays in results)
        write_series(Path(path), (dict(zip(names, r, strict=True)) for r in results))

    save_loaded_outputs = save_outputs


def follow(monkeypatch, script_of=lambda entry: Script()):
    """From now on no worker is a process, and each cell does what `script_of(entry)` says."""
    started, start, check = Counter(), seat.WorkerSession.start, seat.check

    def pretend_to_start(worker, python, backend, timeout):
        worker.backend = ScriptedBackend(backend)

    def start_with_its_script(self):
        worker = start(self)
        script, number = script_of(self.entry), started[self.folder]
        worker.backend = ScriptedBackend(self.entry.cell.backend, script, number)
        started[self.folder] += 1
        return worker

    def checked(entry, accuracy_check, results):
        drift = check(entry, accuracy_check, results)
        return replace(drift, unchecked=("as scripted",)) if script_of(entry).unchecked else drift

    monkeypatch.setattr(Worker, "__init__", pretend_to_start)
    monkeypatch.setattr(Worker, "__exit__", lambda *_: None)
    monkeypatch.setattr(Worker, "ask", lambda w, *asked, patience=1: w.backend.answer(*asked))
    monkeypatch.setattr(seat.WorkerSession, "start", start_with_its_script)
    monkeypatch.setattr(seat, "check", checked)
    monkeypatch.setattr(rounds, "monotonic", count(0, 0.2).__next__)
