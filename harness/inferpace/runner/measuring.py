"""Measuring the cells of one model side by side, for their absolute figures."""

from collections.abc import Collection, Sequence

from inferpace.errors import about
from inferpace.metrics import Metric
from inferpace.progress import Progress
from inferpace.runner.cell_run import CellRun
from inferpace.runner.compile_cache import CompileCaches
from inferpace.runner.plans import PlannedCell
from inferpace.runner.rounds import Pace, play_round
from inferpace.runner.sharing import begin_apart
from inferpace.runner.summarising import Measurement, summarise
from inferpace.system.load import LoadGauge
from inferpace.system.scratch import temporary_folder

_ROUNDS = 5
_PACE = Pace(warm_up=0.05, window=0.12, turns=0.08, calls=4)
_QUICK_PACE = Pace(warm_up=0.05, window=0.08, turns=0.08)


def measure(
    plans: Sequence[PlannedCell],
    wanted: Collection[Metric],
    progress: Progress,
    machine: str = "",
    *,
    quick: bool = False,
    steps: int = 0,
    caches: CompileCaches | None = None,
) -> list[Measurement]:
    """Measure these cells in turns, and advance the progress by so many steps meanwhile.

    With `caches`, what is slow to compile is shared with the other measurements that get them.
    """
    runs = [CellRun.of(plan) for plan in plans]
    if not runs:
        return []
    model, has_settings = runs[0].cell.model, bool(runs[0].plan and runs[0].plan.setting)
    is_timed = any(not metric.is_drift for metric in wanted)
    rounds = _ROUNDS + begin_apart(runs) if is_timed and not quick else 1
    for run in runs:
        run.compile_cache = caches.of(run.cell, run.batch) if caches else None
    progress.announce(f"Measuring {model}" + (f" at {len(runs)} settings" if has_settings else ""))
    gauge = LoadGauge()
    with about(model), temporary_folder() as cache:
        for _ in range(rounds):
            play_round(runs, wanted, _QUICK_PACE if quick else _PACE, cache)
            progress.advance(steps / rounds)
    busy = gauge.busy() if is_timed else None
    return [summarise(run, machine).changed(busy=busy) for run in runs]
