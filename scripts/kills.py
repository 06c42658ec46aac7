"""`kill -9` at random moments of a run: `python -m scripts.kills [COUNT]`."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import onnx
import psutil

from inferpace.history.reading import History
from inferpace.progress import Progress
from inferpace.suite.project import Project
from models.convnet import build

MODELS = [f"model{number}" for number in range(3)]
_MARK = "INFERPACE_KILLED_RUN"


def prepare(root: Path) -> None:
    onnx.save(build(blocks=1), root / "m.onnx")
    tables = "".join(f"[models.{name}]\npath = 'm.onnx'\n" for name in MODELS)
    (root / "inferpace.toml").write_text(f"backends = ['onnxruntime']\n{tables}")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (
        ["git", "init"],
        [sys.executable, "-m", "inferpace", "init"],
        ["git", "add", "--all"],
        ["git", *author, "-c", "commit.gpgsign=false", "commit", "--message=first"],
    ):
        subprocess.run(command, cwd=root, check=True, capture_output=True)


def troubles(root: Path, count: int) -> Iterator[str]:
    """Whatever so many kills leave behind. Half of them are aimed at the writing of results."""
    start, chance = time.monotonic(), random.Random(0)
    with _started(root) as whole:
        whole.communicate()
    duration = time.monotonic() - start
    for number in range(count):
        before = set(root.glob("results/records/*.jsonl"))
        with _started(root) as run:
            deadline = time.monotonic() + chance.uniform(0, duration)
            while run.poll() is None and time.monotonic() < deadline:
                time.sleep(0.001)
            drafts = f"results/[!.]*/.writing-*-{run.pid}-*"
            while run.poll() is None and number % 2 and not any(root.glob(drafts)):
                pass
            run.kill()
            begun = run.communicate()[0].count("Measuring ")
        records = set(root.glob("results/records/*.jsonl")) - before
        if (kept := sum(len(path.read_bytes().splitlines()) for path in records)) < begun - 1:
            yield f"{begun - 1} cells had finished, and {kept} were kept"
        yield from History.read(Project.load(root / "inferpace.toml"), Progress()).damaged
        for path in root.glob("results/**/*.json"):
            json.loads(path.read_bytes())
        yield from _strays(root)
    with _started(root) as last:
        last.communicate()
    if last.returncode:
        yield f"the next run ends with {last.returncode}"
    yield from map(str, root.rglob(".writing-*"))
    yield from map(str, Path(tempfile.gettempdir()).glob("inferpace-temporary-*"))


def _started(root: Path) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-m", "inferpace", "run", "--only", "drift"],
        cwd=root,
        env=os.environ | {_MARK: str(root)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _strays(root: Path) -> Iterator[str]:
    """git and asv's discovery get a moment to end by themselves."""
    ours = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == str(root):
                ours.append(process)
    for process in psutil.wait_procs(ours, timeout=5)[1]:
        if process.status() != psutil.STATUS_ZOMBIE:
            yield f"{process.cmdline()} lives on"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        found = list(troubles(Path(folder), kills := int([*sys.argv, "50"][1])))
    print("\n".join(found) or f"{kills} kills lost no finished cell and left nothing behind.")
    sys.exit(bool(found))
