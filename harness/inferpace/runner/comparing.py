"""Measuring one cell on two sides, pair of processes after pair, until the answer is known."""

import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import monotonic

from inferpace.drift.shifts import is_shared
from inferpace.errors import Status
from inferpace.metrics import LATENCY, THROUGHPUT_ASYNC, Metric, MetricGroup
from inferpace.plan.common_inputs import CommonInputs
from inferpace.plan.comparisons import ComparisonPlan
from inferpace.results.cell import Outcome
from inferpace.results.pairing import CellComparison, is_open
from inferpace.runner.rounds import Pace, play_round
from inferpace.suite.thresholds import threshold_for
from inferpace.verdicts import FEWEST_PAIRS, Change, Verdict, judge_change

_CAREFUL = Pace(warm_up=0.04, window=0.04, bursts=0.5, loaded_bursts=0.5)
_BRISK = Pace(warm_up=0.04, window=0.04, bursts=0.1, loaded_bursts=0.1)
_PLAIN_CHANGE = 1.3
_BUILT_ANEW = (
    "both sides drift, and `build` gives another model than was pinned, as it would if a file "
    "outside the repository had been replaced; restore that file, or pin the model anew"
)


def duel(
    match: ComparisonPlan, wanted: Collection[Metric], tests: int, on_round: Callable[[int], object]
) -> CellComparison:
    """`tests` is the number of verdicts in the whole report."""
    with tempfile.TemporaryDirectory() as cache:
        return _Duel(match, Path(cache)).play(wanted, tests, on_round)


class _Duel:
    def __init__(self, match: ComparisonPlan, cache: Path) -> None:
        self._match, self._cache = match, cache
        self._notes = list(match.notes)
        self._has_retried = False

    def play(
        self, wanted: Collection[Metric], tests: int, on_round: Callable[[int], object]
    ) -> CellComparison:
        match, gated = self._match, [metric for metric in wanted if metric.gate]
        deadline = monotonic() + match.budget
        common = match.common if gated else None
        if common:
            wanted = self._judge_apart(common, wanted)
        changes: dict[str, Change] = {}
        pairs = 0
        while wanted and (not pairs or monotonic() < deadline):
            self._round(wanted, _pace(wanted, changes))
            on_round(pairs := pairs + 1)
            changes = _changes(match, gated, tests)
            wanted = _still_wanted(gated, changes, pairs) if self._both_run() else []
        base, head = _outcomes(match)
        shares_drift, obstacle = _shares_drift(match), None
        if self._both_run() and common and not common.feeds:
            obstacle = common.words
        elif self._both_run() and not (changes or match.trials[-1].drift):
            obstacle = "it gave no figure to compare"
        elif shares_drift and match.is_built_anew and head and head.status is Status.DRIFTED:
            obstacle = _BUILT_ANEW
        notes = tuple(self._notes)
        return CellComparison(
            match.cell, base, head, changes, notes, match.narrowings, shares_drift, obstacle
        )

    def _judge_apart(self, common: CommonInputs, wanted: Collection[Metric]) -> list[Metric]:
        """Run each side on its own inputs, then give both the same. Returns what is left to do."""
        self._round([metric for metric in wanted if metric.group is MetricGroup.DRIFT], _CAREFUL)
        if not (self._both_run() and common.feeds):
            return []
        self._notes.append(common.words)
        for trial, feed in zip(self._match.trials, common.feeds, strict=True):
            assert trial.entry
            trial.entry, trial.rounds = feed.given_to(trial.entry), []
        return [metric for metric in wanted if metric.group is not MetricGroup.DRIFT]

    def _round(self, wanted: Collection[Metric], pace: Pace) -> None:
        """The first time that the base dies, the round is played again: it may have been killed,
        and a base that is taken for broken lets any head pass."""
        base, head = self._match.base, self._match.head
        play_round(self._match.trials, wanted, pace, self._cache)
        if self._has_retried or not (base and head):
            return
        if base.failure and base.failure.status.is_fault:
            base.notes.append(f"the base failed once, and was started again: {base.failure.reason}")
            self._has_retried, base.failure = True, None
            del head.rounds[len(base.rounds) :]
            play_round(self._match.trials, wanted, pace, self._cache)

    def _both_run(self) -> bool:
        return sum(not trial.failure for trial in self._match.trials) == 2


def _outcomes(match: ComparisonPlan) -> tuple[Outcome | None, Outcome | None]:
    base, head = Outcome.of(match.base) if match.base else None, match.head
    if base and base.status is Status.OK and head and head.entry:
        # An issue that is listed for the base and does not show there is over, and no excuse.
        over = base.trial.known_issues()
        head.entry = replace(head.entry, known=tuple(i for i in head.entry.known if i not in over))
    return base, Outcome.of(head) if head else None


def _shares_drift(match: ComparisonPlan) -> bool:
    base, head = (trial.drifted_outputs if trial else None for trial in (match.base, match.head))
    return bool(base and head and is_shared(base, head))


def _pace(wanted: Collection[Metric], changes: dict[str, Change]) -> Pace:
    """A plain change needs as many pairs as a slight one, but far fewer turns in each."""
    ratios = [
        changes[m.name].ratio for m in wanted if m.name in changes and m.gate and m.gate.decisive
    ]
    plain = ratios and all(max(ratio, 1 / ratio) > _PLAIN_CHANGE for ratio in ratios)
    return _BRISK if plain else _CAREFUL


def _changes(match: ComparisonPlan, gated: list[Metric], tests: int) -> dict[str, Change]:
    base, head = match.base, match.head
    if not (base and head):
        return {}
    return {
        metric.name: judge_change(
            ratios,
            threshold_for(metric, median(base.samples(metric.name)), match.thresholds),
            tests,
        )
        for metric in gated
        if (ratios := head.log_ratios(base, metric.name))
    }


def _still_wanted(gated: list[Metric], changes: dict[str, Change], pairs: int) -> list[Metric]:
    """What the next round must measure. A verdict, once reached, gets no more samples."""
    unsure = {m: c for m in gated if (c := changes.get(m.name)) and c.verdict is Verdict.UNSURE}
    if any(change.verdict is Verdict.WORSE for change in changes.values()):
        return []
    if (latency := unsure.get(LATENCY)) and latency.ratio > _PLAIN_CHANGE:
        # This will fail the cell, and a slow model needs the whole budget to show it.
        return [metric for metric in unsure if metric is not THROUGHPUT_ASYNC]
    worth_it = any(is_open(m.name, change) or change.looks_better for m, change in unsure.items())
    return list(unsure) if pairs < FEWEST_PAIRS or worth_it else []
