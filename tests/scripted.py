"""Workers that fail on cue, and whose times follow from the model's size and the input's."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import onnx
from onnx.reference import ReferenceEvaluator

from inferpace.errors import CellFailure, Status
from inferpace.tensors import read_series, write_series
from inferpace.workers import rounds, seat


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


class ScriptedWorker:
    def __init__(self, script, number):
        self._script, self._fails = script, script.failure and number in script.processes

    def ask(self, command, *arguments, patience=1):
        if self._fails and command == self._script.command:
            raise CellFailure(self._script.failure, "as scripted")
        return getattr(self, command)(*arguments)

    def version(self):
        return self._script.version

    def load(self, job, inputs):
        self._job, self._model, self._inputs = job, onnx.load(job["model"]), Path(inputs)
        return {}

    def effective(self):
        return {"version": self.version(), "device": "CPU", "precision": "f32", "threads": None}

    def time_calls(self, seconds, at_least):
        size = sum(array.size for array in next(read_series(self._inputs)).values())
        return [1000 * size * len(self._model.graph.node)] * at_least

    def own_share(self, seconds):
        return None

    def open_pipeline(self):
        return {"method": "scripted", "requests": self._job["requests"], "threads": None}

    def save_outputs(self, path):
        model = ReferenceEvaluator(self._model)
        results = (model.run(None, sample) for sample in read_series(self._inputs))
        wrong = ([array + self._script.error for array in arrays] for arrays in results)
        write_series(Path(path), (dict(zip(model.output_names, w, strict=True)) for w in wrong))

    save_loaded_outputs = save_outputs


def follow(monkeypatch, script_of):
    """From now on, each cell's processes do what `script_of(entry)` says."""
    started, check = {}, seat.check

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        number = next(started.setdefault(self.folder, count()))
        self.worker = ScriptedWorker(script_of(self.entry), number)
        return nullcontext()

    def checked(entry, expectation, results):
        drift = check(replace(entry, peers=(), batched=()), expectation, results)
        return replace(drift, unchecked=("as scripted",)) if script_of(entry).unchecked else drift

    monkeypatch.setattr(seat.Seat, "start", start)
    monkeypatch.setattr(seat, "check", checked)
    monkeypatch.setattr(rounds, "monotonic", count(0, 0.6).__next__)
