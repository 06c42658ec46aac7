"""The parent's handle on a worker process."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from inferpace.errors import CellFailure, InputError, Status

_CHILD = Path(__file__).parents[1] / "worker" / "main.py"


@dataclass(frozen=True)
class Interpreter:
    path: str = sys.executable
    isolated: bool = False
    """Ignore PYTHONPATH, which could put another release before the one that was installed."""


class Worker:
    """A process with one runtime in it, suspended whenever it is not answering.

    Runtimes spin for a while after a call, which would slow whatever is measured next.
    """

    def __init__(self, python: Interpreter, backend: str, timeout: float) -> None:
        self._timeout = timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        flag = "-I" if python.isolated else "-P"
        self._process = subprocess.Popen(
            [python.path, flag, str(_CHILD), backend, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            process_group=0,  # Ctrl-C is the parent's to handle.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        with suppress(BrokenPipeError), self._process, self._log:
            pass

    def ask(self, command: str, *arguments: object, patience: float = 1) -> Any:
        """Run a method of the worker's `Probe`, which may take `patience` times the timeout."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            stdin.write(json.dumps([command, arguments]).encode() + b"\n")
            stdin.flush()
        if not select.select([stdout], [], [], timeout := self._timeout * patience)[0]:
            self._signal(signal.SIGKILL)
            raise CellFailure(
                Status.TIMEOUT,
                f"no answer to '{command}' in {timeout:g} s; "
                "if the model is that slow, raise `timeout` in the suite or --timeout",
            )
        line = stdout.readline()
        if not line.endswith(b"\n"):
            raise CellFailure(Status.CRASHED, self._cause_of_death(command))
        self._signal(signal.SIGSTOP)
        answer = json.loads(line)
        if "mistake" in answer:
            raise InputError(answer["mistake"])
        if "status" in answer:
            raise CellFailure(Status(answer["status"]), answer["reason"])
        return answer["value"]

    def _signal(self, number: signal.Signals) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _cause_of_death(self, command: str) -> str:
        try:
            code = self._process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            return f"stopped answering during '{command}'"
        cause = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
        if code == -signal.SIGKILL:
            cause += " (out of memory?)"
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"{cause} during '{command}'", *last_words])
