"""How far the gate can be trusted on this machine: `python -m scripts.verdicts [TASK...]`.

Each task runs the real commands many times and prints its tally against its target. Exits 1 if a
target is missed. All tasks together take about an hour on two cores; keep the machine idle.
"""

import json
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import onnx

import inferpace
from inferpace.backends.registry import DEFAULT_BACKENDS
from inferpace.metrics import METRICS
from scripts.idling import convnet
from scripts.trials import BIN, Attempt, call, disturbed, run_tasks, typical

_BLOCKS_OF_A_SLOW_MODEL = 20


@dataclass(frozen=True)
class Compared(Attempt):
    summaries: list[str]


def compare(base: onnx.ModelProto, head: onnx.ModelProto, *options: str) -> Compared:
    """Two models, with default threads and limits."""
    head.doc_string = "another export"
    onnx.save(base, "base.onnx")
    onnx.save(head, "head.onnx")
    Path("report.json").unlink(missing_ok=True)
    arguments = ["base.onnx", "head.onnx", "--json", "report.json", *options]
    attempt = call(BIN / "inferpace", "compare", *arguments)
    cells = json.loads(Path("report.json").read_text())["cells"]
    told = [
        f"{cell['backend']} {name} {one['verdict']} {one['ratio'] - 1:+.1%} in {one['pairs']}"
        for cell in cells
        for name, one in cell["changes"].items()
        if METRICS[name].is_decisive
    ]
    print(f"  exit {attempt.code}, {attempt.seconds:.0f} s: {', '.join(told)}", flush=True)
    return Compared(**vars(attempt), summaries=[cell["summary"] for cell in cells])


def equal() -> bool:
    calm: list[Compared] = []
    beside: list[Compared] = []
    for number in range(30):
        with disturbed(noisy := number % 3 == 2):
            (beside if noisy else calm).append(compare(convnet(8), convnet(8), "--only", "latency"))
    alarms = sum(bool({"worse", "better"} & set(a.summaries)) for a in calm + beside)
    print(f"equal: {alarms} of 30 reports raised an alarm (target: at most 1)")
    for name, attempts in (("undisturbed (target: 18)", calm), ("disturbed", beside)):
        passed = sum(attempt.code == 0 for attempt in attempts)
        print(f"  {name}: {passed} of {len(attempts)} exit 0, {typical(attempts)}")
    return alarms <= 1 and sum(attempt.code == 0 for attempt in calm) >= 18


def slower(head: int, runs: int, misses: int, seconds: int) -> bool:
    attempts = [
        compare(convnet(40), convnet(40, head - 40), "--only", "latency", "--backend", backend)
        for backend in islice(cycle(DEFAULT_BACKENDS), runs)
    ]
    return _tally(f"{head} blocks against 40", attempts, "worse", runs - misses, seconds)


def slow_equal() -> bool:
    attempts = []
    for backend in islice(cycle(DEFAULT_BACKENDS), 10):
        base, head = (_lasting(0.2, backend) for _ in "ab")
        attempts.append(compare(base, head, "--backend", backend))
    return _tally("a model of 200 ms against another export", attempts, "same", 9, 120)


def slow_worse() -> bool:
    base, head = _lasting(1, "onnxruntime"), _lasting(1, "onnxruntime", factor=1.2)
    attempts = [compare(base, head, "--backend", "onnxruntime")]
    return _tally("a model of 1 s that does 20% more", attempts, "worse", 1, 900)


_sizes: dict[tuple[float, str], int] = {}


def _lasting(seconds: float, backend: str, factor: float = 1) -> onnx.ModelProto:
    """A model of which a call takes about so long here. Its further blocks change no output."""
    if (seconds, backend) not in _sizes:
        onnx.save(convnet(_BLOCKS_OF_A_SLOW_MODEL, channels=64, size=112), "trial.onnx")
        (cell,) = inferpace.run("trial.onnx", backends=backend, only="latency", quick=True).cells
        _sizes[seconds, backend] = round(112 * (seconds / cell.metrics["latency"].value) ** 0.5)
    idle = round(_BLOCKS_OF_A_SLOW_MODEL * (factor - 1))
    return convnet(_BLOCKS_OF_A_SLOW_MODEL, idle, 64, _sizes[seconds, backend])


def _tally(task: str, attempts: list[Compared], summary: str, least: int, seconds: int) -> bool:
    found = sum(attempt.summaries == [summary] for attempt in attempts)
    print(f"{task}: {summary} in {found} of {len(attempts)}, {typical(attempts)}")
    print(f"  (target: {least}, in a median of under {seconds} s)")
    return found >= least and median(attempt.seconds for attempt in attempts) < seconds


if __name__ == "__main__":
    run_tasks(
        {
            "equal": equal,
            "five-percent": lambda: slower(42, runs=20, misses=1, seconds=45),
            "twofold": lambda: slower(80, runs=3, misses=0, seconds=25),
            "slow-equal": slow_equal,
            "slow-worse": slow_worse,
        }
    )
