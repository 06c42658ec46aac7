"""A side: some models, under some runtimes. A run has one and a comparison two."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from inferpace.backends import RUNTIMES, runtime_of
from inferpace.backends.base import BackendConfig
from inferpace.cells import Cell
from inferpace.errors import CellFailure, UnverifiedFile
from inferpace.plan.models import PreparedModel, PreparedModels
from inferpace.plan.resolving import Options, ResolvedSuite
from inferpace.plan.runtimes import Runtimes
from inferpace.progress import Announce
from inferpace.runner.cell_run import CellPlan, CellRun, Peer
from inferpace.suite.checks import Parity
from inferpace.suite.schema import Suite
from inferpace.system import machine


@dataclass(frozen=True)
class Side:
    label: str
    selection: ResolvedSuite
    subjects: PreparedModels
    runtimes: Runtimes
    announce: Announce
    commit: str | None = None

    @classmethod
    def of(
        cls,
        label: str,
        selection: ResolvedSuite,
        scratch: Path,
        announce: Announce,
        *,
        judged: bool,
    ) -> Self:
        project, off_suite = selection.project, selection.off_suite
        subjects = PreparedModels(project, scratch, announce, judged=judged, off_suite=off_suite)
        return cls(label, selection, subjects, Runtimes.of(project), announce)

    @classmethod
    def asked(
        cls, request: Options, selection: ResolvedSuite, scratch: Path, announce: Announce
    ) -> Self:
        """The working tree's models, under the request's runtimes."""
        side = cls.of("current runtimes", selection, scratch, announce, judged=request.judged)
        return side.under(list(request.runtimes))

    @property
    def suite(self) -> Suite:
        return self.selection.project.suite

    def under(self, runtimes: list[str]) -> Self:
        """The same models under other requirements or another interpreter."""
        label = " ".join(runtimes) or self.label
        return replace(self, label=label, runtimes=self.runtimes.with_side(runtimes))

    def on(self, backends: frozenset[str]) -> Self:
        """Narrowed to the backends that a side is about, unless the call chose its own."""
        if not backends or self.selection.backends_named:
            return self
        listed = [b for b in self.selection.backends if runtime_of(b) in backends]
        chosen = listed or [runtime for runtime in RUNTIMES if runtime in backends]
        return replace(self, selection=replace(self.selection, backends=chosen))

    def narrowed(self) -> Self:
        return self.on(self.runtimes.named)

    def having(self, backend: str) -> Self:
        """For parity: a runtime that the side's interpreter lacks is the project's."""
        if self.runtimes.lines is not None or runtime_of(backend) in self.runtimes.named:
            return self
        return replace(self, runtimes=Runtimes.of(self.selection.project))

    def only(self, cell: Cell) -> Self:
        models = [cell.model] if cell.model in self.suite.models else []
        narrow = replace(
            self.selection, models=models, backends=[cell.backend], devices=[cell.device]
        )
        return replace(self, selection=narrow)

    def subject(self, model: str) -> PreparedModel | None:
        """The side's own model, if its suite lists it and it can be had."""
        try:
            return self.subjects.get(model) if model in self.suite.models else None
        except CellFailure:
            return None

    def trial(self, cell: Cell, subject: PreparedModel | None = None) -> CellRun:
        """A fresh trial. Its runtime is installed now, if need be."""
        try:
            subject = subject or self.subjects.get(cell.model)
            self._require_own_file(subject)
            python = self.runtimes.interpreter(cell.backend, self.announce)
        except CellFailure as failure:
            return CellRun(cell, failure=failure)
        suite = self.suite
        own_options = suite.models[cell.model].options.get(cell.backend, {})
        threads = suite.threads or machine.usable_cores()
        job = BackendConfig(
            cell.device,
            str((cell.backend == "openvino" and subject.native) or subject.graph.path),
            subject.samples.shapes,
            subject.graph.outputs,
            threads,
            suite.requests or threads,
            suite.options.get(cell.backend, {}) | own_options,
        )
        entry = CellPlan(
            cell,
            python,
            job,
            subject.samples.path,
            suite.timeout,
            subject.sha256,
            sum(file.stat().st_size for file in subject.graph.files),
            subject.accuracy_check,
            subject.notes,
            subject.known,
            subject.batched,
            tuple(self._peer(cell, subject, p) for p in subject.parity if p.head == cell.backend),
            subject.images,
            inspected=suite.models[cell.model].operator is not None,
        )
        return CellRun(cell, entry)

    def _require_own_file(self, subject: PreparedModel) -> None:
        checkout = self.selection.project.checkout
        if checkout and (path := subject.stray_file(checkout.folder)):
            raise UnverifiedFile(
                f"{path} lies outside the repository, and neither the commit's pin nor its suite "
                "has that file's hash; keep each version at a path of its own, and pin it or give "
                "its `sha256`"
            )

    def _peer(self, cell: Cell, subject: PreparedModel, parity: Parity) -> Peer:
        other = self.having(parity.base).trial(
            replace(cell, backend=parity.base), replace(subject, parity=())
        )
        return Peer(parity, other.entry, other.failure.reason if other.failure else None)

    def trials(self, model: str) -> list[CellRun]:
        return [self.trial(cell) for cell in self.selection.cells(model)]
