"""The values of asv's benchmarks. A cell is measured once for all of them, as `history` does it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from inferpace.cells import Cell
from inferpace.errors import CellFailure, InputError
from inferpace.history.linking import Linker
from inferpace.metrics import ACCURACY, ACCURACY_ERROR, BROKEN, Metric
from inferpace.plan.cells import plan_cell
from inferpace.plan.commits import KeptSides
from inferpace.progress import Progress
from inferpace.results.asv_values import SKIPPED, AsvValue, compared_values, judged_value, within
from inferpace.results.cell import CellResult
from inferpace.results.comparison import is_open
from inferpace.results.history_entry import Link
from inferpace.results.records import RecordWriter
from inferpace.runner.measuring import measure
from inferpace.verdicts import Verdict

Results = dict[Cell, CellResult]

_DEFAULT_FACTOR = 1.1
"""asv's own. Any other is the user's choice."""


@dataclass
class Answerer:
    """Measures a model at a commit when asv first asks for any of its cells."""

    sides: KeptSides
    linker: Linker | None
    """None: each cell gets one quick round, and no other version is looked at."""
    record: RecordWriter | None
    progress: Progress
    cells: Collection[Cell]
    wanted: Collection[Metric]
    """What asv has selected."""
    bases: Mapping[str, str]
    """For the head of `asv continuous`, its base."""
    factor: float
    """asv shows no change that is smaller."""
    _results: dict[tuple[str, str], Results | InputError] = field(default_factory=dict)

    def result(self, commit: str, cell: Cell) -> CellResult | None:
        """A cell's result, or None if the commit lacks its model. May raise InputError."""
        if base := self.bases.get(commit):
            self._measured_once(base, cell.model)
        results = self._measured_once(commit, cell.model)
        if isinstance(results, InputError):
            raise results
        return results.get(cell)

    def value(self, commit: str, cell: Cell, metric: Metric) -> AsvValue:
        """A benchmark's value. Raises InputError if there is none that asv may judge."""
        if not (result := self.result(commit, cell)):
            return SKIPPED
        parent = self.bases.get(commit)
        if parent and metric is BROKEN and result.is_fault and not self.result(parent, cell):
            # asv passes whatever the base has no value for.
            raise InputError(f"{cell} is new, and {result.status}: {result.reason}")
        for head, base in self.bases.items():
            if (metric.gate or metric is ACCURACY_ERROR) and commit in (base, head):
                ends = self.result(base, cell), self.result(head, cell)
                compared = _in_turns if metric.gate else _on_the_same_items
                if values := compared(*ends, base, metric, self.factor):
                    return values[commit == head]
        return judged_value(result, metric)

    def _measured_once(self, commit: str, model: str) -> Results | InputError:
        if (commit, model) not in self._results:
            try:
                self._results[commit, model] = self._measure(commit, model)
            except InputError as error:
                self._results[commit, model] = error
        return self._results[commit, model]

    def _measure(self, commit: str, model: str) -> Results:
        with self.sides.of(commit) as side:
            if model not in side.suite.models:
                return {}
            # If nothing of a model ran on either side, asv would take that for no change.
            try:
                side.models.get(model)
            except CellFailure as failure:
                raise InputError(f"{model} cannot be measured: {failure.reason}") from None
            plans = [plan_cell(side, cell) for cell in self.cells if cell.model == model]
            if self.linker:
                measured = self.linker.measure(side, plans, self.wanted)
            else:
                measured = measure(plans, self.wanted, self.progress, quick=True)
        if self.record:
            self.record.append([one.record_line(commit) for one in measured])
        return {one.run.cell: one.result for one in measured}


def _in_turns(
    base: CellResult | None,
    head: CellResult | None,
    base_commit: str,
    metric: Metric,
    factor: float,
) -> tuple[AsvValue, AsvValue] | None:
    """The values of both sides, if both have the metric."""
    if not (base and base.history and head and head.history):
        return None
    level = base.history.levels.get(metric.name)
    if not (level and metric.name in head.history.levels):
        return None
    link = _link_to(base_commit, head)
    if link and metric.name in link.changes:
        _require_a_verdict(head.cell, link, metric, factor)
        return compared_values(level.value, link.changes[metric.name])
    if head.fingerprint != base.fingerprint:
        raise InputError(f"{head.cell} could not be compared: {head.history.restart}")
    return compared_values(level.value, None)


def _on_the_same_items(
    base: CellResult | None,
    head: CellResult | None,
    base_commit: str,
    metric: Metric,
    factor: float,
) -> tuple[AsvValue, AsvValue] | None:
    """Both sides' errors on the labelled items, which differ for asv only if the head is worse."""
    link = _link_to(base_commit, head)
    change = link.changes.get(ACCURACY.name) if link else None
    old = base.value(metric) if base else None
    if not (head and change and old is not None):
        return None
    new = max(0, old - (change.difference or 0))
    if change.verdict is Verdict.SAME:
        return within(old, 0), within(new, max(change.threshold, abs(new - old)))
    if change.verdict is Verdict.WORSE and new > factor * old:
        return within(old, 0), within(new, 0)
    # asv would pass it: it has no word for `unsure`, and shows no change below its factor.
    raise InputError(f"{head.cell}: accuracy is {change.verdict}, {change}.")


def _link_to(base_commit: str, head: CellResult | None) -> Link | None:
    links = head.history.links if head and head.history else ()
    return next((link for link in links if link.base == base_commit), None)


def _require_a_verdict(cell: Cell, link: Link, metric: Metric, factor: float) -> None:
    """Raise InputError for a metric that asv would pass, though it is unsure or worse.

    One `worse` metric ends a comparison, and may so leave the others unsure.
    """
    change = link.changes[metric.name]
    worse = [one.ratio for one in link.changes.values() if one.verdict is Verdict.WORSE]
    if change.verdict is Verdict.WORSE and max(worse) <= factor == _DEFAULT_FACTOR:
        raise InputError(
            f"{cell}: {metric.name} is {change.in_words(metric)}, which asv's default --factor "
            "would hide. Give --factor 1.03 or, to allow so much, raise the suite's `threshold`."
        )
    is_moot = worse and (max(worse) > factor or change.ratio <= factor)
    if is_open(metric.name, change) and not is_moot:
        raise InputError(
            f"{cell} is unsure of {metric.name} after {change.pairs} pairs. Raise the suite's "
            "`budget` or `threshold`, or use a quieter machine."
        )
