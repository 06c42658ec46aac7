"""Which interpreter runs each backend."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name

from inferpace.backends.registry import (
    DEFAULT_BACKENDS,
    all_backends,
    all_runtimes,
    main_backend_of,
    runtime_of,
)
from inferpace.errors import CellFailure, InputError, unavailable
from inferpace.progress import Progress
from inferpace.runner.untimed import UntimedRunner
from inferpace.suite.project import Project
from inferpace.system.environments import Interpreter, interpreter_for
from inferpace.system.files import expanded
from inferpace.system.installed import installed_version
from inferpace.system.requirements import (
    RequirementLine,
    host_of,
    lines_for,
    read_requirements,
    runtime_in,
)

RUNTIMES_FILE = "runtimes.txt"

_PROBE = "import sys, numpy; sys.exit(sys.version_info < (3, 11))"
_PROBE_SECONDS = 120


@dataclass(frozen=True)
class Runtimes:
    """The releases of the runtimes on one side, or the interpreter that has them."""

    lines: Sequence[RequirementLine] | None = None
    """None: whatever `python` has installed."""
    python: Interpreter = field(default_factory=Interpreter)
    named: frozenset[str] = frozenset()
    """The runtimes that the call's own words were about."""
    own: Mapping[str, Interpreter] = field(default_factory=dict)
    """The suite's interpreters, by backend or runtime. They win over `lines`."""
    progress: Progress = field(default_factory=Progress)
    """Hears of each installation."""

    @classmethod
    def of(cls, project: Project, progress: Progress) -> Self:
        """The runtimes that a project's `runtimes.txt` and suite name."""
        path = project.resolve(RUNTIMES_FILE)
        lines = read_requirements(path, project.locate) if path.exists() else None
        own = {name: _suite_interpreter(project, name) for name in project.suite.interpreters}
        return cls(lines, own=own, progress=progress)

    def replaced_by(self, words: Sequence[str]) -> Self:
        """These runtimes under an interpreter, or with requirements in place of their namesakes."""
        if not words:
            return self
        if len(words) == 1 and (python := _interpreter(words[0])):
            present = frozenset(name for name in all_runtimes() if _has(python, name))
            return replace(self, lines=None, python=python, named=present, own={})
        new = [line for text in words for line in _requirements(text)]
        replaced = {line.runtime or line.package for line in new} - {None}
        kept = [line for line in self._lines if (line.runtime or line.package) not in replaced]
        named = frozenset(line.about for line in new if line.about)
        own = {name: one for name, one in self.own.items() if runtime_of(name) not in named}
        return replace(self, lines=kept + new, named=named, own=own)

    def interpreter(self, backend: str) -> Interpreter:
        """The interpreter that runs a backend. Its environment is made now, if need be."""
        existing = self._existing(backend)
        return existing or interpreter_for(self.requirements(backend), self.progress.announce)

    def is_locked(self, backend: str) -> bool:
        """Whether requirements say what a backend runs on. An interpreter can change unseen."""
        return not self._existing(backend)

    def identity(self, backend: str) -> list[str]:
        """What a backend runs on: its requirements, or the path of another's interpreter."""
        if python := self._existing(backend):
            return [] if python == Interpreter() else [python.path]
        return sorted(line.identity for line in self.requirements(backend))

    def requirements(self, backend: str) -> list[RequirementLine]:
        """What to install for a backend, here or on another machine."""
        if self.python != Interpreter() or {backend, runtime_of(backend)} & self.own.keys():
            raise unavailable("an interpreter cannot be sent to a host; name releases or wheels")
        if lines := lines_for(runtime_of(backend), self._lines):
            return lines
        raise unavailable(f"{RUNTIMES_FILE} names no release of {runtime_of(backend)}; add one")

    def _existing(self, backend: str) -> Interpreter | None:
        own = self.own.get(backend) or self.own.get(runtime_of(backend))
        return own or (self.python if self.lines is None else None)

    @property
    def _lines(self) -> Sequence[RequirementLine]:
        return installed_runtimes(all_backends()) if self.lines is None else self.lines


def installed_runtimes(backends: Iterable[str]) -> list[RequirementLine]:
    """The installed releases of these backends' runtimes and the default ones, with plug-ins."""
    runtimes = set(map(runtime_of, [*DEFAULT_BACKENDS, *backends]))
    found = sorted({canonicalize_name(dist.name) for dist in metadata.distributions()})
    names = (name for name in found if (runtime_in(name) or host_of(name)) in runtimes)
    texts = (f"{name}=={version}" for name in names if (version := installed_version(name)))
    return [RequirementLine.parse(text, Path()) for text in texts]


def _suite_interpreter(project: Project, backend: str) -> Interpreter:
    python = project.root / expanded(project.suite.interpreters[backend])
    if (checkout := project.checkout) and python.is_relative_to(checkout.folder):
        if checkout.locate(python).is_file():
            checkout.take_all()  # A committed script may read any other file.
        else:
            python = checkout.working_tree / python.relative_to(checkout.folder)
    if not python.is_file():
        raise InputError(f"There is no {python}. Fix interpreters.{backend} in the suite.")
    return Interpreter(str(python), isolated=True)


def _requirements(text: str) -> list[RequirementLine]:
    if text.endswith(".txt"):
        return read_requirements(Path(text))
    try:
        lines = [RequirementLine.parse(text, Path())]
    except InputError:
        # A space or comma between requirements, unlike one within `a >= 1, < 2`, precedes a name.
        parts = re.split(r"(?<=[\w*])[\s,]+(?=[A-Za-z])(?![^\[]*\])", text)
        lines = [RequirementLine.parse(part.strip(), Path()) for part in parts]
    # Any word may be some package's name, and installing that would leave the sides equal.
    pinned = any(r.specifier or r.url for line in lines if (r := line.requirement))
    if not (pinned or any(host_of(line.package or "") for line in lines)):
        raise InputError(
            f"'{text}' is no side. Name a release, as in onnxruntime==1.22.0, or an interpreter's "
            "path. For two files use `compare BASE HEAD`, and for commits `continuous`."
        )
    return lines


def _interpreter(text: str) -> Interpreter | None:
    """The interpreter at a path or in an environment's folder, or None if the text is no path."""
    if text.endswith((".whl", ".txt")) or "://" in text:
        return None
    if os.sep not in text and not Path(text, "bin").is_dir():
        return None
    path = expanded(text).absolute()  # Not resolved: that would leave a venv.
    path = path / "bin" / "python" if path.is_dir() else path
    try:
        subprocess.run([path, "-c", _PROBE], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise InputError(
            f"{path} is no Python 3.11 or newer with NumPy. Name the interpreter of an "
            "environment that has the runtime installed."
        ) from None
    return Interpreter(str(path))


def _has(python: Interpreter, runtime: str) -> bool:
    try:
        with UntimedRunner(python, main_backend_of(runtime), _PROBE_SECONDS) as runner:
            runner.version()
    except CellFailure as failure:
        return failure.status.is_fault  # A runtime that crashes on import is there, and broken.
    return True
