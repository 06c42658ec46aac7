"""`inferpace sweep` on this machine: every device, then the settings of the right cells."""

from dataclasses import replace

from inferpace.cells import Cell, Setting
from inferpace.commands.devices import find_devices
from inferpace.commands.run import Run
from inferpace.errors import InputError
from inferpace.metrics import LATENCY, LATENCY_LOADED, METRICS, PER_TOKEN, THROUGHPUT_ASYNC, Metric
from inferpace.plan.batching import in_batches
from inferpace.plan.cells import plan_cell
from inferpace.plan.grid import Grid
from inferpace.plan.options import Options
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.inconclusive import unrecommended
from inferpace.results.run import RunResult
from inferpace.runner.compile_cache import CompileCaches
from inferpace.runner.plans import CellPlan, PlannedCell
from inferpace.runner.ranking import ranked
from inferpace.runner.summarising import Measurement
from inferpace.worker.workloads import measurable

_AIMS = {LATENCY: LATENCY, PER_TOKEN: PER_TOKEN, THROUGHPUT_ASYNC: LATENCY_LOADED}
"""Each metric to make least, with the latency that `--max-latency` bounds meanwhile."""
_FINALISTS = 3
_GLANCE_ERROR = 1.3
"""How far off one process's figure may well be."""


def sweep(options: Options, grid: Grid, progress: Progress) -> RunResult:
    """Find the best device and settings for each model."""
    aims = aims_of(options)
    result = _Sweep(options, grid, aims, progress).carry_out()
    lacking = unrecommended(result.cells + result.settings, aims, grid.max_latency)
    return replace(result, unanswered=result.unanswered + lacking)


def aims_of(options: Options) -> list[Metric]:
    """The metrics that a sweep makes least."""
    aims = [aim for aim in _AIMS if aim in options.wanted]
    if not (aims and options.is_judged):
        raise InputError(
            "A sweep recommends what is fast and right. Add drift, and latency or "
            "throughput, to --only."
        )
    return aims


class _Sweep(Run):
    command = "sweep"

    def __init__(
        self, options: Options, grid: Grid, aims: list[Metric], progress: Progress
    ) -> None:
        super().__init__(options, progress)
        self._grid, self._aims = grid, aims

    def plans(self, side: Side) -> list[list[PlannedCell]]:
        if self.options.devices:
            return super().plans(side)
        resolved, places = side.resolved, []
        for backend in resolved.backends:
            found = find_devices(side.runtimes, backend, side.suite.timeout)
            real = [device for device in found.devices if device not in found.software]
            places += [(backend, device) for device in dict.fromkeys([*resolved.devices, *real])]
        return [
            [
                plan_cell(side, Cell(m, *place))
                for place in places
                if place[0] in resolved.backends_of(m)
            ]
            for m in resolved.models
        ]

    def at_other_settings(
        self, side: Side, measured: list[Measurement], caches: CompileCaches
    ) -> list[Measurement]:
        right = [one for one in measured if one.result.is_right]
        aims = measurable(self._aims, [right[0].result.workload]) if right else []
        return [tried for aim in aims for tried in self._search(side, right, aim, caches)]

    def asks_for_load(self) -> bool:
        return bool(self._grid.requests or self._grid.batches)

    def _search(
        self, side: Side, right: list[Measurement], aim: Metric, caches: CompileCaches
    ) -> list[Measurement]:
        """Glance at each setting, then measure the best few anew: a glance's winner was lucky."""
        plans, notes = self._plans_to_try(side, right, aim)
        wanted = self._wanted_for(aim)
        glances = self.measure(plans, wanted, caches, quick=True)
        finals = self._finalists(glances, aim)
        others = [one for one in glances if one not in finals]
        if not self.options.quick:
            again = [one.run.plan for one in finals if one.run.plan]
            finals = self.measure(again, wanted, caches, quick=False)
        qualified = [one for one in finals if self._qualifies(one, aim, slack=1)]
        best = [
            one.changed(recommended=(aim.group,), notes=(*one.result.notes, *notes))
            if one.result.fastest
            else one
            for one in ranked(qualified, aim)
        ]
        return [*best, *(one for one in finals if one not in qualified), *others]

    def _finalists(self, glances: list[Measurement], aim: Metric) -> list[Measurement]:
        """The best few that may keep the latency bound, and the best that surely does."""
        eligible = [one for one in glances if self._qualifies(one, aim, _GLANCE_ERROR)]
        eligible.sort(key=lambda one: one.result.per_item(aim))
        sure = [one for one in eligible if self._qualifies(one, aim, 1 / _GLANCE_ERROR)]
        return list(dict.fromkeys([*eligible[:_FINALISTS], *sure[:1]]))

    def _wanted_for(self, aim: Metric) -> list[Metric]:
        in_group = [metric for metric in METRICS.values() if metric.group is aim.group]
        timed = [aim] if aim is THROUGHPUT_ASYNC else in_group
        return [*timed, _AIMS[aim], *self.options.wanted_drift]

    def _qualifies(self, measured: Measurement, aim: Metric, slack: float) -> bool:
        result, bound = measured.result, self._grid.max_latency
        if not result.is_right:
            return False
        return not bound or result.metrics[_AIMS[aim].name].value <= bound * slack

    def _plans_to_try(
        self, side: Side, right: list[Measurement], aim: Metric
    ) -> tuple[list[CellPlan], list[str]]:
        """The plans, and a note if some batches cannot be tried."""
        wanted = [(one.run.cell, setting) for one in right for setting in self._settings(one, aim)]
        by_batch, notes = {1: side.models.get(right[0].result.model)}, []
        for size in sorted({setting.batch for _, setting in wanted} - {1}):
            try:
                by_batch[size] = in_batches(by_batch[1], size, side.models.new_folder())
            except InputError as error:
                notes.append(f"no batch of {size} or more was tried: {error}")
                break
        # Without its batches, a setting falls back to single items.
        possible = [(cell, s if s.batch in by_batch else replace(s, batch=1)) for cell, s in wanted]
        plans = []
        for cell, setting in dict.fromkeys(possible):
            plan = plan_cell(side, cell, by_batch[setting.batch])
            assert isinstance(plan, CellPlan), "the cell has just run"
            plans.append(plan.at(setting))
        return plans, notes

    def _settings(self, measured: Measurement, aim: Metric) -> list[Setting]:
        assert measured.run.plan
        if aim is not THROUGHPUT_ASYNC:
            return self._grid.for_latency(measured.run.plan)
        return self._grid.for_throughput(measured.run.plan, measured.result.value(LATENCY) or 0)
