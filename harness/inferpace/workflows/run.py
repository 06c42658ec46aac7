"""`inferpace run`: measure every cell of some models, and keep what was found."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from inferpace import machine
from inferpace.errors import Exit
from inferpace.git import Repository
from inferpace.metrics import BROKEN, Part
from inferpace.results.history import ASV_CONFIG, History
from inferpace.results.outcome import FORMAT, Outcome
from inferpace.results.ranking import ranked
from inferpace.results.records import Record, raw_readings
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.workers.rounds import Pace, play_round
from inferpace.workers.trial import Trial
from inferpace.workflows.gaps import unanswered
from inferpace.workflows.preparing import Preparer, about
from inferpace.workflows.progress import Progress
from inferpace.workflows.selecting import Request, Selection, select

_ROUNDS, _PACE = 5, Pace(warm_up=0.05, window=0.12, bursts=0.08)
_QUICK_ROUNDS, _QUICK_PACE = 1, Pace(warm_up=0.05, window=0.08, bursts=0.08)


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
        if any(outcome.status.is_fault for outcome in self.outcomes):
            return Exit.FAULT
        return Exit.NO_ANSWER if self.unanswered else Exit.OK


def run(request: Request, progress: Progress) -> Run:
    selection, wanted = select(Project.find(request.suite), request), request.wanted()
    project, here = selection.project, machine.describe()
    rounds, pace = (_QUICK_ROUNDS, _QUICK_PACE) if request.quick else (_ROUNDS, _PACE)
    if all(metric.part is Part.DRIFT for metric in wanted):
        rounds = 1
    outcomes: list[Outcome] = []
    with machine.exclusively(progress.announce), tempfile.TemporaryDirectory() as scratch:
        preparer = Preparer(
            project,
            Path(scratch),
            progress.announce,
            judged=BROKEN in wanted,
            off_suite=selection.off_suite,
        )
        # Every model first, so that a mistake in the last stops the run before anything is stored.
        models = {
            name: preparer.trials(name, selection.backends, selection.devices)
            for name in selection.models
        }
        repository = Repository.around(project.root)
        head = repository.head() if repository else None
        kept_out = _kept_out(selection, repository, models.values(), judged=BROKEN in wanted)
        commit = None if kept_out else head
        if repository and commit:
            history = History(project.root, here)
            stored = history.load(commit, repository.date(commit))
        record = Record(project.results, here, command="run", head=head, quick=request.quick)
        progress.expect(len(models) * rounds)
        for name, trials in models.items():
            progress.announce(f"Measuring {name}")
            with about(name), tempfile.TemporaryDirectory(dir=scratch) as cache:
                for _ in range(rounds):
                    play_round(trials, wanted, pace, Path(cache))
                    progress.advance()
            finished = ranked([Outcome.of(trial) for trial in trials])
            if repository and commit and _moved(repository, commit, project):
                commit, kept_out = None, "the repository changed during the run"
            for outcome in finished:
                cell = outcome.to_json(here["machine"])
                record.append(cell | {"commit": commit, "processes": raw_readings(outcome)})
            if commit:
                history.add(stored, finished, wanted)
            outcomes += finished
    named = selection.devices if request.devices else []
    gaps = unanswered(outcomes, named, judged=BROKEN in wanted)
    return Run(outcomes, here["machine"], record.path, commit, kept_out, gaps)


def _kept_out(
    selection: Selection,
    repository: Repository | None,
    models: Iterable[list[Trial]],
    *,
    judged: bool,
) -> str | None:
    """Why this run would not be a measurement of exactly the commit that is checked out."""
    project = selection.project
    if selection.departures:
        return selection.departures[0]
    if project.suite_file != project.root / SUITE_FILE:
        return "--suite was given"
    if not (project.root / ASV_CONFIG).is_file():
        return f"there is no {ASV_CONFIG} beside the suite"
    if not (repository and repository.head()):
        return "there is no git commit"
    used = [project.root / SUITE_FILE, *project.consulted]
    if files := repository.uncommitted(used, but=project.results):
        return f"{files[0]} is not committed"
    for entry in (trial.entry for trials in models for trial in trials if trial.entry and judged):
        if not (entry.expectation and entry.expectation.baseline.pinned):
            return f"{entry.cell.model} has no pinned baseline"
    return None


def _moved(repository: Repository, commit: str, project: Project) -> bool:
    return repository.head() != commit or bool(repository.uncommitted([], but=project.results))
