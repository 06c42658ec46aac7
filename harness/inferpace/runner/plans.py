"""What the runner is asked to do: the plan of one cell, and of one cell's comparison."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from inferpace.backends.types import BackendConfig
from inferpace.cells import Cell, Setting, Threads
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline
from inferpace.drift.findings import ErrorFigure
from inferpace.errors import CellFailure
from inferpace.quality.check import QualityCheck
from inferpace.results.cell import FileInfo, GenerationInfo
from inferpace.suite.checks import KnownIssue, Parity
from inferpace.suite.thresholds import Thresholds
from inferpace.system import cores
from inferpace.system.environments import Interpreter
from inferpace.worker.workloads import WORKLOADS
from inferpace.worker.workloads.base import Workload


@dataclass(frozen=True)
class CellPlan:
    """All that is needed to measure and judge one cell."""

    cell: Cell
    python: Interpreter
    config: BackendConfig
    inputs: Path
    timeout: float
    model_sha256: str
    file: FileInfo
    accuracy_check: AccuracyCheck | None
    """None if the model has no baseline."""
    threads: Threads = 1
    """As they were asked for. `config` has their number."""
    quality: QualityCheck | None = None
    """None if it has no labels."""
    timed: tuple[int, ...] = (0,)
    """The numbers of the samples that the timed calls go through."""
    fingerprint: str = ""
    """A hash of all that the cell is made of; see `plan.fingerprints`."""
    notes: tuple[str, ...] = ()
    known: tuple[KnownIssue, ...] = ()
    """The model's known issues. Which of them holds depends on the runtime's version."""
    batched: tuple[str, ...] = ()
    """The inputs that hold a batch whose items must be independent."""
    peers: tuple["Peer", ...] = ()
    optional_workloads: dict[str, Path] = field(default_factory=dict)
    """By name, the folder in which each was staged."""
    records_kernels: bool = False
    unreadable: str | None = None
    """If the backend reads none of the model's files, a sentence that says so."""
    setting: Setting | None = None
    """None: the suite's threads, requests and batch."""
    own_baseline: Baseline | None = None
    """For a quantised file, its own baseline, which may be the one in `accuracy_check`."""
    made_up: tuple[str, ...] = ()
    """The inputs for which the user gave no values."""
    generation: GenerationInfo | None = None
    can_saturate: bool = False
    explain_command: str = "inferpace explain"

    @property
    def main_workload(self) -> Workload:
        """The workload that gives the first result, and the outputs that are judged."""
        return WORKLOADS[self.config.workload]

    @property
    def cpus(self) -> frozenset[int]:
        """The only CPUs on which it may run, if any."""
        return cores.performance_cpus() if self.threads == "performance" else frozenset()

    @property
    def workloads(self) -> dict[str, Path]:
        """The folder of every workload that is timed, by name."""
        main = self.main_workload
        names = [workload.name for workload in (main, *main.companions)]
        return dict.fromkeys(names, self.inputs.parent) | self.optional_workloads

    def at(self, setting: Setting) -> Self:
        """The plan with that many threads and requests. Its inputs must have the batch already."""
        count = cores.thread_count(setting.threads)
        config = replace(self.config, threads=count, requests=setting.requests)
        return replace(self, config=config, threads=setting.threads, peers=(), setting=setting)


@dataclass(frozen=True)
class Peer:
    """Another backend, to whose outputs a cell is held."""

    parity: Parity
    plan: CellPlan | None
    absence: str | None
    """If there is no plan, the reason."""


@dataclass(frozen=True)
class BlockedCell:
    """A cell for which no plan can be made, since its model or its runtime cannot be had."""

    cell: Cell
    failure: CellFailure


PlannedCell = CellPlan | BlockedCell


@dataclass(frozen=True)
class CommonInputs:
    """How two sides are timed when each is judged on inputs of its own."""

    plans: tuple[CellPlan, ...]
    """The base's and the head's plans for timing, or none if no inputs fit both."""
    explanation: str
    """Which inputs these are, or why there are none."""


@dataclass(frozen=True)
class ComparisonPlan:
    """One cell on two sides, with the limits by which they are compared."""

    cell: Cell
    base: PlannedCell | None
    head: PlannedCell | None
    """None: that side has no such cell."""
    thresholds: tuple[Thresholds, ...]
    """The most specific first."""
    budget: float | None
    """None: as long as a model of its speed needs."""
    notes: tuple[str, ...] = ()
    narrowings: tuple[str, ...] = ()
    """The ways in which the head checks less than the base, if they were not accepted."""
    flips: ErrorFigure | None = None
    """If the head has a new pin, the share of that pin's answers that differ from the base's."""
    common_inputs: CommonInputs | None = None
    """None: the sides are judged on the same inputs, and timed on those."""
    is_built_anew: bool = False
    """A function builds the model for a commit, and does not give the one that was pinned."""
    is_unchanged: bool = False
    """The sides have one fingerprint, and are only to be checked, not timed."""
    may_be_rejected: bool = False
    """Nobody asked for this backend, so it is no fault if its runtime does not take the head."""
    is_gate: bool = True
    """A gate must earn `same`, and stops at one `worse`.

    A history takes a ratio near 1 however unsure it is, and confirms each that looks worse.
    """

    @property
    def runnable(self) -> list[CellPlan]:
        """The plans of the sides that can be started, the base's first."""
        return [side for side in (self.base, self.head) if isinstance(side, CellPlan)]
