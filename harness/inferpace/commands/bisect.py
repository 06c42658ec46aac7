"""`inferpace bisect`: the first commit or release with a slowdown, drift or crash."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from inferpace.commands.recording import compare_sides, comparison_record
from inferpace.errors import InputError, Status
from inferpace.metrics import METRICS, Metric
from inferpace.plan.candidates import Candidates, candidates
from inferpace.plan.comparisons import plan_sides
from inferpace.plan.options import Options
from inferpace.plan.renames import renames
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.cell import Finding
from inferpace.results.comparison import (
    BisectMark,
    BisectResult,
    BisectStep,
    CellComparison,
    ComparisonResult,
)
from inferpace.system import machine
from inferpace.verdicts import Verdict


def bisect(options: Options, good: str, bad: str, progress: Progress) -> BisectResult:
    """Search the commits or releases between two ends for the first bad one."""
    with (
        candidates(options, good, bad, progress) as among,
        among.side(among.names[0]) as start,
    ):
        search = _Search(options, among, start, progress)
        with machine.exclusively(progress.announce):
            return search.run()


def narrow(count: int, test: Callable[[int], BisectMark]) -> tuple[int, int]:
    """The last good and first bad of `count` candidates, whose first is good and last bad.

    Any that lie between the two were skipped.
    """
    good, bad, skipped = 0, count - 1, set()
    while untried := [index for index in range(good + 1, bad) if index not in skipped]:
        index = untried[len(untried) // 2]
        mark = test(index)
        if mark is BisectMark.GOOD:
            good = index
        elif mark is BisectMark.BAD:
            bad = index
        else:
            skipped.add(index)
    return good, bad


@dataclass(frozen=True)
class _Symptom:
    """The one failure that the search follows."""

    seen: CellComparison
    metric: Metric | None
    """None: the cell drifts or does not run."""

    def mark(self, cell: CellComparison | None) -> BisectMark:
        if not cell or cell.finding in (Finding.REMOVED, Finding.NOT_COMPARED):
            return BisectMark.SKIPPED
        if self.metric:
            if not (change := cell.changes.get(self.metric.name)):
                return BisectMark.SKIPPED
            # An unsure step may be guessed, since the answer is confirmed in the end.
            guess = change.verdict is Verdict.UNSURE and change.looks_worse
            return BisectMark.BAD if guess or change.verdict is Verdict.WORSE else BisectMark.GOOD
        if not cell.is_broken:
            return BisectMark.GOOD
        if cell.status is self.seen.status:
            return BisectMark.BAD
        # A cell that stops running says nothing of a drift, but one that drifts does run.
        follows_drift = self.seen.status is Status.DRIFTED
        return BisectMark.GOOD if cell.ran and not follows_drift else BisectMark.SKIPPED


class _Search:
    """One bisection. Every candidate is held to the good end's pins, and measured against it."""

    def __init__(
        self, options: Options, among: Candidates, start: Side, progress: Progress
    ) -> None:
        self._options, self._among, self._start, self._progress = options, among, start, progress
        self._record = comparison_record(among.project, options, "bisect")
        self._steps: list[BisectStep] = []

    def run(self) -> BisectResult:
        among, ends = self._among, self._compare_ends()
        if not (failed := _failed(ends)):
            found = "No step could be shown" if ends.unanswered else "There is no step"
            words = f"{found} between {ends.base} and {ends.head}, so there is nothing to bisect."
            return BisectResult(ends, words, is_conclusive=not ends.unanswered)
        symptom = _symptom(failed)
        good, bad = narrow(len(among.names), lambda index: self._test(index, symptom))
        before, suspects = among.names[good], among.names[good + 1 : bad + 1]
        self._progress.announce(f"Confirming {among.describe(suspects[-1])}")
        with among.side(before) as base, among.side(suspects[-1]) as head:
            cell = self._follow(base, head, symptom)
        is_confirmed = bool(cell and cell.failed and symptom.mark(cell) is BisectMark.BAD)
        return BisectResult(
            ends,
            self._conclusion(before, suspects, is_confirmed),
            is_confirmed,
            self._steps,
            first_bad=suspects[0] if is_confirmed and len(suspects) == 1 else None,
            last_good=before,
            suspects=suspects,
            confirmation=cell,
        )

    def _conclusion(self, before: str, suspects: list[str], is_confirmed: bool) -> str:
        kind, good = self._among.kind, self._among.describe(before)
        named = ", ".join(map(self._among.describe, suspects))
        if not is_confirmed:
            return (
                f"There is no single step: the search ended at {named}, which is not shown to be "
                f"worse than {good}. The change came gradually, or is noisy."
            )
        if len(suspects) > 1:
            return f"The first bad {kind} is one of {named}; only the last could be measured."
        return f"The first bad {kind} is {named}, confirmed against {good}."

    def _compare_ends(self) -> ComparisonResult:
        """Look for faults first, since they show at once and timing takes long."""
        wanted, drift = self._options.wanted, self._options.wanted_drift
        with self._among.side(self._among.names[-1]) as end:
            if drift and drift != wanted:
                ends = self._compare(self._start, end, drift)
                if _failed(ends):
                    return ends
            return self._compare(self._start, end, wanted)

    def _test(self, index: int, symptom: _Symptom) -> BisectMark:
        name = self._among.names[index]
        self._progress.announce(f"Trying {self._among.describe(name)}")
        try:
            with self._among.side(name) as side:
                cell = self._follow(self._start, side, symptom)
        except InputError as error:
            step = BisectStep(name, BisectMark.SKIPPED, str(error).partition("\n")[0])
        else:
            step = BisectStep(name, symptom.mark(cell), cell.gist if cell else "no such cell")
        self._steps.append(step)
        return step.mark

    def _follow(self, base: Side, head: Side, symptom: _Symptom) -> CellComparison | None:
        """Compare the symptom's cell alone."""
        assert symptom.seen.base
        cell = symptom.seen.base.cell

        def alone(side: Side) -> Side:
            name = renames(self._start, side).get(cell.model, cell.model)
            return side.only(replace(cell, model=name))

        sides = alone(base), alone(head)
        if symptom.metric and symptom.metric.gate:
            result = self._compare(*sides, [symptom.metric])
        elif symptom.metric or symptom.seen.status is Status.DRIFTED:
            result = self._compare(*sides, self._options.wanted_drift)
        else:
            # A crash may lie in any part of the measuring, and one pair goes through them all.
            result = self._compare(*sides, self._options.wanted, one_pair=True)
        return next(iter(result.cells), None)

    def _compare(
        self, base: Side, head: Side, wanted: Collection[Metric], *, one_pair: bool = False
    ) -> ComparisonResult:
        plans = plan_sides(base, head, judge=self._start)
        if one_pair:
            plans = [replace(plan, budget=0) for plan in plans]
        return compare_sides(base, head, plans, self._record, self._progress, wanted=wanted)


def _failed(result: ComparisonResult) -> list[CellComparison]:
    return [cell for cell in result.cells if cell.failed and cell.base]


def _symptom(failed: list[CellComparison]) -> _Symptom:
    """A broken cell if there is one, else the largest change, speed before compile and memory."""
    if broken := next((cell for cell in failed if cell.is_broken), None):
        return _Symptom(broken, None)

    def weight(worse: tuple[CellComparison, Metric]) -> tuple[bool, float]:
        cell, metric = worse
        return metric.is_decisive, cell.changes[metric.name].ratio

    worse = [(c, METRICS[name]) for c in failed for name in c.metrics_that_are(Verdict.WORSE)]
    return _Symptom(*max(worse, key=weight))
