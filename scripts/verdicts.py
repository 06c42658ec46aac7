"""How far the gate can be trusted on this machine: `python -m scripts.verdicts [TASK...]`.

Each task runs the real commands many times and prints its tally against its target. Exits 1 if a
target is missed. All tasks together take about an hour on two cores; keep the machine idle.
"""

import json
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import onnx

from inferpace.backends.registry import DEFAULT_BACKENDS
from models.convnet import build

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Attempt:
    code: int
    seconds: float
    verdicts: list[str]


def call(*command: str | Path) -> tuple[int, float]:
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, check=False)
    return done.returncode, time.monotonic() - start


def compare(base: int, head: int, *options: str) -> Attempt:
    """Models of so many convolution blocks, by latency, with default threads and limits."""
    onnx.save(build(base), "base.onnx")
    onnx.save(build(head), "head.onnx")
    Path("report.json").unlink(missing_ok=True)
    arguments = ["base.onnx", "head.onnx", "--only", "latency", "--json", "report.json", *options]
    code, seconds = call(BIN / "inferpace", "compare", *arguments)
    cells = json.loads(Path("report.json").read_text())["cells"]
    changes = {cell["backend"]: cell["changes"]["latency"] for cell in cells}
    told = [f"{b} {c['verdict']} {c['ratio'] - 1:+.1%} in {c['pairs']}" for b, c in changes.items()]
    print(f"  exit {code}, {seconds:.0f} s: {', '.join(told)}", flush=True)
    return Attempt(code, seconds, [change["verdict"] for change in changes.values()])


def burn_in_bursts() -> None:
    durations = random.Random(0)
    while True:
        end = time.monotonic() + durations.uniform(0.05, 0.5)
        while time.monotonic() < end:
            pass
        time.sleep(durations.uniform(0.05, 0.5))


@contextmanager
def disturbed() -> Iterator[None]:
    neighbour = multiprocessing.Process(target=burn_in_bursts, daemon=True)
    neighbour.start()
    try:
        yield
    finally:
        neighbour.kill()


def equal() -> bool:
    calm: list[Attempt] = []
    beside: list[Attempt] = []
    for number in range(30):
        noisy = number % 3 == 2
        with disturbed() if noisy else nullcontext():
            (beside if noisy else calm).append(compare(8, 8))
    alarms = sum(bool({"worse", "better"} & set(a.verdicts)) for a in calm + beside)
    print(f"equal: {alarms} of 30 reports raised an alarm (target: at most 1)")
    for name, attempts in (("undisturbed (target: 18)", calm), ("disturbed", beside)):
        passed = sum(attempt.code == 0 for attempt in attempts)
        print(f"  {name}: {passed} of {len(attempts)} exit 0, {typical(attempts)}")
    return alarms <= 1 and sum(attempt.code == 0 for attempt in calm) >= 18


def slower(head: int, runs: int, misses: int, seconds: int) -> bool:
    attempts = [compare(40, head, "--backend", b) for b in islice(cycle(DEFAULT_BACKENDS), runs)]
    found = sum(attempt.verdicts == ["worse"] for attempt in attempts)
    print(f"{head} blocks against 40: worse in {found} of {runs}, {typical(attempts)}")
    print(f"  (target: {runs - misses}, in a median of under {seconds} s)")
    return found >= runs - misses and median(a.seconds for a in attempts) < seconds


def bare_asv() -> bool:
    """The same tasks on one cell, with the --factor that matches a threshold of 3%. No target."""

    def commit(blocks: int) -> None:
        onnx.save(build(blocks), "m.onnx")
        call(BIN / "inferpace", "init", "m.onnx", "--backend", "onnxruntime")
        call("git", "add", "--all")
        identity = ["-c", "user.name=inferpace", "-c", "user.email=inferpace@example.org"]
        call("git", *identity, "commit", "--allow-empty", "--message", f"{blocks} blocks")

    call("git", "init")
    if not Path("~/.asv-machine.json").expanduser().exists():
        sys.exit("Run `asv machine --yes` first.")
    for base, head in ((8, 8), (40, 42)):
        commit(base)
        commit(head)
        command = ["continuous", "--bench", "latency", "--factor", "1.03", "HEAD~", "HEAD"]
        attempts = [Attempt(*call(BIN / "asv", *command), []) for _ in range(4)]
        codes = [attempt.code for attempt in attempts]
        print(f"asv, {head} blocks against {base}: exit codes {codes}, {typical(attempts)}")
    return True


def typical(attempts: list[Attempt]) -> str:
    times = [attempt.seconds for attempt in attempts]
    return f"median {median(times):.0f} s, longest {max(times):.0f} s"


TASKS: dict[str, Callable[[], bool]] = {
    "equal": equal,
    "five-percent": lambda: slower(42, runs=20, misses=1, seconds=45),
    "twofold": lambda: slower(80, runs=3, misses=0, seconds=25),
    "asv": bare_asv,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TASKS):
        sys.exit(f"There is no task {unknown.pop()}. Choose from: {', '.join(TASKS)}.")
    met = []
    for task in sys.argv[1:] or TASKS:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            met.append(TASKS[task]())
    sys.exit(0 if all(met) else 1)
