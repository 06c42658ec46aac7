"""A suite together with the folder that it speaks of."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from inferpace.errors import InputError, suggest
from inferpace.files import read_text
from inferpace.suite.schema import Suite

SUITE_FILE = "inferpace.toml"


@dataclass(frozen=True)
class Snapshot:
    """A copy of a commit's files, which stands in for the repository's working tree."""

    folder: Path
    working_tree: Path


@dataclass(frozen=True)
class Project:
    root: Path
    suite: Suite
    suite_file: Path | None = None
    snapshot: Snapshot | None = None
    consulted: set[Path] = field(default_factory=set, compare=False)
    """Every path that `resolve` has given out: what a run must find committed."""

    @classmethod
    def load(cls, suite_file: Path, snapshot: Snapshot | None = None) -> Self:
        if not suite_file.is_file():
            raise InputError(f"There is no suite file {suite_file}. Check the path.")
        suite_file = suite_file.resolve()
        return cls.parse(read_text(suite_file), suite_file, snapshot)

    @classmethod
    def parse(cls, text: str, suite_file: Path, snapshot: Snapshot | None = None) -> Self:
        return cls(suite_file.parent, _validated(text, suite_file), suite_file, snapshot)

    @classmethod
    def find(cls, suite_file: Path | None = None) -> Self:
        """The named suite, else the nearest one in this repository, else an empty one."""
        if suite_file:
            return cls.load(suite_file)
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (folder / SUITE_FILE).is_file():
                return cls.load(folder / SUITE_FILE)
            if (folder / ".git").exists():
                break
        return cls(Path.cwd(), Suite())

    @property
    def results(self) -> Path:
        return self.root / self.suite.results

    def resolve(self, written: str) -> Path:
        """The file that a path in the suite means."""
        expanded = Path(os.path.expandvars(written)).expanduser()
        path = Path(os.path.normpath(self.root / expanded))
        if self.snapshot and not path.is_relative_to(copy := self.snapshot.folder):
            # `../zoo` is beside the repository, not beside the copy. And a way that leads back
            # into the repository means the commit's file, not today's.
            top = self.snapshot.working_tree
            path = Path(os.path.normpath(top / self.root.relative_to(copy) / expanded))
            if (real := path.resolve()).is_relative_to(top):
                path = copy / real.relative_to(top)
        self.consulted.add(path)
        return path


def require_models(names: Iterable[str], *projects: Project) -> None:
    """Refuse a name that none of the suites has, and suites that have none at all."""
    known = {name: None for project in projects for name in project.suite.models}
    if not known:
        raise InputError(
            f"There are no models. List them in {SUITE_FILE}, or run `inferpace init`."
        )
    for name in names:
        if not any(project.suite.named(name) for project in projects):
            raise InputError(f"The suite has no model '{name}'. {suggest(name, known)}")


def _validated(text: str, path: Path) -> Suite:
    try:
        return Suite.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that line.") from None
    except ValidationError as error:
        problems = {}
        for problem in error.errors():
            place = ".".join(key for key in problem["loc"] if isinstance(key, str))
            message = problem["msg"].removeprefix("Value error, ")
            problems[place.removesuffix(".[key]")] = message
        lines = [f"{place}: {text}" if place else text for place, text in problems.items()]
        raise InputError("\n  ".join([f"In {path}:", *lines[:5]])) from None
