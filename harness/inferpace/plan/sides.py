"""A side: some models under some runtimes. A run has one side, and a comparison has two."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from inferpace.backends.registry import all_runtimes, main_backend_of, runtime_of
from inferpace.cells import Cell, Device, Threads
from inferpace.plan.preparing import PreparedModels
from inferpace.plan.resolving import ResolvedSuite
from inferpace.plan.runtimes import Runtimes
from inferpace.progress import Progress
from inferpace.suite.schema import Suite
from inferpace.system import cores, machine

_REQUESTS_ON_AN_ACCELERATOR = 4
"""Enough to keep one busy. One for each core of a large host could exhaust its memory."""


@dataclass(frozen=True)
class Side:
    """What is measured on one side, as plain data. `plan.cells` makes plans from it."""

    label: str
    resolved: ResolvedSuite
    models: PreparedModels
    runtimes: Runtimes
    commit: str | None = None
    words: tuple[str, ...] = ()
    """What the call said of its runtimes, as `--with` takes it."""

    @property
    def suite(self) -> Suite:
        """Its suite, with the call's options applied."""
        return self.resolved.project.suite

    @property
    def threads(self) -> Threads:
        """The threads that each cell gets."""
        return self.suite.threads or machine.usable_cores()

    def requests(self, cell: Cell) -> int:
        """The requests that a cell has in flight under load."""
        usual = cores.thread_count(self.threads) or machine.usable_cores()
        if not Device.parse(cell.device).is_cpu:
            usual = min(usual, _REQUESTS_ON_AN_ACCELERATOR)
        return self.suite.requests or usual

    def runtime_options(self, cell: Cell) -> dict[str, Any]:
        """The options that a cell's runtime is given.

        The model's win over the suite's, and in each, those for its kind of device over the rest.
        """
        tables = self.suite.options, self.suite.models[cell.model].options
        scopes = cell.backend, f"{cell.backend}/{Device.parse(cell.device).kind}"
        given = (table.get(scope, {}) for table in tables for scope in scopes)
        return {key: value for options in given for key, value in options.items()}

    def on(self, backends: list[str]) -> Self:
        """The same side on other backends."""
        return replace(self, resolved=replace(self.resolved, backends=backends))

    def without_pytorch(self) -> Self:
        """The same side on the backends that run exports, if it has any."""
        return self.on(self.resolved.export_backends)

    def only(self, cell: Cell) -> Self:
        """The same side with no other cell than this."""
        models = [cell.model] if cell.model in self.suite.models else []
        one = replace(self.resolved, models=models, backends=[cell.backend], devices=[cell.device])
        return replace(self, resolved=one)


def make_side(
    resolved: ResolvedSuite, scratch: Path, progress: Progress, *, needs_pins: bool = False
) -> Side:
    """A suite's side, under the call's `--with`. With `needs_pins`, only pins are baselines."""
    project, options = resolved.project, resolved.options
    models = PreparedModels(
        project,
        scratch,
        progress,
        judged=options.is_judged,
        needs_pins=needs_pins,
        off_suite=resolved.off_suite,
        runtimes=options.runtimes,
    )
    side = Side("current runtimes", resolved, models, Runtimes.of(project, progress))
    return under(side, options.runtimes)


def under(side: Side, runtimes: tuple[str, ...]) -> Side:
    """The same models under other requirements or another interpreter."""
    label = " ".join(runtimes) or side.label
    words = (*side.words, *runtimes)
    return replace(side, label=label, runtimes=side.runtimes.replaced_by(runtimes), words=words)


def on_named_runtimes(side: Side, runtimes: frozenset[str] | None = None) -> Side:
    """The side on the backends of the runtimes that the call named, unless it named backends."""
    runtimes = side.runtimes.named if runtimes is None else runtimes
    if not runtimes or side.resolved.options.backends:
        return side
    listed = [backend for backend in side.resolved.backends if runtime_of(backend) in runtimes]
    implied = [main_backend_of(runtime) for runtime in all_runtimes() if runtime in runtimes]
    return side.on(listed or implied)
