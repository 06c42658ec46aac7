"""Checking one device: it starts, runs where it claims, is right, and its cold start is cold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from inferpace import metrics, units
from inferpace.backends.types import Effective
from inferpace.errors import CellFailure, Status
from inferpace.progress import Progress
from inferpace.results.cell import CellResult
from inferpace.results.devices import Check
from inferpace.runner.compile_cache import driver_variables
from inferpace.runner.measuring import measure
from inferpace.runner.plans import CellPlan
from inferpace.runner.process import Worker
from inferpace.system.scratch import temporary_folder
from inferpace.worker.probe import Probe

_LEAST_SAVING = 0.1
"""In seconds. A second start that saves less may owe that to chance."""


def check_device(plan: CellPlan, unseen_models: Sequence[Path]) -> Iterator[Check]:
    """The checks of a cell's device. No cache may have met the other models of its inputs."""
    # First, since it also brings the runtime's libraries into memory, as a warm start would.
    result = measure([plan], [metrics.BROKEN], Progress())[0].result
    with temporary_folder() as elsewhere:
        starts = _ColdStarts(plan, elsewhere)
        try:
            cold = starts.check(unseen_models)
        except CellFailure as failure:
            if starts.has_started:
                yield Check("started", True, "")
            yield Check("placed" if starts.has_started else "started", False, failure.reason)
            return
    yield Check("started", True, "")
    yield _placed(starts.effective)
    yield _right(result)
    yield cold


class _ColdStarts:
    def __init__(self, plan: CellPlan, elsewhere: Path) -> None:
        """`elsewhere` stands in for the user's cache folder, in which nothing should arrive."""
        self._plan, self._elsewhere = plan, elsewhere
        self.has_started = False

    def check(self, models: Sequence[Path]) -> Check:
        """A cache that is not ours shows by its files, or by a second start that is much quicker.

        One start may be slow by chance, so the times count only if every model shows the same.
        """
        for model in models:
            first, second = self._start(model), self._start(model)
            times = f"{units.duration(first)}, then {units.duration(second)}"
            if stray := next((one for one in self._elsewhere.rglob("*") if one.is_file()), None):
                name = stray.relative_to(self._elsewhere).parts[0]
                return Check("cold", False, f"{times}; something is cached in ~/.cache/{name}")
            if second > first / 2 or first - second < _LEAST_SAVING:
                return Check("cold", True, times)
        return Check("cold", False, f"{times}; some cache outlasts a process")

    def _start(self, model: Path) -> float:
        plan = self._plan
        with temporary_folder() as drivers:
            variables = driver_variables(drivers) | {"XDG_CACHE_HOME": str(self._elsewhere)}
            config = replace(plan.config, model=str(model), driver_cache=str(drivers))
            with Worker(plan.python, plan.cell.backend, plan.timeout, variables) as worker:
                seconds = worker.load(config, plan.inputs)[metrics.FIRST_RESULT.name]
                self.has_started = True
                self.effective = worker.call(Probe.effective)
        return seconds


def _placed(effective: Effective) -> Check:
    words = " ".join(filter(None, [effective.device, effective.precision]))
    words = ", ".join([words, *effective.labels])
    if effective.hidden_fallback and not effective.software:
        return Check(
            "placed", None, f"{words}; the runtime does not tell all that it left to the CPU"
        )
    return Check("placed", not effective.emulated, words)


def _right(result: CellResult) -> Check:
    error = result.value(metrics.DRIFT_MAX_ABS)
    if result.is_right and result.drift and error is not None:
        return Check("right", True, f"{units.error(error)} as {result.drift.precision}")
    passed = None if result.status is Status.UNCHECKED else False
    return Check("right", passed, (result.drift and result.drift.symptom) or str(result.reason))
