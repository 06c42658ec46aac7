"""`inferpace history`: measure the commits of a range that have no results yet."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from inferpace.cells import Cell
from inferpace.errors import ExitCode, InputError, Status
from inferpace.plan.commits import Commits, NoSuiteYet
from inferpace.plan.resolving import Options, select
from inferpace.progress import Progress
from inferpace.results.asv_writer import ASV_CONFIG, AsvFiles
from inferpace.results.cell import FORMAT, Outcome
from inferpace.results.identity import Identity
from inferpace.results.inconclusive import unanswered
from inferpace.results.records import Record, all_lines
from inferpace.runner.measuring import measure
from inferpace.suite.project import require_models
from inferpace.system import machine


@dataclass
class Visit:
    """What became of one commit."""

    commit: str
    subject: str
    outcomes: list[Outcome] = field(default_factory=list)
    """Only those measured now."""
    remark: str | None = None
    unanswered: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Filled:
    visits: list[Visit]
    machine: str

    @property
    def exit_code(self) -> ExitCode:
        faults = any(o.status.is_fault for visit in self.visits for o in visit.outcomes)
        return ExitCode.of(faults, any(visit.unanswered for visit in self.visits))

    def to_json(self) -> dict[str, object]:
        cells = [
            outcome.to_json(self.machine) | {"commit": visit.commit}
            for visit in self.visits
            for outcome in visit.outcomes
        ]
        gaps = [f"{visit.commit}: {gap}" for visit in self.visits for gap in visit.unanswered]
        return {"format": FORMAT, "cells": cells, "unanswered": gaps}


def fill_history(request: Options, revisions: str, progress: Progress) -> Filled:
    commits = Commits.here(request.suite)
    require_models(request.models, commits.working_tree)
    # The history's axes are today's, so today's suite says which cells to look for.
    today = select(commits.working_tree, request)
    if today.departures:
        raise InputError(f"The history holds the suite's own cells, but {today.departures[0]}.")
    root = today.project.root
    if why := AsvFiles.absent(root):
        first = f"Move that {ASV_CONFIG} away, then run" if (root / ASV_CONFIG).exists() else "Run"
        raise InputError(f"There can be no history, as {why}. {first} `inferpace init` in {root}.")
    listed = commits.repository.commits(revisions)
    here, wanted = Identity.here(today.project.results, request.machine), request.wanted()
    files = AsvFiles(root)
    excused = _known_not_to_run(today.project.results, here.name)
    record = Record(today.project.results, here, command="history")

    def measured(commit: str) -> Iterator[list[Outcome]]:
        stored = files.load(here.described, commit, commits.repository.date(commit))
        due = {m: [c for c in today.cells(m) if (commit, c) not in excused] for m in today.models}
        missing = [
            m for m, cells in due.items() if cells and not files.covers(stored, cells, wanted)
        ]
        if not missing:
            return
        progress.announce(f"Commit {commit[:8]}, {listed.index(commit) + 1} of {len(listed)}")
        asked = replace(request, models=missing)
        with commits.side(commit, asked, progress.announce, judged=False) as side:
            models = [[side.trial(cell) for cell in today.cells(m)] for m in side.selection.models]
            if request.judged and (model := side.subjects.first_unpinned(side.selection.models)):
                raise InputError(f"{model} has no pinned baseline; measure it without drift.")
            progress.expect(len(models))
            for trials in models:
                outcomes = measure(trials, wanted, progress)
                record.add_outcomes(outcomes, lambda _: commit)
                files.add(stored, map(Outcome.stored, outcomes), wanted)
                yield outcomes

    visits = [Visit(commit, commits.repository.subject(commit)) for commit in listed]
    with machine.exclusively(progress.announce):
        for visit in visits:
            try:
                for outcomes in measured(visit.commit):
                    visit.outcomes += outcomes
                visit.unanswered = unanswered(map(Outcome.stored, visit.outcomes), [])
            except NoSuiteYet:
                visit.remark = "before the suite"
            except InputError as error:
                visit.unanswered = [str(error)]
    return Filled(visits, here.name)


def _known_not_to_run(results: Path, machine: str) -> set[tuple[str | None, Cell]]:
    """With their commits. In asv's files these look like cells that were never tried."""
    ours = (line for line in all_lines(results) if line.machine == machine)
    return {(one.commit, one.cell) for one in ours if one.status is Status.KNOWN and not one.ran}
