"""What the classes in `benchmarks/` are made of."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path

from inferpace import metrics
from inferpace.asv_driver.stage import Axes, Stage
from inferpace.cells import Cell
from inferpace.errors import CellFailure, InputError, Status
from inferpace.metrics import METRICS, Metric, MetricGroup
from inferpace.results.asv_values import SKIPPED, AsvValue, asv_value
from inferpace.results.cell import Outcome
from inferpace.runner.rounds import Pace, play_round
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.system import machine
from inferpace.system.files import write_text
from inferpace.system.scratch import scratch_folder

ROUNDS = 10
"""One sample a round. asv finds nothing significant with exactly 6, and is rash with fewer."""
_PACE = Pace(warm_up=0.1, window=0.15, bursts=0)
_NO_TIMEOUT = 24 * 3600
"""Workers have the suite's timeout. asv's own would end the whole comparison with exit code 2."""
_TAKEN_TOGETHER = [
    (metrics.COMPILE, metrics.FIRST_RESULT),
    (metrics.LATENCY, metrics.THROUGHPUT_SYNC),
    tuple(metric for metric in METRICS.values() if metric.group is MetricGroup.DRIFT),
]

Track = Callable[["Cells", str, str, str], AsvValue]


class Cells:
    """Parameters over the cells of the suite in the folder `root`."""

    root: Path
    end_to_end_only = False
    param_names = ("model", "backend", "device")
    timeout = _NO_TIMEOUT

    @property
    def params(self) -> list[list[str]]:
        stage = Stage.current()
        axes = stage.axes if stage else Axes.of(self._working_tree())
        models = axes.end_to_end if self.end_to_end_only else axes.models
        return [models, axes.backends, axes.devices]

    def measure(self, metric: Metric, cell: Cell) -> AsvValue:
        if stage := Stage.current():
            return _value(stage, metric, cell)
        with machine.exclusively(print), scratch_folder() as scratch:
            axes = Axes([cell.model], [cell.backend], [cell.device])
            stage = Stage.prepare(self._working_tree(), axes, scratch, lambda _: None)
            return _value(stage, metric, cell)

    def _working_tree(self) -> Project:
        return Project.load(self.root / SUITE_FILE)


def track(metric: Metric) -> Track:
    """A method that reports the metric to asv. Its name in the class must start with `track_`."""

    def method(self: Cells, model: str, backend: str, device: str) -> AsvValue:
        try:
            return self.measure(metric, Cell(model, backend, device))
        except InputError as error:
            sys.exit(str(error))

    # asv reads these from the function; it ignores `rounds` on a class.
    vars(method).update(
        metric=metric.name,
        pretty_name=metric.title,
        pretty_source=f"track_{metric.name} = track({metric.name.upper()})",
        unit=metric.unit,
        version=str(metric.version),
        rounds=ROUNDS if metric.is_timed else 1,
    )
    return method


def _value(stage: Stage, metric: Metric, cell: Cell) -> AsvValue:
    """Measure in a fresh worker, unless the last one took this metric too and left it unused."""
    trial = stage.trial(cell)
    if trial is None:
        return SKIPPED
    if metric.group is MetricGroup.DRIFT and trial.entry and not trial.entry.accuracy_check:
        raise InputError(f"{cell.model} has no baseline. Run `inferpace baseline pin` and commit.")
    memory = stage.folder / hashlib.sha256(repr(cell).encode()).hexdigest()
    failed, left_over = memory / "failed.json", memory / f"{metric.name}.json"
    if failed.exists():
        # asv would forget a crash in an early round as soon as a later one succeeds.
        status, reason, trial.version = json.loads(failed.read_text())
        trial.failure = CellFailure(Status(status), reason)
    elif left_over.exists():
        value: AsvValue = json.loads(left_over.read_text())
        left_over.unlink()
        return value
    together = next((group for group in _TAKEN_TOGETHER if metric in group), (metric,))
    play_round([trial], together, _PACE, memory)
    outcome = Outcome.of(trial)
    if trial.drift and trial.drift.unchecked:
        raise InputError(f"{cell}: {trial.drift.unchecked[0]}")
    if outcome.reason:
        print(f"{outcome.status}: {outcome.reason}", file=sys.stderr)
    if trial.failure:
        write_text(failed, json.dumps([trial.failure.status, trial.failure.reason, trial.version]))
    stored = outcome.stored()
    for other in set(together) - {metric}:
        write_text(memory / f"{other.name}.json", json.dumps(asv_value(stored, other)))
    return asv_value(stored, metric)
