"""What runs on a host: it takes in trees of files, runs one command, and relays its records.

It is sent as text to a bare Python, so it uses the standard library alone. Both sides keep
talking, and when the other falls silent it ends everything that it started.
"""

import ctypes
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

MARK = "inferpace: "
"""Sets our lines apart from whatever a login script prints."""
ACTIVITIES_VARIABLE = "INFERPACE_ACTIVITIES"
"""Names the file in which a command lists its activities, instead of printing them."""
HEARTBEAT_SECONDS = 0.5
ORDERLY_EXITS = (0, 1, 3)
"""The exit codes of a command that measured all that it could."""
_PR_SET_PDEATHSIG = 1
_GRACE_SECONDS = 5
_CHUNK = 2**20
_ACTIVITIES, _OUTPUT = "activities.log", "output.log"


class Tail:
    """The lines that are added to the files which match a pattern."""

    def __init__(self, folder: Path, pattern: str) -> None:
        self._folder, self._pattern = folder, pattern
        self._read: dict[Path, int] = {}

    def __iter__(self) -> Iterator[bytes]:
        for path in sorted(self._folder.glob(self._pattern)):
            with path.open("rb") as stream:
                stream.seek(self._read.get(path, 0))
                for line in stream:
                    if line.endswith(b"\n"):
                        self._read[path] = self._read.get(path, 0) + len(line)
                        yield line


def tails_of(folder: Path) -> dict[str, Tail]:
    """What a command adds to its records, to its list of activities and to its output."""
    patterns = {"record": "results/records/*.jsonl", "activity": _ACTIVITIES, "output": _OUTPUT}
    return {kind: Tail(folder, pattern) for kind, pattern in patterns.items()}


def lay_out(folder: Path, suites: Mapping[str, str], mounts: Mapping[str, Path]) -> None:
    """Make a project in a folder: write its suites, and link each mount to its tree."""
    for name, text in suites.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    for name, tree in mounts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(tree)


@contextmanager
def supervised(
    command: Sequence[str], folder: Path, variables: Mapping[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a command that does not outlive the block or, on Linux, this process."""
    libc = ctypes.CDLL(None)
    activities = str(folder / _ACTIVITIES)
    ours = {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", ACTIVITIES_VARIABLE: activities}
    with (folder / _OUTPUT).open("ab") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **ours, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: (
                sys.platform == "linux" and libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            ),
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        process.kill()
        process.wait()


class _Agent:
    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._last_said = 0.0
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self._cache = Path(os.environ.get("INFERPACE_CACHE") or Path(home, "inferpace"), "trees")

    def serve(self) -> None:
        self._say(hello=_platform())
        plan = self._listen()
        self._cache.mkdir(parents=True, exist_ok=True)
        keys = dict.fromkeys([*plan["mounts"].values(), *plan["environments"].values()])
        missing = [key for key in keys if not (self._cache / key).exists()]
        self._say(missing=missing)
        for key in missing:
            self._receive_tree(key)
        with tempfile.TemporaryDirectory(prefix="inferpace-job-") as name:
            folder = Path(name)
            mounts = {place: self._cache / key for place, key in plan["mounts"].items()}
            lay_out(folder, plan["suites"], mounts)
            for place, key in plan["environments"].items():
                self._make_environment(folder / place, key)
            self._say(exit=self._run([str(folder / plan["python"]), *plan["arguments"]], folder))

    def fail(self, error: Exception) -> None:
        with suppress(OSError):
            self._say(error=str(error))

    def _receive_tree(self, key: str) -> None:
        with tempfile.TemporaryDirectory(dir=self._cache, prefix=".writing-") as scratch:
            tree = Path(scratch, "tree")
            while header := self._listen():
                path = tree / header["name"]
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as stream:
                    for start in range(0, header["size"], _CHUNK):
                        signal.alarm(self._timeout)
                        stream.write(sys.stdin.buffer.read(min(_CHUNK, header["size"] - start)))
                        self._say()
            if not (self._cache / key).exists():  # Hosts may share a home.
                tree.rename(self._cache / key)

    def _make_environment(self, folder: Path, key: str) -> None:
        venv.create(folder, symlinks=True)
        packages = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
        shutil.rmtree(packages)
        Path(packages).symlink_to(self._cache / key)

    def _run(self, command: list[str], folder: Path) -> int:
        tails = tails_of(folder)
        variables = {"PYTHONPATH": str(folder / "harness"), "PYTHONDONTWRITEBYTECODE": ""}
        with supervised(command, folder, variables) as process:
            while True:
                code = process.poll()
                for kind, tail in tails.items():
                    for line in tail:
                        self._say(**{kind: line.decode(errors="replace")})
                if code is not None:
                    return code
                self._next_line()
                self._say()

    def _listen(self) -> Any:
        while (line := self._next_line()).isspace():
            self._say()
        return json.loads(line)

    def _next_line(self) -> bytes:
        signal.alarm(self._timeout)
        return sys.stdin.buffer.readline() or sys.exit(1)

    def _say(self, **message: object) -> None:
        """Send a message. An empty one is a heartbeat."""
        if message or time.monotonic() > self._last_said + HEARTBEAT_SECONDS / 2:
            print(f"\n{MARK}{json.dumps(message)}", flush=True)
            self._last_said = time.monotonic()


def _platform() -> dict[str, str]:
    return {
        "python": sysconfig.get_python_version(),
        "system": sys.platform,
        "arch": platform.machine(),
        "glibc": platform.libc_ver()[1] if platform.libc_ver()[0] == "glibc" else "",
        "macos": f"{major}.0" if (major := platform.mac_ver()[0].partition(".")[0]) else "",
    }


def main(timeout: int) -> None:
    """Serve one job, and give up if the other side is silent for `timeout` seconds."""
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(1))
    agent = _Agent(timeout)
    try:
        agent.serve()
    except OSError as error:
        agent.fail(error)


if __name__ == "__main__":
    main(int(sys.argv[1]))
