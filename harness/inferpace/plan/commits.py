"""Sides that are commits, or the working tree, of the repository around the suite."""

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
    def side(
        self,
        commit: str | None,
        options: Options,
        progress: Progress,
        *,
        needs_pins: bool = False,
    ) -> Iterator[Side]:
        """The side of a commit, or for None of the working tree.

        It has those of the call's models that its own suite lists.
        """
        label = commit[:8] if commit else "working tree"
        with scratch_folder() as scratch:
            try:
                project = self.project(commit, scratch) if commit else self.working_tree
                typed = options.models or project.suite.models
                names = list(dict.fromkeys(n for one in typed for n in project.suite.named(one)))
                resolved = resolve(project, options, names)
                side = make_side(resolved, scratch, progress, needs_pins=needs_pins)
                yield replace(side, label=label, commit=commit)
            except InputError as error:
                # The copy will be gone by the time that the message is read.
                error.args = (str(error).replace(f"{scratch}/tree/", f"{label}:"),)
                raise
