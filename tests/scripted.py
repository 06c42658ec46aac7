"""A scripted backend, for the logic above the runtimes. It starts no process.

Its outputs are those of the unoptimised graph, computed in the test's own process. Its times follow
from the model's size and the input's, and it fails on cue.
"""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib import metadata
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime

from inferpace.backends.types import BackendConfig, Concurrency, Effective
from inferpace.cells import Precision
from inferpace.drift.findings import Drift
from inferpace.errors import CellFailure, OutOfMemory, Status
from inferpace.plan import runtimes
from inferpace.results.cell import FileInfo
from inferpace.runner import judging, turns
from inferpace.runner.cell_run import CellRun
from inferpace.runner.plans import CellPlan
from inferpace.runner.process import Worker
from inferpace.runner.session import WorkerSession
from inferpace.runner.summarising import summarise
from inferpace.system.environments import Interpreter
from inferpace.system.load import LoadGauge
from inferpace.system.serialising import to_plain
from inferpace.tensors import read_series, stacked, unstacked, write_series

SLOWNESS = {"openvino": 1, "onnxruntime": 1.5, "opencv": 4}
CALLS_IN_A_TURN = 14


@dataclass(frozen=True)
class Script:
    """What the processes of one cell do, one after the other."""

    failure: Status | None = None
    processes: range = range(1000)
    """Those that fail."""
    command: str = "compile"
    error: float = 0
    unchecked: bool = False
    version: str = "1"
    uses_threads: bool = False
    tells_memory: bool = True
    is_out_of_memory: bool = False
    compile: float = 0.1
    """The seconds that a cold compile is said to take. From the cache it takes 0.02."""
    device_memory: int | None = None
    memory_in_use: int = 1000


class ScriptedBackend:
    """Answers a worker's commands. `number` counts the cell's processes."""

    def __init__(self, name, script=Script(), number=0):
        self._name, self._script = name, script
        self._fails = script.failure and number in script.processes
        self._scatter = 1 + 0.002 * (number * 3 % 5)
        self._preprocessing = 0

    def answer(self, command, *arguments):
        if self._fails and command == self._script.command:
            if self._script.is_out_of_memory:
                raise OutOfMemory("as scripted")
            raise CellFailure(self._script.failure, "as scripted")
        return getattr(self, command)(*arguments)

    def version(self):
        return self._script.version

    def devices(self):
        return {"adapters": [{"hardware": "CPU"}]}

    def compile(self, config, inputs):
        self._config, self._model, self._inputs = config, onnx.load(config["model"]), Path(inputs)
        size = sum(array.size for array in next(read_series(self._inputs)).values())
        self._work = size * len(self._model.graph.node) * SLOWNESS[self._name]
        sharing = 1 + 1 / (config["threads"] or 1) if self._script.uses_threads else 1
        self._nanoseconds = round(1000 * self._work * self._scatter * sharing)
        return False

    def seconds_compiling(self):
        return 0.02 if self._config["model_cache"] else self._script.compile * self._scatter

    def use_model_cache(self, folder):
        pass

    def device_use(self):
        return {"before": 0, "added": self._script.memory_in_use}

    def first_calls(self):
        seconds = self.seconds_compiling()
        values = {"compile": seconds, "first_result": seconds + 0.05}
        return values | ({"memory": 30_000_000} if self._script.tells_memory else {})

    def effective(self):
        ran = {"version": self.version(), "device": "CPU", "precision": "f32", "threads": None}
        return ran | {"adapter_memory": self._script.device_memory}

    def kernels(self):
        return [node.op_type for node in self._model.graph.node]

    def profile(self, seconds):
        each = round(1000 * self._work) / 1e9 / len(self._model.graph.node)
        nodes = self._model.graph.node
        return [{"name": node.output[0], "op": node.op_type, "seconds": each} for node in nodes]

    def select_workload(self, name, folder):
        self._preprocessing = 500_000 if name == "end_to_end" else 0

    def hold_samples(self, numbers):
        return min(self._nanoseconds / 1e9, 0.01)

    def time_calls(self, seconds, at_least, first, lead_in):
        return [self._nanoseconds + self._preprocessing + n for n in range(CALLS_IN_A_TURN)]

    def own_share(self, seconds):
        return None

    def time_cached_compile(self, folder):
        return 0.02

    def open_pipeline(self):
        return asdict(Concurrency("scripted", self._config["requests"]))

    def time_pipeline(self, seconds, waves, first):
        latency = self._nanoseconds / 1e9
        return {
            "seconds": latency,
            "inferences": min(2, self._config["requests"]),
            "latency": latency,
        }

    def time_wave(self, number):
        requests = self._config["requests"]
        return self._nanoseconds / 1e9 * requests / min(2, requests)

    def save_outputs(self, path):
        write_series(Path(path), self._outputs(read_series(self._inputs)))

    def save_stacked_outputs(self, inputs, path):
        write_series(Path(path), stacked(self._outputs(unstacked(read_series(Path(inputs))))))

    def _outputs(self, samples):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        model = onnxruntime.InferenceSession(self._config["model"], options)
        names = [output.name for output in model.get_outputs()]
        results = (model.run(None, sample) for sample in samples)
        if error := self._script.error:
            results = ([array + error for array in arrays] for arrays in results)
        return (dict(zip(names, r, strict=True)) for r in results)

    save_loaded_outputs = save_outputs


def made_up(cell, drift=Drift(), **readings):  # noqa: B008
    """The measurement of a cell that ran, with this drift and these readings."""
    config = BackendConfig(cell.device, "", {}, {}, 1, 1, {})
    plan = CellPlan(
        cell, Interpreter(), config, Path(), 1, "", FileInfo("", 0, Precision.F32), None
    )
    ran = Effective("1", cell.device, None, None)
    return summarise(CellRun(cell, plan, effective=ran, drift=drift, **readings))


@cache
def _packages():
    """The names of the installed packages, which take a tenth of a second to read."""
    return [SimpleNamespace(name=package.name) for package in metadata.distributions()]


def follow(monkeypatch, script_of=lambda plan: Script()):
    """From now on no worker is a process, and each cell does what `script_of(plan)` says."""
    started, start, check = Counter(), WorkerSession.start, judging.check_outputs

    def pretend_to_start(worker, python, backend, *_):
        worker.backend = ScriptedBackend(backend)

    def exchange(worker, name, arguments, timeout):
        return worker.backend.answer(name, *to_plain(arguments))

    def start_with_its_script(self, life):
        start(self, life)
        script, number = script_of(self.plan), started[self.folder]
        self.worker.backend = ScriptedBackend(self.plan.cell.backend, script, number)
        started[self.folder] += 1

    def checked(plan, accuracy_check, outputs):
        drift = check(plan, accuracy_check, outputs)
        return replace(drift, unchecked=("as scripted",)) if script_of(plan).unchecked else drift

    monkeypatch.setattr(Worker, "_start", pretend_to_start)
    monkeypatch.setattr(Worker, "_exchange", exchange)
    monkeypatch.setattr(Worker, "_printed", lambda _: "")
    monkeypatch.setattr(Worker, "__exit__", lambda *_: None)
    monkeypatch.setattr(WorkerSession, "start", start_with_its_script)
    monkeypatch.setattr(judging, "check_outputs", checked)
    monkeypatch.setattr(turns, "monotonic", count(0, 0.2).__next__)
    monkeypatch.setattr(runtimes, "metadata", SimpleNamespace(distributions=_packages))
    monkeypatch.setattr(LoadGauge, "busy", lambda _: None)
