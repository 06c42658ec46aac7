"""A suite together with the folder from which its paths count."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from inferpace.errors import InputError, suggest
from inferpace.suite.schema import Suite
from inferpace.system.checkout import Checkout
from inferpace.system.files import expanded, read_text, results_folder

SUITE_FILE = "inferpace.toml"


@dataclass(frozen=True)
class Project:
    """A suite and its folder, in the working tree or in the copy of a commit."""

    root: Path
    suite: Suite
    suite_file: Path | None = None
    checkout: Checkout | None = None
    """The copy of a commit in which it lies. None: it is the working tree."""
    consulted: set[Path] = field(default_factory=set, compare=False)
    """Every path that `locate` has given out: what a run must find committed."""

    @classmethod
    def load(cls, suite_file: Path, checkout: Checkout | None = None) -> Self:
        """The project of a suite file."""
        if not suite_file.is_file():
            raise InputError(f"There is no suite file {suite_file}. Check the path.")
        suite_file = suite_file.resolve()
        return cls.parse(read_text(suite_file), suite_file, checkout)

    @classmethod
    def parse(cls, text: str, suite_file: Path, checkout: Checkout | None = None) -> Self:
        """The project of a suite's text, as if it were read from `suite_file`."""
        return cls(suite_file.parent, _validated(text, suite_file), suite_file, checkout)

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
        """The folder in which results are stored."""
        return results_folder(self.root, self.suite.results, "the suite's `results`")

    def resolve(self, written: str) -> Path:
        """The file that a path in the suite means."""
        return self.locate(self.root / expanded(written))

    def locate(self, path: Path) -> Path:
        """The file or folder to read for a path. For a commit, it is the commit's own."""
        path = self.checkout.locate(path) if self.checkout else Path(os.path.normpath(path))
        self.consulted.add(path)
        return path

    def take(self, paths: Iterable[Path]) -> None:
        """Make sure that a commit's copy has these paths, which lie beside a located file."""
        if self.checkout:
            self.checkout.take(paths)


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
        raise InputError(f"{path} is not valid TOML: {error}. Fix that line.") from None
    except ValidationError as error:
        problems = {}
        for problem in error.errors():
            place = ".".join(key for key in problem["loc"] if isinstance(key, str))
            message = problem["msg"].removeprefix("Value error, ")
            problems[place.removesuffix(".[key]")] = message
        lines = [f"{place}: {text}" if place else text for place, text in problems.items()]
        raise InputError("\n  ".join([f"In {path}:", *lines[:5]])) from None
