"""`inferpace run`: measure every cell of some models, and keep what was found."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from inferpace import machine
from inferpace.errors import Exit
from inferpace.git import Repository
from inferpace.results.asv_files import AsvFiles
from inferpace.results.outcome import FORMAT, Outcome
from inferpace.results.records import Record
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.workflows.gaps import unanswered, unpinned
from inferpace.workflows.measuring import measure
from inferpace.workflows.progress import Progress
from inferpace.workflows.selecting import Request, Selection, select
from inferpace.workflows.sides import Side


@dataclass(frozen=True)
class Run:
    outcomes: list[Outcome]
    machine: str
    record: Path
    commit: str | None
    """The commit under which the run entered the history, if it did."""
    kept_out: str | None
    """Why it did not."""
    unanswered: list[str]

    def to_json(self) -> dict[str, object]:
        cells = [outcome.to_json(self.machine) for outcome in self.outcomes]
        return {"format": FORMAT, "commit": self.commit, "cells": cells}

    @property
    def exit(self) -> Exit:
        faults = any(outcome.status.is_fault for outcome in self.outcomes)
        return Exit.of(faults, bool(self.unanswered))


def run(request: Request, progress: Progress) -> Run:
    selection, wanted = select(Project.find(request.suite), request), request.wanted()
    project, here = selection.project, machine.describe()
    outcomes: list[Outcome] = []
    with machine.exclusively(progress.announce), tempfile.TemporaryDirectory() as scratch:
        side = Side.of("", selection, Path(scratch), progress.announce, judged=request.judged)
        side = side.under(list(request.runtimes))
        side = side.on(side.runtimes.named)
        # Every model first, so that a mistake in the last stops the run before anything is stored.
        models = [side.trials(name) for name in selection.models]
        repository = Repository.around(project.root)
        head = repository.head() if repository else None
        kept_out = _kept_out(selection, repository, unpinned(models) if request.judged else None)
        commit = None if kept_out else head
        if repository and commit:
            history = AsvFiles(project.root, here)
            stored = history.load(commit, repository.date(commit))
        record = Record(project.results, here, command="run", head=head, quick=request.quick)
        progress.expect(len(models))
        for trials in models:
            finished = measure(trials, wanted, progress, quick=request.quick)
            if repository and commit and _moved(repository, commit, project):
                commit, kept_out = None, "the repository changed during the run"
            record.add_outcomes(finished, commit)
            if commit:
                history.add(stored, finished, wanted)
            outcomes += finished
    named = selection.devices if request.devices else []
    gaps = unanswered(outcomes, named, judged=request.judged)
    return Run(outcomes, here["machine"], record.path, commit, kept_out, gaps)


def _kept_out(
    selection: Selection, repository: Repository | None, unpinned: str | None
) -> str | None:
    """Why this run would not be a measurement of exactly the commit that is checked out."""
    project = selection.project
    if selection.departures:
        return selection.departures[0]
    if why := AsvFiles.absent(project.root):
        return why
    if not (repository and repository.head()):
        return "there is no git commit"
    used = [project.root / SUITE_FILE, *project.consulted]
    if files := repository.uncommitted(used, but=project.results):
        return f"{files[0]} is not committed"
    return unpinned and f"{unpinned} has no pinned baseline"


def _moved(repository: Repository, commit: str, project: Project) -> bool:
    return repository.head() != commit or bool(repository.uncommitted([], but=project.results))
