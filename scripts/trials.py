"""What the benchmarks of verdicts share: timed commands, a busy neighbour, and a list of tasks."""

import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NoReturn

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Attempt:
    code: int
    seconds: float
    output: str


def call(*command: str | Path) -> Attempt:
    start = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return Attempt(done.returncode, time.monotonic() - start, done.stdout + done.stderr)


def typical(attempts: Sequence[Attempt]) -> str:
    times = [attempt.seconds for attempt in attempts]
    return f"median {median(times):.0f} s, longest {max(times):.0f} s"


def _burn_in_bursts() -> None:
    durations = random.Random(0)
    while True:
        end = time.monotonic() + durations.uniform(0.05, 0.5)
        while time.monotonic() < end:
            pass
        time.sleep(durations.uniform(0.05, 0.5))


@contextmanager
def disturbed(is_disturbed: bool = True) -> Iterator[None]:
    """Beside the block, a process spins and sleeps by turns."""
    neighbour = multiprocessing.Process(target=_burn_in_bursts, daemon=True)
    if is_disturbed:
        neighbour.start()
    try:
        yield
    finally:
        if is_disturbed:
            neighbour.kill()


def run_tasks(tasks: Mapping[str, Callable[[], bool]]) -> NoReturn:
    """Run the tasks that the command line names, or all, each in an empty folder."""
    if unknown := set(sys.argv[1:]) - set(tasks):
        sys.exit(f"There is no task {unknown.pop()}. Choose from: {', '.join(tasks)}.")
    met = []
    for task in sys.argv[1:] or tasks:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            met.append(tasks[task]())
    sys.exit(0 if all(met) else 1)
