"""Verdicts across commits on this machine: `python -m scripts.commits [TASK...]`.

Each task makes a repository, runs the real commands in it, and prints what they found against its
target. Exits 1 if a target is missed. All tasks together take about 50 minutes on two cores.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import onnx

from scripts.idling import convnet
from scripts.trials import BIN, Attempt, call, disturbed, run_tasks, typical

ROOT = Path(__file__).parents[1]
TWO_BACKENDS = ["--backend", "openvino", "--backend", "onnxruntime"]


def inferpace(*arguments: str) -> Attempt:
    return call(BIN / "inferpace", *arguments)


def commit(message: str) -> str:
    call("git", "add", "--all")
    identity = ["-c", "user.name=inferpace", "-c", "user.email=inferpace@example.org"]
    call("git", *identity, "commit", "--allow-empty", "--message", message)
    return call("git", "rev-parse", "HEAD").output.strip()


def export(blocks: int, idle: int, name: str = "m.onnx") -> None:
    """Write a file that differs from every other, with `idle` blocks that only take time."""
    model = convnet(blocks, idle, size=28)
    model.doc_string = os.urandom(8).hex()
    onnx.save(model, name)


def start(blocks: int, *options: str) -> str:
    call("git", "init")
    export(blocks, 0)
    inferpace("init", *options)
    return commit("first")


def copy_the_default_suite() -> None:
    call("git", "clone", ROOT, ".")
    commit("nothing")


def alerts() -> list[dict[str, Any]]:
    inferpace("report", "--no-asv", "--json", "alerts.json")
    found: list[dict[str, Any]] = json.loads(Path("alerts.json").read_text())["concerns"]
    for one in found:
        print(f"  {one['kind']}: {one['cell']['backend']}: {one['what']}")
    return found


def within(task: str, attempt: Attempt, seconds: int) -> bool:
    print(f"{task}: exit {attempt.code} in {attempt.seconds:.1f} s (target: 0, under {seconds} s)")
    return attempt.code == 0 and attempt.seconds < seconds


def empty() -> bool:
    copy_the_default_suite()
    inferpace("run", "--only", "drift")  # It fills the caches.
    return within("an empty commit, default suite", inferpace("continuous", "HEAD~"), 30)


def empty_six() -> bool:
    export(8, 0, "n.onnx")
    start(8)
    commit("nothing")
    return within("an empty commit, six cells", inferpace("continuous", "HEAD~"), 10)


def history() -> bool:
    """Steps of 5% and 12% among 20 commits, of which four are re-exports and seven disturbed."""
    commits, idle = [start(40, *TWO_BACKENDS)], 0
    for number in range(1, 20):
        idle += {6: 2, 13: 5}.get(number, 0)
        if number in (3, 6, 9, 11, 13, 17):
            export(40, idle)
        commits.append(commit(f"commit {number}"))
    seconds = inferpace("history", commits[7]).seconds
    with disturbed():
        seconds += inferpace("history", commits[14]).seconds
    seconds += inferpace("history", "HEAD").seconds
    print(f"20 commits in {seconds:.0f} s")
    found = [
        (one["kind"], one["cell"]["backend"], one["before"]["hash"], one["after"]["hash"])
        for one in alerts()
    ]
    return sorted(found) == sorted(
        ("confirmed regression", backend, commits[step - 1], commits[step])
        for backend in TWO_BACKENDS[1::2]
        for step in (6, 13)
    )


def creep() -> bool:
    start(100, "--backend", "onnxruntime")
    for idle in range(1, 11):
        export(100, idle)
        commit("1% more")
    print(f"ten commits of +1% in {inferpace('history', 'HEAD').seconds:.0f} s")
    return [(one["kind"], one["gradual"]) for one in alerts()] == [("confirmed regression", True)]


def asv_continuous(idle: int, code: int, least: int) -> bool:
    start(40, "--backend", "onnxruntime")
    export(40, idle)
    commit("another export")
    attempts = []
    for number in range(10):
        shutil.rmtree("results", ignore_errors=True)
        with disturbed(number % 2 == 1):
            attempts.append(call(BIN / "asv", "continuous", "--factor", "1.03", "HEAD~", "HEAD"))
        print(f"  exit {attempts[-1].code}, {attempts[-1].seconds:.0f} s", flush=True)
    found = sum(attempt.code == code for attempt in attempts)
    print(f"asv, {idle} more blocks: exit {code} in {found} of 10 (target: {least})")
    print(f"  {typical(attempts)}")
    return found >= least


def asv_suite() -> bool:
    copy_the_default_suite()
    ran = within("asv run, default suite", call(BIN / "asv", "run"), 240)
    shutil.rmtree("results")
    compared = call(BIN / "asv", "continuous", "HEAD~", "HEAD")
    return within("asv continuous, an empty commit", compared, 240) and ran


if __name__ == "__main__":
    os.environ["INFERPACE_MACHINE"] = "here"
    run_tasks(
        {
            "empty": empty,
            "empty-six": empty_six,
            "history": history,
            "creep": creep,
            "asv-slower": lambda: asv_continuous(idle=2, code=1, least=9),
            "asv-equal": lambda: asv_continuous(idle=0, code=0, least=10),
            "asv-suite": asv_suite,
        }
    )
