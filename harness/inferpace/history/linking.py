"""Measuring a commit's cells for the history: in turns with their other versions, or not at all."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from inferpace.cells import Cell
from inferpace.errors import InputError, about
from inferpace.history.chain import Chain, Pairing, start_chain
from inferpace.history.points import PointIndex
from inferpace.metrics import ACCURACY, BROKEN, METRICS, Metric
from inferpace.plan.commits import KeptSides
from inferpace.plan.comparisons import plan_versions
from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.results.cell import Finding
from inferpace.results.comparison import CellComparison
from inferpace.runner.comparing import compare_cell
from inferpace.runner.measuring import measure
from inferpace.runner.plans import CellPlan, PlannedCell
from inferpace.runner.ranking import ranked
from inferpace.runner.summarising import Measurement
from inferpace.verdicts import count_tests
from inferpace.worker.workloads import measurable


class Linker:
    """Gives the results of one command, on one machine, their entries in the history."""

    def __init__(
        self,
        sides: KeptSides,
        points: PointIndex,
        machine: str,
        progress: Progress,
        bases: Mapping[str, str] | None = None,
    ) -> None:
        """A commit in `bases` is gated against its base there, whatever results lie nearer."""
        self._sides, self._points, self._bases = sides, points, bases or {}
        self._machine, self._progress = machine, progress

    def measure(
        self,
        side: Side,
        plans: Sequence[PlannedCell],
        wanted: Collection[Metric],
    ) -> list[Measurement]:
        """Check one model's cells, and time those that have changed."""
        drift = [metric for metric in wanted if metric.is_drift]
        timing = [metric for metric in wanted if metric not in drift]
        checked = {one.run.cell: one for one in self._measure(plans, drift)}
        chains = self._chains(side, checked.values(), wanted)
        timed = self._compare(side, chains, timing)
        results = checked | {cell: one.judged_as(checked[cell]) for cell, one in timed.items()}
        lacking = {cell for cell, chain in chains.items() if chain.lacking and cell not in timed}
        raw = self._measure([plan for plan in plans if plan.cell in lacking and timing], timing)
        for one in ranked([one.judged_as(checked[one.run.cell]) for one in raw]):
            results[one.run.cell] = one
        for cell, chain in chains.items():
            if chain.is_unchanged:
                results[cell] = results[cell].changed(finding=Finding.UNCHANGED)
        return [self._entered(side, one, chains) for one in results.values()]

    def enter(
        self, side: Side, measured: Sequence[Measurement], wanted: Collection[Metric]
    ) -> list[Measurement]:
        """Give their entries to cells that have been timed, whether they have changed or not."""
        chains = self._chains(side, measured, wanted)
        self._compare(side, chains, [metric for metric in wanted if metric.gate])
        return [self._entered(side, one, chains) for one in measured]

    def _measure(
        self, plans: Sequence[PlannedCell], wanted: Collection[Metric]
    ) -> list[Measurement]:
        return measure(plans, wanted, self._progress, self._machine)

    def _chains(
        self,
        side: Side,
        measured: Iterable[Measurement],
        wanted: Collection[Metric],
    ) -> dict[Cell, Chain]:
        chains, base = {}, self._bases.get(side.commit or "")
        for one in measured:
            if one.run.plan and one.result.ran:
                own = measurable(wanted, one.run.plan.workloads)
                chains[one.run.cell] = start_chain(self._points, side, one.result, own, base)
        return chains

    def _compare(
        self, side: Side, chains: dict[Cell, Chain], wanted: Collection[Metric]
    ) -> dict[Cell, Measurement]:
        """Make the comparisons that the chains ask for. Returns what they measured of this side."""
        timed: dict[Cell, Measurement] = {}
        tests = count_tests(METRICS[name] for chain in chains.values() for name in chain.wanted)
        for cell, chain in chains.items():
            # Accuracy is compared wherever outputs are judged.
            compared = [*wanted, BROKEN] if ACCURACY.name in chain.wanted else wanted
            while pairing := chain.next_pairing():
                comparison, own = self._in_turns(side, cell, pairing, compared, tests)
                chain.add(pairing, comparison)
                if own:
                    timed.setdefault(cell, own)
        return timed

    def _in_turns(
        self, side: Side, cell: Cell, pairing: Pairing, wanted: Collection[Metric], tests: int
    ) -> tuple[CellComparison | str, Measurement | None]:
        commit, progress = pairing.other.commit, self._progress
        with ExitStack() as stack:
            try:
                other = stack.enter_context(self._sides.of(commit))
                ends = (other, side) if pairing.other_is_base else (side, other)
                plan = replace(plan_versions(*ends, cell), is_gate=commit in self._bases.values())
            except InputError as error:
                return error.gist, None
            progress.announce(f"Comparing {cell} with {commit[:8]}")
            with about(cell.model):
                comparison, base, head = compare_cell(plan, wanted, tests, progress, self._machine)
        own, as_planned = (head, plan.head) if pairing.other_is_base else (base, plan.base)
        assert own and isinstance(as_planned, CellPlan)
        # Both may have been timed on the other's inputs, which says nothing of this side's own.
        is_own_job = comparison.changes and own.result.shapes == as_planned.config.shapes
        return comparison, own if is_own_job or not own.result.ran else None

    def _entered(self, side: Side, one: Measurement, chains: dict[Cell, Chain]) -> Measurement:
        if not (one.result.ran and side.commit):
            return one
        one = replace(one, result=chains[one.run.cell].entered(one.result))
        self._points.add(one.result, side.commit)
        return one
