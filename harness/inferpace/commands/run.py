"""`inferpace run`: measure every cell of some models, and keep what was found."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from inferpace.cells import Setting
from inferpace.commands.recording import history_writer, run_record
from inferpace.history.linking import Linker
from inferpace.history.points import PointIndex
from inferpace.metrics import LATENCY_LOADED, THROUGHPUT_ASYNC, Metric
from inferpace.plan.cells import plan_model
from inferpace.plan.commits import Commits, KeptSides
from inferpace.plan.options import Options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import Side, make_side, on_named_runtimes
from inferpace.progress import Progress
from inferpace.results.cell import CellResult
from inferpace.results.history_writer import HistoryWriter
from inferpace.results.identity import Identity
from inferpace.results.inconclusive import saving, unmeasured
from inferpace.results.records import RecordWriter
from inferpace.results.run import RunResult
from inferpace.runner.compile_cache import CompileCaches
from inferpace.runner.measuring import measure
from inferpace.runner.plans import CellPlan, PlannedCell
from inferpace.runner.ranking import ranked
from inferpace.runner.summarising import Measurement
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder, temporary_folder

_ONE_TEXT = "it generates one text at a time, so no batches or requests in flight were tried"


def run(options: Options, progress: Progress) -> RunResult:
    """Measure the speed and drift of the models that the options name."""
    return Run(options, progress).carry_out()


class Run:
    """One run of the working tree's models. A sweep is a run with other cells and settings."""

    command = "run"

    def __init__(self, options: Options, progress: Progress) -> None:
        self.options, self.progress = options, progress
        self.resolved = resolve(Project.find(options.suite), options)
        self.machine = Identity.here(self.resolved.project.results, options.machine)
        self._unsaved: list[str] = []

    def plans(self, side: Side) -> list[list[PlannedCell]]:
        """For each model, the cells to measure."""
        return [plan_model(side, name) for name in side.resolved.models]

    def at_other_settings(
        self, side: Side, measured: list[Measurement], caches: CompileCaches
    ) -> list[Measurement]:
        """Measure a model's cells again, with each number of requests that the call lists."""
        ran = (one for one in measured if one.result.ran and one.result.takes_requests)
        plans = [one.run.plan for one in ran if one.run.plan]
        loaded = [p.at(Setting(p.threads, n)) for p in plans for n in self.options.requests]
        wanted = [THROUGHPUT_ASYNC, LATENCY_LOADED, *self.options.wanted_drift]
        return self.measure(loaded, wanted, caches, quick=self.options.quick)

    def measure(
        self,
        plans: Sequence[PlannedCell],
        wanted: Collection[Metric],
        caches: CompileCaches,
        *,
        quick: bool,
        steps: int = 0,
    ) -> list[Measurement]:
        """Measure some cells of one model, through that model's compile caches."""
        name = self.machine.name
        return measure(plans, wanted, self.progress, name, quick=quick, steps=steps, caches=caches)

    def carry_out(self) -> RunResult:
        """Wait for the machine, then measure and store model after model."""
        with scratch_folder() as scratch:
            side = on_named_runtimes(make_side(self.resolved, scratch, self.progress))
            with machine.exclusively(self.progress.announce):
                # Every model first, so that a mistake in the last stops it before any is stored.
                return self._measure(side, self.plans(side), scratch)

    def _measure(self, side: Side, models: list[list[PlannedCell]], scratch: Path) -> RunResult:
        options, history = self.options, history_writer(side)
        history.require_readable(self.machine)
        record = run_record(side, history, self.machine, command=self.command)
        cells: list[CellResult] = []
        settings: list[CellResult] = []
        self.progress.expect(len(models))
        linker = self._linker(scratch) if history.commit else None
        try:
            for plans in models:
                with temporary_folder() as folder:
                    caches = CompileCaches(folder)
                    timed = self.measure(
                        plans, options.wanted, caches, quick=options.quick, steps=1
                    )
                    measured = list(map(self._with_note, ranked(timed)))
                    try:
                        measured = self._entered(side, measured, history, linker)
                    finally:  # An interruption while they are linked must not lose them.
                        cells += self._store(measured, record, history)
                    varied = self.at_other_settings(side, measured, caches)
                    settings += self._store(varied, record, history)
        finally:
            with saving(self._unsaved):
                history.write()
        threads = (p.threads for plans in models for p in plans if isinstance(p, CellPlan))
        return RunResult(
            cells=cells,
            settings=settings,
            unanswered=self._unsaved + unmeasured(cells, options.devices),
            commit=history.commit,
            kept_out=history.kept_out,
            record=record.path,
            threads=next(threads, None),
        )

    def asks_for_load(self) -> bool:
        """Whether the call lists requests in flight, or batches."""
        return bool(self.options.requests)

    def _with_note(self, measured: Measurement) -> Measurement:
        if measured.result.takes_requests or not self.asks_for_load():
            return measured
        return measured.changed(notes=(*measured.result.notes, _ONE_TEXT))

    def _linker(self, scratch: Path) -> Linker:
        commits = Commits.here(self.options.suite)
        sides = KeptSides(commits, self.options, scratch, self.progress)
        points = PointIndex(commits.repository, self.resolved.project.results)
        return Linker(sides, points, self.machine.name, self.progress)

    def _entered(
        self, side: Side, measured: list[Measurement], history: HistoryWriter, linker: Linker | None
    ) -> list[Measurement]:
        """The measurements, of which those that enter the history are linked to it."""
        own = [one for one in measured if history.commit_for(one.result)]
        if not (linker and own):
            return measured
        entered = linker.enter(replace(side, commit=history.commit), own, self.options.wanted)
        by_cell = {one.run.cell: one for one in entered}
        return [by_cell.get(one.run.cell, one) for one in measured]

    def _store(
        self, measured: list[Measurement], record: RecordWriter, history: HistoryWriter
    ) -> list[CellResult]:
        results = [one.result for one in measured]
        if measured:
            history.add(self.machine, results)
            with saving(self._unsaved):
                record.append([one.record_line(history.commit_for(one.result)) for one in measured])
        return results
