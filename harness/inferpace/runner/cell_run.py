"""A cell while it is measured: the raw readings that pile up for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from inferpace.backends.types import Concurrency, Effective, Layer
from inferpace.cells import Cell, Device, Precision
from inferpace.drift.findings import Drift
from inferpace.drift.shifts import DriftedOutputs
from inferpace.errors import CellFailure
from inferpace.estimates import Turn, of_typical_turn
from inferpace.metrics import METRICS
from inferpace.results.cell import Quality
from inferpace.runner.compile_cache import CompileCache
from inferpace.runner.plans import CellPlan, PlannedCell
from inferpace.suite.checks import KnownIssue
from inferpace.worker.memory import DeviceUse


@dataclass
class Readings:
    """What one process gave. A process is one sample: its calls are no independent evidence."""

    values: dict[str, float] = field(default_factory=dict)
    """By metric name."""
    calls: list[float] = field(default_factory=list)
    """The seconds of each call in the uninterrupted windows."""
    turns: dict[str, list[Turn]] = field(default_factory=dict)
    """By metric name. The processes of one round have matching turns."""
    profiles: list[list[Layer]] = field(default_factory=list)
    """For `explain`, the times of the layers in each turn."""
    company: object = None
    """The same for all the processes that were loaded together."""


@dataclass(eq=False)
class CellRun:
    """The state of one cell's measurement, which each round adds to."""

    cell: Cell
    plan: CellPlan | None = None
    """None if the cell failed before any process was started."""
    failure: CellFailure | None = None
    version: str | None = None
    effective: Effective | None = None
    concurrency: Concurrency | None = None
    drift: Drift | None = None
    quality: Quality | None = None
    drifted_outputs: DriftedOutputs | None = None
    """Its files last as long as the rounds' cache."""
    kernels: list[str] | None = None
    call_seconds: float | None = None
    """About how long a call takes, once it is being timed."""
    compile_cache: CompileCache | None = None
    """None until its first process, unless it shares that of an earlier run."""
    is_judged_warm: bool = False
    """Whether outputs were judged that came from the cache."""
    seconds_loading: float = 0
    """All that its processes have spent on compiling and on their first calls."""
    cold_seconds: float = 0
    """From the file to the first result, in its last cold start."""
    device_use: DeviceUse | None = None
    why_apart: str | None = None
    """Why it takes no turns with the other cells on accelerators."""
    overload: CellFailure | None = None
    """It ran out of memory with several requests in flight, and is not tried so again."""
    rounds: list[Readings] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, planned: PlannedCell) -> Self:
        """A run in which nothing has been measured yet."""
        if isinstance(planned, CellPlan):
            return cls(planned.cell, planned)
        return cls(planned.cell, failure=planned.failure)

    @property
    def batch(self) -> int:
        """How many of the model's own inputs go into one request."""
        return self.plan.setting.batch if self.plan and self.plan.setting else 1

    @property
    def is_on_cpu(self) -> bool:
        """Whether it needs no accelerator."""
        return Device.parse(self.cell.device).is_cpu

    @property
    def can_start_warm(self) -> bool:
        """Whether it is slow to compile, and has a cache that spares its processes that."""
        return bool(self.compile_cache and self.compile_cache.drivers)

    @property
    def has_worked(self) -> bool:
        """Whether any of its processes gave results on the device that was asked for."""
        return self.effective is not None

    @property
    def computed_in(self) -> Precision:
        """The precision that the runtime reports, or else the one that was asked for."""
        reported = self.effective and self.effective.precision
        own = Precision(reported or Device.parse(self.cell.device).precision or Precision.F32)
        cache = self.effective and self.effective.cache
        if not (cache and cache.kind == "stateful" and cache.precision):
            return own  # Any other cache has the precision of the file.
        is_float = cache.precision in list(Precision)
        return Precision.coarsest(own, Precision(cache.precision) if is_float else Precision.INT8)

    def known_issues(self) -> list[KnownIssue]:
        """The model's known issues that hold for this cell and this release of its runtime."""
        if not (self.plan and self.version):
            return []
        return [issue for issue in self.plan.known if issue.holds(self.cell, self.version)]

    def samples(self, metric: str) -> list[float]:
        """The metric's value in each process that has one."""
        return [readings.values[metric] for readings in self.rounds if metric in readings.values]

    def calls_timed(self, metric: str) -> float:
        """The number of calls behind the metric's ratios: in its turns, or else in its windows."""
        return sum(
            sum(turn.calls for turn in one.turns.get(metric, ())) or len(one.calls)
            for one in self.rounds
        )

    def log_ratios(
        self,
        other: "CellRun",
        metric: str,
        of_turns: Callable[[list[Turn], list[Turn]], float] = of_typical_turn,
    ) -> list[float]:
        """The log of this ÷ other for each round, per item: from their turns, else their values.

        A first round in which they ran apart is left out, once they take turns.
        """
        # A run that failed lacks the other's last round.
        pairs = zip(self.rounds, other.rounds, strict=False)
        rounds = [pair for pair in pairs if all(one.values.get(metric) for one in pair)]
        were_together = [ours.company is theirs.company for ours, theirs in rounds]
        if were_together[:2] == [False, True] and not METRICS[metric].is_cold:
            del rounds[0]
        ratios = []
        for ours, theirs in rounds:
            a, b = ours.turns.get(metric, []), theirs.turns.get(metric, [])
            if not a or len(a) != len(b):
                a, b = [Turn(ours.values[metric], 1)], [Turn(theirs.values[metric], 1)]
            ratios.append(of_turns(a, b) - math.log(self.batch / other.batch))
        return ratios
