"""`inferpace sweep` on this machine: every device, then the settings of the right cells."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

from inferpace.cells import Cell, Device, Setting
from inferpace.commands.devices import offers
from inferpace.commands.run import RunResult, run_models
from inferpace.errors import InputError
from inferpace.metrics import (
    LATENCY,
    LATENCY_LOADED,
    METRICS,
    THROUGHPUT_ASYNC,
    Metric,
    MetricGroup,
)
from inferpace.plan.batching import in_batches
from inferpace.plan.models import PreparedModel
from inferpace.plan.resolving import Options, counts
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.cell import Outcome
from inferpace.results.inconclusive import unrecommended
from inferpace.runner.cell_run import CellRun
from inferpace.runner.measuring import measure
from inferpace.runner.ranking import ranked

_AIMS = {LATENCY: LATENCY, THROUGHPUT_ASYNC: LATENCY_LOADED}
"""What to make least, and the latency that `--max-latency` bounds meanwhile."""
_BATCHES = (1, 4, 16)
_LONGEST_DEFAULT_CALL = 1.0
_FINALISTS = 3
_GLANCE_ERROR = 1.3
"""How far off one process's figure may well be."""
_DURATION = re.compile(r"\s*(\d*\.?\d+)\s*(s|ms|us|µs)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """The settings to try. What is left empty is chosen to suit the device."""

    threads: Sequence[int] = ()
    batches: Sequence[int] = ()
    requests: Sequence[int] = ()
    max_latency: float | None = None

    @classmethod
    def parse(
        cls, threads: str | None, batches: str | None, requests: str | None, latency: str | None
    ) -> Self:
        lists = (
            counts(threads, "--threads"),
            counts(batches, "--batch"),
            counts(requests, "--requests"),
        )
        if latency is None:
            return cls(*lists)
        if not (match := _DURATION.fullmatch(latency)) or not float(match[1]):
            raise InputError(f"Write --max-latency with its unit, like 20ms, not '{latency}'.")
        return cls(*lists, float(match[1]) * {"s": 1, "ms": 1e-3}.get(match[2].lower(), 1e-6))

    def arguments(self) -> list[str]:
        lists = {"threads": self.threads, "batch": self.batches, "requests": self.requests}
        typed = [f"--{name}={','.join(map(str, sizes))}" for name, sizes in lists.items() if sizes]
        return typed + ([f"--max-latency={1e6 * self.max_latency:f}us"] if self.max_latency else [])

    def settings(self, aim: Metric, outcome: Outcome) -> list[Setting]:
        assert outcome.trial.entry
        most = max(self.threads, default=outcome.trial.entry.job.threads)
        on_cpu = Device.parse(outcome.cell.device).is_cpu
        if aim is LATENCY:
            threads = self.threads or sorted({max(1, most // part) for part in (1, 2, 4, most)})
            return [Setting(count) for count in (threads if on_cpu else [most])]
        usual = {1, max(1, most // 4), max(1, most // 2), most} if on_cpu else {1, 2, 4}
        call = outcome.figures[LATENCY.name].value if LATENCY.name in outcome.figures else 0
        bearable = [size for size in _BATCHES if size == 1 or size * call < _LONGEST_DEFAULT_CALL]
        pairs = product(self.requests or sorted(usual), self.batches or bearable)
        return [Setting(most, requests, batch) for requests, batch in pairs]


def aims_of(request: Options) -> list[Metric]:
    aims = [aim for aim in _AIMS if aim in request.wanted()]
    if not (aims and request.judged):
        raise InputError(
            "A sweep recommends what is fast and right. Add drift, and latency or "
            "throughput, to --only."
        )
    return aims


def sweep_here(request: Options, grid: Grid, progress: Progress) -> RunResult:
    tuner = _Tuner(request, grid, aims_of(request), progress)
    run = run_models(request, progress, "sweep", tuner.on_every_device, tuner.tune)
    cells = [outcome.stored() for outcome in run.outcomes + run.settings]
    gaps = unrecommended(cells, [aim.group for aim in tuner.aims], grid.max_latency)
    return replace(run, unanswered=run.unanswered + gaps)


@dataclass
class _Tuner:
    request: Options
    grid: Grid
    aims: list[Metric]
    progress: Progress
    _notes: list[str] = field(default_factory=list)

    def on_every_device(self, side: Side) -> Callable[[str], list[CellRun]]:
        if self.request.devices:
            return side.trials
        selection = side.selection
        timeout = selection.project.suite.timeout
        places = []
        for offer in offers(side.runtimes, selection.backends, timeout, self.progress.announce):
            real = [device for device in offer.devices if device not in offer.software]
            places += [(offer.backend, d) for d in dict.fromkeys([*selection.devices, *real])]
        return lambda model: [side.trial(Cell(model, *place)) for place in places]

    def tune(self, side: Side, outcomes: list[Outcome]) -> list[Outcome]:
        right = [outcome for outcome in outcomes if outcome.is_right]
        return [tried for aim in self.aims if right for tried in self._contest(side, right, aim)]

    def _contest(self, side: Side, right: list[Outcome], aim: Metric) -> list[Outcome]:
        """A glance at each setting, then the best few anew: a glance's winner was partly lucky."""
        self._notes.clear()
        tried = self._measure(list(self._trials(side, right, aim)), aim, quick=True)
        eligible = [one for one in tried if self._qualifies(one, aim, _GLANCE_ERROR)]
        eligible.sort(key=lambda one: one.an_item(aim))
        surely = [one for one in eligible if self._qualifies(one, aim, 1 / _GLANCE_ERROR)]
        best = [
            *eligible[:_FINALISTS],
            *(one for one in surely[:1] if one not in eligible[:_FINALISTS]),
        ]
        tried, finals = [one for one in tried if one not in best], best
        if not self.request.quick:
            again = [one.trial.at(one.trial.setting) for one in best if one.trial.setting]
            finals = self._measure(again, aim, quick=False)
        qualified = [one for one in finals if self._qualifies(one, aim, 1)]
        podium = [
            replace(one, recommended=(aim.group,), notes=(*one.notes, *self._notes))
            if one.fastest
            else one
            for one in ranked(qualified, aim)
        ]
        return [*podium, *(one for one in finals if one not in qualified), *tried]

    def _measure(self, trials: list[CellRun], aim: Metric, *, quick: bool) -> list[Outcome]:
        timed = (
            [m for m in METRICS.values() if m.group is MetricGroup.LATENCY]
            if aim is LATENCY
            else [aim]
        )
        wanted = [*timed, _AIMS[aim], *self.request.drift()]
        outcomes = measure(trials, wanted, self.progress, quick=quick, steps=0) if trials else []
        return [replace(outcome, fastest=False, tied=False) for outcome in outcomes]

    def _qualifies(self, outcome: Outcome, aim: Metric, slack: float) -> bool:
        bound = self.grid.max_latency
        return outcome.is_right and (
            not bound or outcome.figures[_AIMS[aim].name].value <= bound * slack
        )

    def _trials(self, side: Side, right: list[Outcome], aim: Metric) -> Iterator[CellRun]:
        single = side.subjects.get(right[0].cell.model)
        wanted = [(one.cell, setting) for one in right for setting in self.grid.settings(aim, one)]
        subjects: dict[int, PreparedModel] = {1: single}
        for size in sorted({setting.batch for _, setting in wanted} - {1}):
            try:
                subjects[size] = in_batches(single, size, side.subjects.new_folder())
            except InputError as error:
                self._notes.append(f"no batch of {size} or more was tried: {error}")
                break
        # Without its batches, a setting falls back to single items.
        for cell, setting in dict.fromkeys(
            (cell, s if s.batch in subjects else replace(s, batch=1)) for cell, s in wanted
        ):
            yield side.trial(cell, subjects[setting.batch]).at(setting)
