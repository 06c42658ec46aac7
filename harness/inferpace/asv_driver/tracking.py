"""What the classes in `benchmarks/` are made of. Users' repositories import this module."""

import hashlib
import json
import sys
from collections.abc import Callable
from inspect import getmembers
from pathlib import Path

from inferpace import metrics
from inferpace.asv_driver.stage import Axes, Stage
from inferpace.cells import Cell
from inferpace.errors import CellFailure, InputError, Status
from inferpace.metrics import METRICS, Metric, MetricGroup
from inferpace.progress import Progress
from inferpace.results.asv_values import SKIPPED, AsvValue, asv_value
from inferpace.runner.cell_run import CellRun
from inferpace.runner.rounds import Pace, play_round
from inferpace.runner.summarising import summarise
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.system import machine
from inferpace.system.files import write_text
from inferpace.system.scratch import scratch_folder
from inferpace.worker.workloads import OPTIONAL_WORKLOADS

ROUNDS = 10
"""One sample a round. asv finds nothing significant with exactly 6, and is rash with fewer."""
_PACE = Pace(warm_up=0.1, window=0.15, turns=0)
_NO_TIMEOUT = 24 * 3600
"""Workers have the suite's timeout. asv's own would end the whole comparison with exit code 2."""
_TAKEN_TOGETHER = [
    (metrics.COMPILE, metrics.FIRST_RESULT),
    (metrics.LATENCY, metrics.THROUGHPUT_SYNC),
    tuple(metric for metric in METRICS.values() if metric.group is MetricGroup.DRIFT),
]
_WITH_CLASSES = """
    compile first_result latency end_to_end throughput_sync throughput_async memory broken
    drift_max_abs drift_mean_abs drift_cosine drift_disagreement drift_score drift_box drift_parity
""".split()  # noqa: SIM905
"""The metrics whose benchmarks `init` copies into a repository. This list never grows."""

Track = Callable[["Cells", str, str, str], AsvValue]


class Cells:
    """The base of the benchmark classes, whose parameters are the cells of the suite in `root`."""

    root: Path
    param_names = ("model", "backend", "device")
    timeout = _NO_TIMEOUT

    def __init_subclass__(cls) -> None:
        """Beside the class that sets `root`, put one for each metric that has no class in a file.

        So a repository gets the metrics of later releases without anyone editing its files.
        """
        if "root" not in vars(cls):
            return
        for metric in METRICS.values():
            if metric.tracked and metric.name not in _WITH_CLASSES:
                name = metric.name.title().replace("_", "")
                methods = {f"track_{metric.name}": track(metric), "__module__": cls.__module__}
                benchmark = type(name, (cls,), methods)
                if benchmark().params[0]:  # asv cannot take an empty axis.
                    setattr(sys.modules[cls.__module__], name, benchmark)

    @property
    def params(self) -> list[list[str]]:
        """The models that have this class's metrics, and all backends and devices."""
        stage = Stage.current()
        axes = stage.axes if stage else Axes.of(self._working_tree())
        tracked = {getattr(method, "metric", None) for _, method in getmembers(type(self))}
        needed = {w.name for w in OPTIONAL_WORKLOADS for m in w.statistics if m.name in tracked}
        models = [model for model in axes.models if needed.issubset(axes.workloads[model])]
        return [models, axes.backends, axes.devices]

    def measure(self, metric: Metric, cell: Cell) -> AsvValue:
        """One sample of a metric, in the form that asv takes."""
        if stage := Stage.current():
            return _value(stage, metric, cell)
        with machine.exclusively(print), scratch_folder() as scratch:
            axes = Axes([cell.model], [cell.backend], [cell.device])
            stage = Stage.prepare(self._working_tree(), axes, scratch, Progress())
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
    if not (planned := stage.plan(cell)):
        return SKIPPED
    run = CellRun.of(planned)
    if metric.group is MetricGroup.DRIFT and run.plan and not run.plan.accuracy_check:
        raise InputError(f"{cell.model} has no baseline. Run `inferpace baseline pin` and commit.")
    folder = stage.folder / hashlib.sha256(repr(cell).encode()).hexdigest()
    failed, left_over = folder / "failed.json", folder / f"{metric.name}.json"
    if failed.exists():
        # asv would forget a crash in an early round as soon as a later one succeeds.
        status, reason, run.version = json.loads(failed.read_text())
        run.failure = CellFailure(Status(status), reason)
    elif left_over.exists():
        value: AsvValue = json.loads(left_over.read_text())
        left_over.unlink()
        return value
    together = next((group for group in _TAKEN_TOGETHER if metric in group), (metric,))
    play_round([run], together, _PACE, folder)
    result = summarise(run).result
    if run.drift and run.drift.unchecked:
        raise InputError(f"{cell}: {run.drift.unchecked[0]}")
    if result.reason:
        print(f"{result.status}: {result.reason}", file=sys.stderr)
    if run.failure:
        write_text(failed, json.dumps([run.failure.status, run.failure.reason, run.version]))
    for other in set(together) - {metric}:
        write_text(folder / f"{other.name}.json", json.dumps(asv_value(result, other)))
    return asv_value(result, metric)
