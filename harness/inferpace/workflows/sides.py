"""A side: some models, under some runtimes. A run has one and a comparison two."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from inferpace import machine
from inferpace.backends import BACKENDS
from inferpace.backends.protocol import Job
from inferpace.cells import Cell
from inferpace.errors import CellFailure
from inferpace.workers.trial import Entry, Trial
from inferpace.workflows.runtimes import Announce, Runtimes
from inferpace.workflows.selecting import Selection
from inferpace.workflows.subjects import Subject, Subjects


@dataclass(frozen=True)
class Side:
    label: str
    selection: Selection
    subjects: Subjects
    runtimes: Runtimes
    announce: Announce
    commit: str | None = None

    @classmethod
    def of(
        cls, label: str, selection: Selection, scratch: Path, announce: Announce, *, judged: bool
    ) -> Self:
        project, off_suite = selection.project, selection.off_suite
        subjects = Subjects(project, scratch, announce, judged=judged, off_suite=off_suite)
        return cls(label, selection, subjects, Runtimes.of(project), announce)

    def under(self, runtimes: list[str]) -> Self:
        """The same models under other requirements or another interpreter."""
        label = " ".join(runtimes) or self.label
        return replace(self, label=label, runtimes=self.runtimes.with_side(runtimes))

    def on(self, backends: frozenset[str]) -> Self:
        """Narrowed to the backends that a side is about, unless the call chose its own."""
        if not backends or self.selection.backends_named:
            return self
        return replace(
            self, selection=replace(self.selection, backends=[b for b in BACKENDS if b in backends])
        )

    def only(self, cell: Cell) -> Self:
        models = [model for model in self.selection.models if model == cell.model]
        narrow = replace(
            self.selection, models=models, backends=[cell.backend], devices=[cell.device]
        )
        return replace(self, selection=narrow)

    def trial(self, cell: Cell, subject: Subject | None = None) -> Trial:
        """A fresh trial. Its runtime is installed now, if need be."""
        try:
            subject = subject or self.subjects.get(cell.model)
            python = self.runtimes.interpreter(cell.backend, self.announce)
        except CellFailure as failure:
            return Trial(cell, failure=failure)
        suite = self.selection.project.suite
        own_options = suite.models[cell.model].options.get(cell.backend, {})
        threads = suite.threads or machine.usable_cores()
        job = Job(
            cell.device,
            str(subject.graph.path),
            subject.shapes,
            subject.graph.outputs,
            threads,
            suite.requests or threads,
            suite.options.get(cell.backend, {}) | own_options,
        )
        entry = Entry(
            cell,
            python,
            job,
            subject.inputs,
            suite.timeout,
            subject.sha256,
            sum(file.stat().st_size for file in subject.graph.files),
            subject.expectation,
            subject.notes,
        )
        return Trial(cell, entry)

    def trials(self, model: str) -> list[Trial]:
        return [self.trial(cell) for cell in self.selection.cells(model)]
