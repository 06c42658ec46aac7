"""Measuring one cell on two sides, one pair of processes after another, until a verdict."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import median
from time import monotonic
from typing import NamedTuple

from inferpace import units
from inferpace.drift.shifts import is_shared
from inferpace.errors import Status
from inferpace.estimates import of_all_calls
from inferpace.metrics import ACCURACY, METRICS, THROUGHPUT_ASYNC, THROUGHPUT_SYNC, Metric
from inferpace.progress import Progress
from inferpace.quality.paired import PairedScores
from inferpace.results.cell import Finding
from inferpace.results.comparison import CellComparison
from inferpace.runner.cell_run import CellRun
from inferpace.runner.concluding import conclude
from inferpace.runner.findings import Found, find
from inferpace.runner.pacing import BRISK, default_budget, needs_cold_start, pace_for, still_wanted
from inferpace.runner.plans import CommonInputs, ComparisonPlan
from inferpace.runner.quality import compare_quality, settled_by_rounding
from inferpace.runner.rounds import Pace, play_round
from inferpace.runner.summarising import Measurement, summarise
from inferpace.suite.thresholds import threshold_for
from inferpace.system.load import LoadGauge
from inferpace.system.scratch import temporary_folder
from inferpace.verdicts import Change, Verdict, judge_change, judge_mean_change
from inferpace.worker.workloads import calls_in_a_sample

_CALLS_BEHIND_A_MEAN = 60
"""Among so many, a stall in one call of 20 shows 19 times in 20."""
_PAIRS_LOADED_FOR_FREE = 30
"""Then loading is charged to the budget too, or a slow one without a cache could take hours."""
_NOT_SCORED = (
    "neither side can be run on the other's labelled items, so their accuracy cannot be compared; "
    "change the model and its labels in separate commits, or leave drift out of --only"
)
_BASE_OVERLOADED = "the base's requests in flight do not fit, so lower `requests`"
_BUILT_ANEW = (
    "both sides drift, and `build` gives another model than was pinned, as it would if a file "
    "outside the repository had been replaced; restore that file, or pin the model anew"
)


class Compared(NamedTuple):
    """A cell's comparison, together with the measurements that it was made from."""

    result: CellComparison
    base: Measurement | None
    head: Measurement | None


def compare_cell(
    plan: ComparisonPlan, wanted: Collection[Metric], tests: int, progress: Progress, machine: str
) -> Compared:
    """Compare the two sides of a cell. `tests` is the number of tests in the whole report."""
    with temporary_folder() as cache:
        comparison = _Comparison(plan, cache)
        gauge = LoadGauge()
        changes = comparison.unless_disturbed(comparison.measure(wanted, tests, progress), gauge)
        if _about_drift(wanted) and not plan.is_unchanged:
            comparison.score()
        return comparison.conclusion(changes, machine)


