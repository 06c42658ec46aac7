"""`inferpace run`: measure every cell of some models, and keep what was found."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferpace.cells import Setting
from inferpace.errors import ExitCode
from inferpace.metrics import LATENCY_LOADED, THROUGHPUT_ASYNC
from inferpace.plan.resolving import Options, ResolvedSuite, counts, select
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.cell import FORMAT, Outcome
from inferpace.results.history_writer import HistoryWriter
from inferpace.results.identity import Identity
from inferpace.results.inconclusive import saving, unanswered
from inferpace.results.records import Record
from inferpace.runner.cell_run import CellRun
from inferpace.runner.measuring import measure
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder

Widen = Callable[[Side], Callable[[str], list[CellRun]]]
"""Gives a model's trials."""
Vary = Callable[[Side, list[Outcome]], list[Outcome]]
"""Measures a model's cells at other settings."""


@dataclass(frozen=True)
class RunResult:
    outcomes: list[Outcome]
    settings: list[Outcome]
    """The same cells at other settings. A batch is of our making, so its faults do not count."""
    machine: str
    record: Path
    commit: str | None
    """The commit under which the run entered the history, if it did."""
    kept_out: str | None
    """Why it did not."""
    unanswered: list[str]

    def to_json(self) -> dict[str, object]:
        def cells(outcomes: list[Outcome]) -> list[dict[str, Any]]:
            return [outcome.to_json(self.machine) for outcome in outcomes]

        return {
            "format": FORMAT,
            "commit": self.commit,
            "cells": cells(self.outcomes),
            "settings": cells(self.settings),
            "unanswered": self.unanswered,
        }

    @property
    def exit_code(self) -> ExitCode:
        every = self.outcomes + self.settings
        faults = any(outcome.status.is_fault and outcome.trial.batch == 1 for outcome in every)
        return ExitCode.of(faults, bool(self.unanswered))


def run(request: Options, progress: Progress) -> RunResult:
    in_flight = counts(request.requests, "--requests")

    def under_load(_: Side, outcomes: list[Outcome]) -> list[Outcome]:
        trials = [
            outcome.trial.at(Setting(outcome.trial.entry.job.threads, count))
            for outcome in outcomes
            for count in in_flight
            if outcome.ran and outcome.trial.entry
        ]
        wanted = [THROUGHPUT_ASYNC, LATENCY_LOADED, *request.drift()]
        return measure(trials, wanted, progress, quick=request.quick, steps=0) if trials else []

    return run_models(request, progress, "run", lambda side: side.trials, under_load)


def run_models(
    request: Options, progress: Progress, command: str, widen: Widen, vary: Vary
) -> RunResult:
    selection, wanted = select(Project.find(request.suite), request), request.wanted()
    here = Identity.here(selection.project.results, request.machine)
    outcomes: list[Outcome] = []
    settings: list[Outcome] = []
    gaps: list[str] = []
    with scratch_folder() as scratch, ExitStack() as held:
        side = Side.asked(request, selection, scratch, progress.announce).narrowed()
        held.enter_context(machine.exclusively(progress.announce))
        # Every model first, so that a mistake in the last stops the run before anything is stored.
        models = list(map(widen(side), selection.models))
        admission = HistoryWriter(side, judged=request.judged)
        admission.load(here.described)
        record = record_of(request, selection, admission, here, command=command)
        progress.expect(len(models))
        for trials in models:
            finished = measure(trials, wanted, progress, quick=request.quick)
            admission.look_again()
            with saving(gaps):
                record.add_outcomes(finished, admission.commit_for)
                admission.enter(here.described, [one.stored() for one in finished], wanted)
            if varied := vary(side, finished):
                with saving(gaps):
                    record.add_outcomes(varied, lambda _: None)
            outcomes, settings = outcomes + finished, settings + varied
    named = selection.devices if request.devices else []
    gaps += unanswered(map(Outcome.stored, outcomes), named)
    return RunResult(
        outcomes, settings, here.name, record.path, admission.commit, admission.kept_out, gaps
    )


def record_of(
    request: Options,
    selection: ResolvedSuite,
    admission: HistoryWriter,
    where: Identity,
    **about: str,
) -> Record:
    call = {"quick": request.quick, "arguments": request.overrides(), "files": selection.files}
    return Record(selection.project.results, where, head=admission.head, **call, **about)
