"""Measuring the cells of one model side by side, for their absolute figures."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from inferpace.errors import about
from inferpace.metrics import Metric, MetricGroup
from inferpace.progress import Progress
from inferpace.results.cell import Outcome
from inferpace.runner.cell_run import CellRun
from inferpace.runner.ranking import ranked
from inferpace.runner.rounds import Pace, play_round

_ROUNDS, _PACE = 5, Pace(warm_up=0.05, window=0.12, bursts=0.08)
_QUICK_PACE = Pace(warm_up=0.05, window=0.08, bursts=0.08)


def measure(
    trials: list[CellRun],
    wanted: Collection[Metric],
    progress: Progress,
    *,
    quick: bool = False,
    steps: int = 1,
) -> list[Outcome]:
    """Advances `progress` by `steps` in all."""
    model = trials[0].cell.model
    rounds = 1 if quick or all(metric.group is MetricGroup.DRIFT for metric in wanted) else _ROUNDS
    progress.announce(
        f"Measuring {model}" + f" at {len(trials)} settings" * bool(trials[0].setting)
    )
    with about(model), tempfile.TemporaryDirectory() as cache:
        for _ in range(rounds):
            play_round(trials, wanted, _QUICK_PACE if quick else _PACE, Path(cache))
            progress.advance(steps / rounds)
    return ranked([Outcome.of(trial) for trial in trials])
