"""A cell that is ready to be measured, and the readings that pile up for it."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from inferpace.backends.base import BackendConfig, Concurrency, Effective
from inferpace.cells import Cell, Device, Precision, Setting
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import Drift
from inferpace.drift.shifts import DriftedOutputs
from inferpace.errors import CellFailure
from inferpace.estimates import log_ratio
from inferpace.runner.process import Interpreter
from inferpace.suite.checks import KnownIssue, Parity


@dataclass(frozen=True)
class CellPlan:
    cell: Cell
    python: Interpreter
    job: BackendConfig
    inputs: Path
    timeout: float
    model_sha256: str
    model_bytes: int
    accuracy_check: AccuracyCheck | None
    notes: tuple[str, ...]
    known: tuple[KnownIssue, ...] = ()
    """The model's issues. Which of them holds depends on the runtime's version."""
    batched: tuple[str, ...] = ()
    """The inputs that hold a batch whose items must be independent."""
    peers: tuple["Peer", ...] = ()
    images: Path | None = None
    """Staged for timing end to end."""
    inspected: bool = False
    """Whether to record the kernels."""


@dataclass(frozen=True)
class Peer:
    """Another backend, to whose outputs a cell is held."""

    parity: Parity
    entry: CellPlan | None
    absence: str | None


@dataclass
class Readings:
    """What one process gave. A process is one sample: its calls are no independent evidence."""

    values: dict[str, float] = field(default_factory=dict)
    """By metric name."""
    calls: list[float] = field(default_factory=list)
    """The seconds of each call in the uninterrupted windows."""
    turns: dict[str, list[float]] = field(default_factory=dict)
    """By metric name, a value for each turn. The processes of one round have matching turns."""


@dataclass
class CellRun:
    cell: Cell
    entry: CellPlan | None = None
    """None if the cell failed before any process was started."""
    failure: CellFailure | None = None
    version: str | None = None
    effective: Effective | None = None
    concurrency: Concurrency | None = None
    drift: Drift | None = None
    drifted_outputs: DriftedOutputs | None = None
    """Its files last as long as the rounds' cache."""
    kernels: list[str] | None = None
    rounds: list[Readings] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    setting: Setting | None = None

    def at(self, setting: Setting) -> "CellRun":
        """A fresh trial with that many threads and requests. The entry must have the batch."""
        assert self.entry
        job = replace(self.entry.job, threads=setting.threads, requests=setting.requests)
        return CellRun(self.cell, replace(self.entry, job=job, peers=()), setting=setting)

    @property
    def batch(self) -> int:
        return self.setting.batch if self.setting else 1

    @property
    def has_worked(self) -> bool:
        """Whether any of its processes gave results on the device that was asked for."""
        return self.effective is not None

    @property
    def computed_in(self) -> Precision:
        """As the runtime tells it, or else as it was asked."""
        told = self.effective and self.effective.precision
        return Precision(told or Device.parse(self.cell.device).precision or Precision.F32)

    def known_issues(self) -> list[KnownIssue]:
        issues, version = self.entry.known if self.entry else (), self.version
        return [issue for issue in issues if version and issue.holds(self.cell, version)]

    def samples(self, metric: str) -> list[float]:
        return [readings.values[metric] for readings in self.rounds if metric in readings.values]

    def log_ratios(self, other: "CellRun", metric: str) -> list[float]:
        """This ÷ other for one item in each round: from their turns, else from their values."""
        ratios = []
        # A trial that failed lacks the other's last round.
        for ours, theirs in zip(self.rounds, other.rounds, strict=False):
            if ours.values.get(metric) and theirs.values.get(metric):
                a, b = ours.turns.get(metric, []), theirs.turns.get(metric, [])
                if not a or len(a) != len(b):
                    a, b = [ours.values[metric]], [theirs.values[metric]]
                ratios.append(log_ratio(a, b) - math.log(self.batch / other.batch))
        return ratios
