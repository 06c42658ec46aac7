"""Sides that are commits, or the working tree, of the repository around the suite."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from inferpace.errors import InputError
from inferpace.plan.resolving import Options, select
from inferpace.plan.sides import Side
from inferpace.progress import Announce
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.system.checkout import Checkout
from inferpace.system.git import Repository
from inferpace.system.scratch import scratch_folder


class NoSuiteYet(InputError):
    """A commit from before the suite was added."""


@dataclass(frozen=True)
class Commits:
    repository: Repository
    working_tree: Project

    @classmethod
    def here(cls, suite: Path | None) -> Self:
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
        self, commit: str | None, request: Options, announce: Announce, *, judged: bool
    ) -> Iterator[Side]:
        """The commit, or for None the working tree. It has those of the request's models that
        its own suite lists."""
        label = commit[:8] if commit else "working tree"
        with scratch_folder() as scratch:
            try:
                project = self.project(commit, scratch) if commit else self.working_tree
                typed = request.models or project.suite.models
                names = list(dict.fromkeys(n for one in typed for n in project.suite.named(one)))
                selection = select(project, request, names)
                side = Side.of(label, selection, scratch, announce, judged=judged)
                yield replace(side, commit=commit)
            except InputError as error:
                # The copy will be gone by the time that the message is read.
                error.args = (str(error).replace(f"{scratch}/tree/", f"{label}:"),)
                raise
