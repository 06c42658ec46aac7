"""Which interpreter runs each backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from inferpace.errors import unavailable
from inferpace.suite.project import Project
from inferpace.workers.environments import interpreter_for
from inferpace.workers.requirements import Line, lines_for, read_requirements
from inferpace.workers.worker import Interpreter

RUNTIMES_FILE = "runtimes.txt"
Announce = Callable[[str], object]


@dataclass(frozen=True)
class Runtimes:
    lines: list[Line] | None
    """None without a `runtimes.txt`: then the harness's own runtimes are under test."""

    @classmethod
    def of(cls, project: Project) -> Self:
        path = project.resolve(RUNTIMES_FILE)
        return cls(read_requirements(path) if path.exists() else None)

    def interpreter(self, backend: str, announce: Announce) -> Interpreter:
        if self.lines is None:
            return Interpreter()
        if lines := lines_for(backend, self.lines):
            return interpreter_for(lines, announce)
        raise unavailable(f"{RUNTIMES_FILE} names no release of {backend}; add one")
