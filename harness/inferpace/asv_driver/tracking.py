"""What the classes in `benchmarks/` are made of. Users' repositories import this module."""

import sys
from collections.abc import Callable
from inspect import getmembers
from pathlib import Path

from inferpace.asv_driver.selection import with_what_they_need
from inferpace.backends.types import GENERATION, SINGLE_CALL
from inferpace.cells import Cell
from inferpace.drift.pins import Pin
from inferpace.errors import InputError
from inferpace.metrics import ACCURACY_ERROR, DRIFT_KL, METRICS, Metric
from inferpace.plan.cells import plan_cell
from inferpace.plan.options import Options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import make_side
from inferpace.progress import Progress
from inferpace.results.asv_values import AsvValue, judged_value
from inferpace.runner.measuring import measure
from inferpace.suite.project import SUITE_FILE, Project, require_models
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder
from inferpace.worker.workloads import measurable

_NO_TIMEOUT = 24 * 3600
"""Workers have the suite's timeout. asv's own would end the whole comparison with exit code 2."""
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
            cls._drop_idle_benchmarks()
            return
        for metric in METRICS.values():
            if metric.tracked and metric.name not in _WITH_CLASSES:
                name = metric.name.title().replace("_", "")
                methods = {f"track_{metric.name}": track(metric), "__module__": cls.__module__}
                setattr(sys.modules[cls.__module__], name, type(name, (cls,), methods))

    @classmethod
    def _drop_idle_benchmarks(cls) -> None:
        """Remove the methods of a class that no model needs: asv cannot take an empty axis."""
        if cls._own_metrics() and not cls().params[0]:
            for name in [name for name, value in vars(cls).items() if hasattr(value, "metric")]:
                delattr(cls, name)

    @classmethod
    def _own_metrics(cls) -> list[Metric]:
        return [METRICS[one.metric] for _, one in getmembers(cls) if hasattr(one, "metric")]

    @property
    def params(self) -> list[list[str]]:
        """The models that have this class's metrics, and all backends and devices."""
        project = self._working_tree()
        require_models([], project)
        suite, own = project.suite, self._own_metrics()
        models = [name for name in suite.models if _tracked_of(project, name, own) == own]
        return [models, suite.backends, suite.devices]

    def measure(self, metric: Metric, cell: Cell) -> AsvValue:
        """A metric of the working tree, for `--python=same`. Otherwise the plug-in answers."""
        resolved = resolve(self._working_tree(), Options(), [cell.model])
        with machine.exclusively(print), scratch_folder() as scratch:
            side = make_side(resolved, scratch, Progress(), needs_pins=True)
            (measured,) = measure(
                [plan_cell(side, cell)], with_what_they_need([metric]), Progress()
            )
        if measured.result.reason:
            print(f"{measured.result.status}: {measured.result.reason}", file=sys.stderr)
        return judged_value(measured.result, metric)

    def _working_tree(self) -> Project:
        return Project.load(self.root / SUITE_FILE)


def _tracked_of(project: Project, name: str, metrics: list[Metric]) -> list[Metric]:
    """Those of the metrics that a model has. Its pin tells a decoder without its being loaded."""
    suite = project.suite
    original = suite.original_of(name)
    asked = GENERATION if suite.models[original].keys_of_generation else SINGLE_CALL
    main = Pin(project, original).workload() or asked
    idle = [] if suite.has_labels(name) else [ACCURACY_ERROR]
    idle += [] if main == GENERATION else [DRIFT_KL]
    return [m for m in measurable(metrics, [main, *suite.models[name].workloads]) if m not in idle]


def track(metric: Metric) -> Track:
    """A method that reports the metric to asv. Its name in the class must start with `track_`."""

    def method(self: Cells, model: str, backend: str, device: str) -> AsvValue:
        try:
            return self.measure(metric, Cell(model, backend, device))
        except InputError as error:
            sys.exit(str(error))

    vars(method).update(
        metric=metric.name,
        pretty_name=metric.title,
        pretty_source=f"track_{metric.name} = track({metric.name.upper()})",
        unit=metric.unit,
        version=str(metric.version),
    )
    return method
