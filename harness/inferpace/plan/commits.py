"""Sides that are commits, or the working tree, of the repository around the suite."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from inferpace.errors import InputError
from inferpace.plan.options import Options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import Side, make_side
from inferpace.progress import Progress
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.system.checkout import Checkout
from inferpace.system.git import Repository
from inferpace.system.scratch import scratch_folder

_SIDES_KEPT = 3
"""A commit, its last version and its anchor."""


class NoSuiteYet(InputError):
    """A commit from before the suite was added."""


@dataclass(frozen=True)
class Commits:
    """A repository with a suite, any of whose commits can be made a side."""

    repository: Repository
    working_tree: Project

    @classmethod
    def here(cls, suite: Path | None) -> Self:
        """The repository around the named suite, or around the nearest one."""
        project = Project.find(suite)
        repository = Repository.required(project.root)
        if not project.suite_file:
            raise InputError(f"There is no {SUITE_FILE} here. Run `inferpace init` and commit.")
        return cls(repository, project)

    def project(self, commit: str, folder: Path) -> Project:
        """The commit's suite, in a copy of the commit that is kept in `folder`."""
        assert self.working_tree.suite_file
        relative = self.working_tree.suite_file.relative_to(self.repository.top)
        if not self.repository.has_file(commit, relative):
            raise NoSuiteYet(
                f"Commit {commit[:8]} has no {relative}. Choose a later commit, or rebase onto one."
            )
        checkout = Checkout(self.repository, commit, folder)
        return Project.load(checkout.locate(self.working_tree.suite_file), checkout)

    @contextmanager
    def side(self, commit: str | None, options: Options, progress: Progress) -> Iterator[Side]:
        """The side of a commit, or for None of the working tree, for as long as the block."""
        with scratch_folder() as scratch, _naming_files(scratch, commit):
            yield self.side_in(scratch, commit, options, progress)

    def side_in(
        self,
        folder: Path,
        commit: str | None,
        options: Options,
        progress: Progress,
        *,
        needs_pins: bool = False,
    ) -> Side:
        """A commit's side with its files in a folder, and the call's models that it lists."""
        project = self.project(commit, folder) if commit else self.working_tree
        typed = options.models or project.suite.models
        names = list(dict.fromkeys(n for one in typed for n in project.suite.named(one)))
        side = make_side(resolve(project, options, names), folder, progress, needs_pins=needs_pins)
        return replace(side, label=_label(commit), commit=commit)


class KeptSides:
    """The sides of the commits that were last asked for, each prepared once and judged by pins."""

    def __init__(
        self, commits: Commits, options: Options, scratch: Path, progress: Progress
    ) -> None:
        self._commits, self._options = commits, replace(options, models=())
        self._scratch, self._progress = scratch, progress
        self._kept: dict[str, Side] = {}
        self._in_use: Counter[str] = Counter()

    @contextmanager
    def of(self, commit: str) -> Iterator[Side]:
        """A commit's side, with all the models of its suite. Its files last for the block."""
        self._in_use[commit] += 1
        try:
            with _naming_files(self._scratch / commit, commit):
                side = self._kept.pop(commit, None) or self._prepared(commit)
                self._kept[commit] = side  # The last one was used last.
                yield side
        finally:
            self._in_use[commit] -= 1

    def _prepared(self, commit: str) -> Side:
        idle = [kept for kept in self._kept if not self._in_use[kept]]
        for old in idle[: max(0, len(self._kept) + 1 - _SIDES_KEPT)]:
            del self._kept[old]
            shutil.rmtree(self._scratch / old)
        (folder := self._scratch / commit).mkdir(exist_ok=True)
        return self._commits.side_in(folder, commit, self._options, self._progress, needs_pins=True)


def _label(commit: str | None) -> str:
    return commit[:8] if commit else "working tree"


@contextmanager
def _naming_files(folder: Path, commit: str | None) -> Iterator[None]:
    """The copy of a commit will be gone by the time that a message is read."""
    try:
        yield
    except InputError as error:
        error.args = (str(error).replace(f"{folder}/tree/", f"{_label(commit)}:"),)
        raise