class _Comparison:
    def __init__(self, plan: ComparisonPlan, cache: Path) -> None:
        self._plan, self._cache = plan, cache
        self._base = CellRun.of(plan.base) if plan.base else None
        self._head = CellRun.of(plan.head) if plan.head else None
        self._runs = [run for run in (self._base, self._head) if run]
        self._notes: list[str] = []
        self._no_common_inputs: str | None = None
        self._has_retried = False
        self._scores: PairedScores | None = None
        self._left_out: str | None = None
        """Why a part of what was wanted could not be compared."""

    def measure(
        self, wanted: Collection[Metric], tests: int, progress: Progress
    ) -> dict[str, Change]:
        started, gated = monotonic(), [metric for metric in wanted if metric.gate]
        if self._plan.is_unchanged:
            self._check_unchanged(_about_drift(wanted))
            return {}
        if gated and self._plan.common_inputs:
            wanted = self._judge_apart(self._plan.common_inputs, wanted)
        changes: dict[Metric, Change] = {}
        pairs, loading, left = 0, 0.0, math.inf
        while wanted and left > 0:
            self._round(wanted, pace_for(wanted, changes, pairs))
            pairs += 1
            if pairs <= _PAIRS_LOADED_FOR_FREE:
                loading = sum(run.seconds_loading for run in self._runs)
            left = started + self._budget + loading - monotonic()
            progress.detail(f"{units.count(pairs, 'pair')}, at most {max(left, 0):.0f} s left")
            changes = self._changes(gated, tests)
            is_gate = self._plan.is_gate
            wanted = still_wanted(changes, pairs, is_gate=is_gate) if self._both_run() else []
            if wanted and any(run.can_start_warm for run in self._runs):
                wanted = self._without_needless_cold_starts(wanted, changes)
        return {metric.name: change for metric, change in changes.items()}

    def unless_disturbed(self, changes: dict[str, Change], gauge: LoadGauge) -> dict[str, Change]:
        """The changes, or none if the turns could not cancel the machine's load.

        A busy core holds up a side with more threads far more, which can reverse the ratio.
        """
        threads = {
            run.effective.threads or run.plan.config.threads
            for run in self._runs
            if run.effective and run.plan
        }
        is_timed = any(METRICS[name].is_decisive for name in changes)
        if not (is_timed and len(threads) > 1 and (busy := gauge.busy())):
            return changes
        self._left_out = (
            f"the sides use different numbers of threads, and other processes took {busy:.0%} of "
            "the CPU meanwhile, which slows them unequally; measure on an idle machine"
        )
        return {}

    def score(self) -> None:
        """Set the sides against each other on the labelled items, if either has any."""
        plans, drifts = self._plan.runnable, [run.drift for run in self._runs]
        if not self._both_run() or any(drift and drift.is_malformed for drift in drifts):
            return
        self._scores, notes = compare_quality(*plans)
        self._notes += notes
        if plans[0].quality and not self._scores:
            self._left_out = _NOT_SCORED

    def conclusion(self, changes: dict[str, Change], machine: str) -> Compared:
        base = summarise(self._base, machine) if self._base else None
        if base and base.result.status is Status.OK and self._head and self._head.plan:
            # An issue that is listed for the base and does not show there is over, and no excuse.
            over = base.run.known_issues()
            known = tuple(issue for issue in self._head.plan.known if issue not in over)
            self._head.plan = replace(self._head.plan, known=known)
        head = summarise(self._head, machine) if self._head else None
        scores = self._scores
        if scores and base and head:
            scores = settled_by_rounding(scores, base.result, head.result)
            changes = changes | {ACCURACY.name: scores.change}
        drifted = [run.drifted_outputs for run in self._runs if run.drifted_outputs]
        shares_drift = len(drifted) == 2 and is_shared(*drifted)
        obstacle = self._obstacle(changes) if self._both_run() else None
        if shares_drift and self._plan.is_built_anew and head and head.result.status.is_fault:
            obstacle = obstacle or _BUILT_ANEW
        found = find(
            base,
            head,
            shares_drift=shares_drift,
            obstacle=obstacle,
            may_be_rejected=self._plan.may_be_rejected,
        )
        if self._plan.is_unchanged and not found:
            found = Found(Finding.UNCHANGED, "")
        result = conclude(self._plan, base, head, changes, found, self._notes, scores)
        return Compared(result, base, head)

    @cached_property
    def _budget(self) -> float:
        """It is set by the first round, so that the time left never grows."""
        if self._plan.budget is not None:
            return self._plan.budget
        calls = max((calls_in_a_sample(plan.config) for plan in self._plan.runnable), default=1)
        return default_budget(calls * max(run.call_seconds or 0 for run in self._runs))

    def _without_needless_cold_starts(
        self, wanted: Collection[Metric], changes: Mapping[Metric, Change]
    ) -> list[Metric]:
        base, head = self._runs
        pair = base.cold_seconds + head.cold_seconds

        def is_needed(metric: Metric) -> bool:
            ratios = head.log_ratios(base, metric.name)
            return needs_cold_start(changes[metric], ratios, pair, self._plan.budget)

        return [metric for metric in wanted if not metric.is_cold or is_needed(metric)]

    def _check_unchanged(self, wanted: Collection[Metric]) -> None:
        """Check the head in one process, which speaks for both sides unless it finds a fault."""
        base, head = self._runs
        alone = replace(head, rounds=[], notes=[])
        play_round([alone], wanted, BRISK, self._cache / "alone")
        if alone.failure or (alone.drift and alone.drift.fault):
            self._round(wanted, BRISK)
        else:
            self._base, self._head = replace(alone, cell=base.cell, plan=base.plan), alone
            self._runs = [self._base, self._head]

    def _obstacle(self, changes: dict[str, Change]) -> str | None:
        has_answer = changes or self._runs[-1].drift or self._plan.is_unchanged
        if not (self._no_common_inputs or self._left_out or has_answer):
            return "it gave no figure to compare"
        return self._no_common_inputs or self._left_out

    def _judge_apart(self, common: CommonInputs, wanted: Collection[Metric]) -> list[Metric]:
        """Run each side on its own inputs, then give both the same. Returns what is left to do."""
        self._round(_about_drift(wanted), BRISK)
        if not common.plans:
            self._no_common_inputs = common.explanation
        if not (common.plans and self._both_run()):
            return []
        self._notes.append(common.explanation)
        for run, plan in zip(self._runs, common.plans, strict=True):
            run.plan, run.rounds = plan, []
        return [metric for metric in wanted if not metric.is_drift]

    def _round(self, wanted: Collection[Metric], pace: Pace) -> None:
        """Play a round, and the first time that the base dies or runs out of memory, play it again.

        The base may have been killed, and a base that is taken for broken lets any head pass.
        """
        base, head, cold = self._base, self._head, any(metric.is_cold for metric in wanted)
        play_round(self._runs, wanted, pace, self._cache, cold=cold)
        if not (base and head):
            return
        mishap = base.failure or (None if head.overload else base.overload)
        if mishap and mishap.status.is_fault and not self._has_retried:
            base.notes.append(f"the base failed once, and was started again: {mishap.reason}")
            self._has_retried, base.failure, base.overload = True, None, None
            del head.rounds[len(base.rounds) :]
            play_round(self._runs, wanted, pace, self._cache, cold=cold)
        if head.overload and not (base.overload or base.failure):
            head.failure = head.overload
        elif base.overload and not head.overload and THROUGHPUT_ASYNC in wanted:
            self._left_out = f"{_BASE_OVERLOADED}: {base.overload.reason}"

    def _both_run(self) -> bool:
        return sum(not run.failure for run in self._runs) == 2

    def _changes(self, gated: list[Metric], tests: int) -> dict[Metric, Change]:
        base, head, changes = self._base, self._head, {}
        for metric in gated:
            if base and head and head.log_ratios(base, metric.name):
                typical = median(base.samples(metric.name))
                threshold = threshold_for(metric, typical, self._plan.thresholds)
                changes[metric] = _change(base, head, metric, threshold, tests)
        return changes


def _about_drift(wanted: Collection[Metric]) -> list[Metric]:
    return [metric for metric in wanted if metric.is_drift]


def _change(base: CellRun, head: CellRun, metric: Metric, threshold: float, tests: int) -> Change:
    ratios = head.log_ratios(base, metric.name)
    if not metric.is_mean:
        return judge_change(ratios, threshold, tests)
    whole = head.log_ratios(base, metric.name, of_all_calls)
    change = judge_mean_change(ratios, whole, threshold, tests)
    are_few = metric is THROUGHPUT_SYNC and head.calls_timed(metric.name) < _CALLS_BEHIND_A_MEAN
    is_unearned = are_few and change.verdict is Verdict.SAME
    return replace(change, verdict=Verdict.UNSURE) if is_unearned else change
