"""`inferpace bisect`: the first commit or release with a slowdown, drift or crash."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace

from inferpace.commands.bisection import Mark, narrow
from inferpace.commands.recording import Referee
from inferpace.errors import ExitCode, InputError, Status
from inferpace.metrics import METRICS, Metric
from inferpace.plan.candidates import Candidates, candidates
from inferpace.plan.comparisons import match_sides
from inferpace.plan.renames import renames
from inferpace.plan.resolving import Options
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.comparison import ComparisonResult
from inferpace.results.pairing import CellComparison
from inferpace.runner.findings import Finding
from inferpace.system import machine
from inferpace.verdicts import Verdict


@dataclass(frozen=True)
class Step:
    name: str
    mark: Mark
    evidence: str


@dataclass(frozen=True)
class Bisection:
    ends: ComparisonResult
    conclusion: str
    exit_code: ExitCode
    steps: list[Step] = field(default_factory=list)
    first_bad: str | None = None
    """Set only if it is one candidate, and confirmed against its neighbour."""
    last_good: str | None = None
    suspects: list[str] = field(default_factory=list)
    confirmation: CellComparison | None = None

    def to_json(self) -> dict[str, object]:
        return self.ends.to_json() | {
            "conclusion": self.conclusion,
            "first_bad": self.first_bad,
            "last_good": self.last_good,
            "suspects": self.suspects,
            "steps": [asdict(step) for step in self.steps],
            "confirmation": self.confirmation and self.confirmation.to_json(self.ends.machine),
        }


@dataclass(frozen=True)
class _Symptom:
    """The one failure that the search follows."""

    seen: CellComparison
    metric: Metric | None
    """None: the cell drifts or does not run."""

    def mark(self, pair: CellComparison) -> Mark:
        head = pair.head
        if head is None or self.seen.head is None or pair.finding is Finding.NOT_COMPARED:
            return Mark.SKIPPED
        if self.metric:
            if not (change := pair.changes.get(self.metric.name)):
                return Mark.SKIPPED
            # An unsure step may be guessed, since the answer is confirmed in the end.
            guess = change.verdict is Verdict.UNSURE and change.looks_worse
            return Mark.BAD if guess or change.verdict is Verdict.WORSE else Mark.GOOD
        if pair.is_broken and head.status is self.seen.head.status:
            return Mark.BAD
        # A cell that stops running says nothing of a drift, but one that drifts does run.
        drifts = self.seen.head.status is Status.DRIFTED
        return Mark.GOOD if not pair.is_broken or (head.ran and not drifts) else Mark.SKIPPED

    def is_confirmed_by(self, pair: CellComparison) -> bool:
        return pair.failed and self.mark(pair) is Mark.BAD


def bisect(request: Options, good: str, bad: str, progress: Progress) -> Bisection:
    with (
        candidates(request, good, bad, progress.announce) as among,
        among.side(among.names[0]) as start,
    ):
        search = _Search(request, among, start, progress)
        with machine.exclusively(progress.announce):
            return search.run()


class _Search:
    """Every candidate is held to the pins of the good end, and measured against it."""

    def __init__(
        self, request: Options, among: Candidates, start: Side, progress: Progress
    ) -> None:
        self._wanted, self._among, self._start = request.wanted(), among, start
        self._drift, self._progress = request.drift(), progress
        self._referee = Referee(request, among.project, progress, "bisect")
        self._steps: list[Step] = []

    def run(self) -> Bisection:
        among = self._among
        ends = self._compare_ends()
        failed = [pair for pair in ends.pairs if pair.failed and pair.base]
        if not failed:
            sure = not ends.unanswered
            found = "There is no step" if sure else "No step could be shown"
            words = f"{found} between {ends.base} and {ends.head}, so there is nothing to bisect."
            return Bisection(ends, words, ExitCode.OK if sure else ExitCode.NO_ANSWER)
        symptom = _symptom(failed)
        good, bad = narrow(len(among.names), lambda index: self._test(index, symptom))
        before, suspects = among.names[good], among.names[good + 1 : bad + 1]
        self._progress.announce(f"Confirming {among.describe(suspects[-1])}")
        with among.side(before) as base, among.side(suspects[-1]) as head:
            pair = self._follow(base, head, symptom)
        result = Bisection(ends, "", ExitCode.FAULT, self._steps, None, before, suspects, pair)
        named = ", ".join(map(among.describe, suspects))
        if not (pair and symptom.is_confirmed_by(pair)):
            words = (
                f"There is no single step: the search ended at {named}, which is not shown to be "
                f"worse than {among.describe(before)}. The change came gradually, or is noisy."
            )
            return replace(result, conclusion=words, exit_code=ExitCode.NO_ANSWER)
        if len(suspects) > 1:
            words = (
                f"The first bad {among.kind} is one of {named}; only the last could be measured."
            )
            return replace(result, conclusion=words)
        words = (
            f"The first bad {among.kind} is {named}, confirmed against {among.describe(before)}."
        )
        return replace(result, conclusion=words, first_bad=suspects[0])

    def _compare_ends(self) -> ComparisonResult:
        """Faults first, since they show at once and timing takes long."""
        start, drift = self._start, self._drift
        with self._among.side(self._among.names[-1]) as end:
            if drift and len(drift) < len(self._wanted):
                ends = self._referee.compare(start, end, match_sides(start, end, start), drift)
                if any(pair.failed and pair.base for pair in ends.pairs):
                    return ends
            return self._referee.compare(start, end, match_sides(start, end, start))

    def _test(self, index: int, symptom: _Symptom) -> Mark:
        name = self._among.names[index]
        self._progress.announce(f"Trying {self._among.describe(name)}")
        try:
            with self._among.side(name) as side:
                pair = self._follow(self._start, side, symptom)
        except InputError as error:
            step = Step(name, Mark.SKIPPED, str(error).partition("\n")[0])
        else:
            mark = symptom.mark(pair) if pair else Mark.SKIPPED
            step = Step(name, mark, next(pair.remarks(), pair.summary) if pair else "no such cell")
        self._steps.append(step)
        return step.mark

    def _follow(self, base: Side, head: Side, symptom: _Symptom) -> CellComparison | None:
        """Compare the symptom's cell alone."""
        assert symptom.seen.base
        cell = symptom.seen.base.cell

        def alone(side: Side) -> Side:
            name = renames(self._start, side).get(cell.model, cell.model)
            return side.only(replace(cell, model=name))

        matches = match_sides(alone(base), alone(head), self._start)
        wanted: Collection[Metric]
        if symptom.metric:
            wanted = [symptom.metric]
        elif symptom.seen.head and symptom.seen.head.status is Status.DRIFTED:
            wanted = self._drift
        else:
            # A crash may lie in any part of the measuring, and one pair goes through them all.
            wanted, matches = self._wanted, [replace(match, budget=0) for match in matches]
        return next(iter(self._referee.compare(base, head, matches, wanted).pairs), None)


def _symptom(failed: list[CellComparison]) -> _Symptom:
    """A broken cell if there is one, else the largest change, speed before compile and memory."""
    if broken := next((pair for pair in failed if pair.is_broken), None):
        return _Symptom(broken, None)

    def weight(worse: tuple[CellComparison, Metric]) -> tuple[bool, float]:
        pair, metric = worse
        return bool(metric.gate and metric.gate.decisive), pair.changes[metric.name].ratio

    worse = [(p, METRICS[name]) for p in failed for name in p.metrics_that_are(Verdict.WORSE)]
    return _Symptom(*max(worse, key=weight))
