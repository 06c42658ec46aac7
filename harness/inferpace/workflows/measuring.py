"""Measuring the cells of one model side by side, for their absolute figures."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from inferpace.errors import about
from inferpace.metrics import Metric, Part
from inferpace.results.outcome import Outcome
from inferpace.results.ranking import ranked
from inferpace.workers.rounds import Pace, play_round
from inferpace.workers.trial import Trial
from inferpace.workflows.progress import Progress

_ROUNDS, _PACE = 5, Pace(warm_up=0.05, window=0.12, bursts=0.08)
_QUICK_PACE = Pace(warm_up=0.05, window=0.08, bursts=0.08)


def measure(
    trials: list[Trial],
    wanted: Collection[Metric],
    progress: Progress,
    *,
    quick: bool = False,
    steps: int = 1,
) -> list[Outcome]:
    """Advances `progress` by `steps` in all."""
    model = trials[0].cell.model
    rounds = 1 if quick or all(metric.part is Part.DRIFT for metric in wanted) else _ROUNDS
    progress.announce(
        f"Measuring {model}" + f" at {len(trials)} settings" * bool(trials[0].setting)
    )
    with about(model), tempfile.TemporaryDirectory() as cache:
        for _ in range(rounds):
            play_round(trials, wanted, _QUICK_PACE if quick else _PACE, Path(cache))
            progress.advance(steps / rounds)
    return ranked([Outcome.of(trial) for trial in trials])
