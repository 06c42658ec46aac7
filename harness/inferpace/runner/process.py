"""The parent's handle on a worker process."""

import json
import math
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_type_hints

from inferpace.backends.messages import admissions
from inferpace.backends.registry import LAYER_BY_LAYER, all_backends
from inferpace.backends.types import BackendConfig
from inferpace.errors import CellFailure, InputError, OutOfMemory, Status
from inferpace.plugins import package_location
from inferpace.system.environments import Interpreter
from inferpace.system.load import cpu_seconds
from inferpace.system.serialising import dumps, from_plain
from inferpace.tensors import series_length
from inferpace.worker import main
from inferpace.worker.probe import Probe
from inferpace.worker.workloads import calls_in_a_sample

P = ParamSpec("P")
R = TypeVar("R")

_CALLS_IN_A_TIMEOUT = 10
_COMPILING = {
    method.__name__
    for method in (Probe.compile, Probe.time_cached_compile, Probe.open_pipeline, Probe.profile)
}
_TIMEOUTS_IN_A_COMPILE = 30
_BUSY = 0.05
"""The share of one CPU from which a worker counts as still working."""
_type_hints = cache(get_type_hints)


class Worker:
    """A process with one runtime in it, suspended whenever it is not answering.

    Runtimes spin for a while after a call, which would slow whatever is measured next.
    """

    def __init__(
        self,
        python: Interpreter,
        backend: str,
        timeout: float,
        variables: Mapping[str, str] | None = None,
        cpus: Collection[int] = (),
    ) -> None:
        """`variables` are added to its environment. With `cpus`, it runs on no others."""
        self._timeout, self._calls_in_a_sample, self._compiles_in_calls = timeout, 1.0, False
        self._asked: set[str] = set()
        self._start(python, backend, variables or {}, cpus)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        with suppress(BrokenPipeError), self._process, self._log:
            pass

    def call(
        self, method: Callable[Concatenate[Probe, P], R], *arguments: P.args, **keywords: P.kwargs
    ) -> R:
        """Run a method of `Probe` in the worker. Raises CellFailure if it fails, dies or hangs."""
        assert not keywords, "arguments travel by position"
        value = self._exchange(method.__name__, arguments, self._timeout)
        result: R = from_plain(value, _type_hints(method)["return"])
        return result

    def load(self, config: BackendConfig, inputs: Path) -> dict[str, int | float]:
        """Go from the file to the first results, and return the metrics of that by name.

        From now on, a sample that takes many calls gets more time.
        """
        self._calls_in_a_sample, self._asked = calls_in_a_sample(config), set()
        self._compiles_in_calls = self.call(Probe.compile, config, inputs)
        return dict(self._exchange(Probe.first_calls.__name__, [], self._timeout_for(1)))

    def save(self, method: Callable[[Probe, Path], None], inputs: Path, outputs: Path) -> None:
        """Call a method that writes the outputs of all samples. More samples get more time."""
        self._exchange(method.__name__, [outputs], self._timeout_for(series_length(inputs)))

    def save_stacked(self, inputs: Path, outputs: Path, samples: int) -> None:
        """Have the outputs written for a file of stacks, which holds so many samples."""
        name = Probe.save_stacked_outputs.__name__
        self._exchange(name, [inputs, outputs], self._timeout_for(samples))

    def warnings(self) -> list[str]:
        """What the runtime has printed against its own results so far."""
        return admissions(self._printed())

    def _timeout_for(self, samples: int) -> float:
        return self._timeout * max(1, samples * self._calls_in_a_sample / _CALLS_IN_A_TIMEOUT)

    def _printed(self) -> str:
        # Without seeking, since the worker writes at the same position.
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def _start(
        self, python: Interpreter, backend: str, variables: Mapping[str, str], cpus: Collection[int]
    ) -> None:
        spec = LAYER_BY_LAYER if backend == LAYER_BY_LAYER.name else all_backends()[backend]
        lent = map(package_location, ("inferpace", spec.implementation.partition(":")[0]))
        folders = {location.stem: location.parent for location in lent}
        imports = dumps([spec.implementation, spec.runtime.module, folders])
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [*python.command, main.__file__, backend, str(os.getpid()), imports],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **variables},
            process_group=0,  # Ctrl-C is the parent's to handle.
        )
        if cpus:
            os.sched_setaffinity(self._process.pid, cpus)

    def _exchange(self, name: str, arguments: object, timeout: float) -> Any:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        request = dumps([name, arguments]).encode()
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            stdin.write(request)
            stdin.flush()
        # Only the first time: waiting for a kernel that hangs keeps a CPU busy too.
        may_compile = name in _COMPILING or (self._compiles_in_calls and name not in self._asked)
        self._asked.add(name)
        if waited := self._waited_in_vain(timeout, may_compile):
            self._signal(signal.SIGKILL)
            raise CellFailure(
                Status.TIMEOUT,
                f"no answer to '{name}' in {waited:g} s; "
                "if the model is that slow, raise `timeout` in the suite or --timeout",
            )
        line = stdout.readline()
        if not line.endswith(b"\n"):
            raise CellFailure(Status.CRASHED, self._cause_of_death(name))
        self._signal(signal.SIGSTOP)
        answer = json.loads(line)
        if "mistake" in answer:
            raise InputError(answer["mistake"])
        if "out_of_memory" in answer:
            raise OutOfMemory(answer["out_of_memory"])
        if "status" in answer:
            raise CellFailure(Status(answer["status"]), answer["reason"])
        return answer["value"]

    def _waited_in_vain(self, timeout: float, may_compile: bool) -> float | None:
        """The seconds after which it was given up on, or None once there is an answer.

        A compile gets one timeout after another, for as long as it keeps a CPU busy.
        """
        assert self._process.stdout
        used = -math.inf
        for count in range(1, 1 + (_TIMEOUTS_IN_A_COMPILE if may_compile else 1)):  # noqa: B007
            if select.select([self._process.stdout], [], [], timeout)[0]:
                return None
            before, used = used, cpu_seconds(self._process.pid)
            if used - before < _BUSY * timeout:
                break
        return count * timeout

    def _signal(self, number: signal.Signals) -> None:
        if self._process.returncode is None:
            # For a group that has died, macOS says that the signal is not permitted.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _cause_of_death(self, name: str) -> str:
        try:
            code = self._process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            return f"stopped answering during '{name}'"
        cause = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
        if code == -signal.SIGKILL:
            cause += " (out of memory?)"
        last_words = self._printed().strip().splitlines()[-1:]
        return ": ".join([f"{cause} during '{name}'", *last_words])
