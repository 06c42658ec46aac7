"""Placing a result in its cell's history: which versions to measure it against, and its levels.

A level is the last version's level times their ratio in turns. The errors of such ratios would
pile up, and many small changes would each be `same`. So a version is also measured against an
anchor: the version of the last step.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec import structs

from inferpace.history.points import Neighbours, Point, PointIndex, raw_levels
from inferpace.metrics import ACCURACY, METRICS, Metric
from inferpace.plan.sides import Side
from inferpace.results.cell import CellResult
from inferpace.results.comparison import CellComparison
from inferpace.results.history_entry import HistoryEntry, Level, Link
from inferpace.verdicts import Change, Verdict

_CHANGES_BETWEEN_ANCHOR_CHECKS = 4
_NOT_AS_IT_WAS = "its runtime or its files may no longer be what they were"


@dataclass(frozen=True)
class Pairing:
    """A comparison that a chain asks for."""

    other: Point
    other_is_base: bool
    with_anchor: bool = False


@dataclass(frozen=True)
class _Outcome:
    pairing: Pairing
    changes: dict[str, Change]
    obstacle: str | None
    """Why the other version's levels cannot be carried over by these changes."""

    @property
    def verdicts(self) -> set[Verdict]:
        return {change.verdict for change in self.changes.values()}

    @property
    def is_step(self) -> bool:
        return not self.verdicts.isdisjoint([Verdict.WORSE, Verdict.BETTER])


class Chain:
    """One result on its way into the history. It asks for comparisons, one by one."""

    def __init__(
        self,
        result: CellResult,
        commit: str,
        wanted: Collection[str],
        around: Neighbours,
        points: Mapping[str, Point],
        *,
        locked: bool,
    ) -> None:
        """`wanted` are the names of the metrics to compare, and `points` the cell's, by commit."""
        self.result, self._commit, self.wanted = result, commit, wanted
        self._around, self._points, self._locked = around, points, locked
        self._outcomes: dict[str, _Outcome] = {}
        near = [point for point in (around.own, around.earlier, around.later) if point]
        # A shallow clone has no neighbours, and still knows an unchanged cell by its fingerprint.
        self._twin = next(filter(self._is_same, near or reversed(list(points.values()))), None)

    @property
    def is_unchanged(self) -> bool:
        """Whether the history has all that is wanted of it, so that it needs no timing."""
        return bool(self._twin) and not (self._outcomes or self.lacking)

    @property
    def lacking(self) -> set[str]:
        """The wanted metrics for which only a raw figure can give a level."""
        source = self._twin or ((outcome := self._reference()) and outcome.pairing.other)
        return set(self.wanted).difference(source.entry.tried if source else ())

    def next_pairing(self) -> Pairing | None:
        """The next comparison to make, if any is left."""
        pairings = [*self._with_neighbours(), *filter(None, [self._with_anchor()])]
        left = (one for one in pairings if one.other.commit not in self._outcomes)
        return next(left, None) if self.wanted else None

    def add(self, pairing: Pairing, comparison: CellComparison | str) -> None:
        """Take a comparison that was asked for, or the reason why it could not be made."""
        if isinstance(comparison, str):
            outcome = _Outcome(pairing, {}, comparison)
        else:
            outcome = _Outcome(pairing, comparison.changes, self._obstacle(pairing, comparison))
        self._outcomes[pairing.other.commit] = outcome

    def entered(self, timed: CellResult) -> CellResult:
        """The result with its entry. `timed` must have the raw figures of what is `lacking`."""
        raw = raw_levels(timed, self._commit)
        links = tuple(self._link(one) for one in self._outcomes.values() if one.changes)
        entry = HistoryEntry(levels=raw, tried=tuple(self.wanted), locked=self._locked, links=links)
        if self._twin:
            entry = _carried_over(entry, self._twin)
        elif reference := self._reference():
            entry = self._by_ratios(entry, reference)
        elif raw and self._points:
            entry = structs.replace(entry, restart=self._why_it_restarts())
        return timed.recast(CellResult, history=entry)

    def _by_ratios(self, entry: HistoryEntry, reference: _Outcome) -> HistoryEntry:
        pairing, last = self._with_anchor(), reference.pairing.other
        anchored = self._outcomes.get(pairing.other.commit) if pairing else None
        levels = entry.levels | self._levels(reference)
        if anchored and not anchored.obstacle:
            levels |= self._levels(anchored)
        # A creep keeps its anchor, so that the next comparison shows all of it.
        is_spent = anchored and (anchored.obstacle or Verdict.BETTER in anchored.verdicts)
        if reference.is_step or is_spent:
            return structs.replace(entry, levels=levels)
        count = last.entry.changes_since_anchor + 1
        return structs.replace(entry, levels=levels, anchor=last.anchor, changes_since_anchor=count)

    def _is_same(self, point: Point) -> bool:
        return point.is_of(self.result, locked=self._locked)

    def _with_neighbours(self) -> list[Pairing]:
        around, pairings = self._around, []
        if self._twin and self._twin is around.own:
            return []
        if around.earlier:
            pairings.append(Pairing(around.earlier, other_is_base=True))
        if around.later and (around.later_is_next or not (around.earlier or self._twin)):
            pairings.append(Pairing(around.later, other_is_base=False))
        return [one for one in pairings if not self._is_same(one.other)]

    def _reference(self) -> _Outcome | None:
        """The comparison with a neighbour from which the levels come."""
        outcomes = (self._outcomes.get(one.other.commit) for one in self._with_neighbours())
        return next((one for one in outcomes if one and not one.obstacle), None)

    def _with_anchor(self) -> Pairing | None:
        reference = None if self._twin else self._reference()
        if not reference or reference.is_step:
            return None
        last = reference.pairing.other.entry
        anchor = self._points.get(last.anchor or "")
        if not (anchor and last.changes_since_anchor) or self._is_same(anchor):
            return None
        has_crept = any(
            abs(level.value / anchor.entry.levels[name].value - 1)
            > reference.changes[name].threshold
            for name, level in self._levels(reference).items()
            if name in anchor.entry.levels
        )
        is_due = (last.changes_since_anchor + 1) % _CHANGES_BETWEEN_ANCHOR_CHECKS == 0
        pairing = Pairing(anchor, reference.pairing.other_is_base, with_anchor=True)
        return pairing if has_crept or is_due else None

    def _levels(self, outcome: _Outcome) -> dict[str, Level]:
        known = outcome.pairing.other.entry.levels
        power = 1 if outcome.pairing.other_is_base else -1
        levels = {}
        for name in known.keys() & outcome.changes.keys():
            change = outcome.changes[name]
            ratios = change.low or change.ratio, change.ratio, change.high or change.ratio
            if METRICS[name].is_timed and change.low is None and change.is_near_one:
                # So few pairs, as of a slow compile, would only chain their noise.
                ratios = 1 / (1 + change.threshold), 1, 1 + change.threshold
            low, value, high = sorted(known[name].value * ratio**power for ratio in ratios)
            level = Level(value, low, high, known[name].since)
            if change.verdict is Verdict.UNSURE and change.looks_worse:
                # Nothing confirmed this step, so the report must weigh it as it does raw times.
                level = structs.replace(level, since=self._commit)
            levels[name] = level
        return dict(sorted(levels.items()))

    def _obstacle(self, pairing: Pairing, comparison: CellComparison) -> str | None:
        sides = comparison.base, comparison.head
        other, own = sides if pairing.other_is_base else sides[::-1]
        assert other and own
        if not other.ran:
            return f"it is {other.status} now: {other.reason}"
        if not pairing.other.is_of(other, locked=self._locked):
            return _NOT_AS_IT_WAS
        if pairing.other.shapes != self.result.shapes:
            return "its inputs have other shapes"
        return None if comparison.changes else comparison.gist

    def _link(self, outcome: _Outcome) -> Link:
        ends = outcome.pairing.other.commit, self._commit
        base, head = ends if outcome.pairing.other_is_base else ends[::-1]
        return Link(base, head, outcome.changes, outcome.pairing.with_anchor)

    def _why_it_restarts(self) -> str:
        if self._outcomes:
            commit, outcome = next(iter(self._outcomes.items()))
            return f"the version of {commit[:8]} gives no ratio: {outcome.obstacle}"
        if self._around.own:
            return _NOT_AS_IT_WAS
        if self._with_neighbours():
            return "it was interrupted before it was compared"
        return "none of the commits that have results leads to this one"


def _carried_over(entry: HistoryEntry, twin: Point) -> HistoryEntry:
    return structs.replace(
        entry,
        levels=entry.levels | twin.entry.levels,
        tried=tuple(dict.fromkeys(twin.entry.tried + entry.tried)),
        anchor=twin.anchor,
        changes_since_anchor=twin.entry.changes_since_anchor,
    )


def start_chain(
    points: PointIndex,
    side: Side,
    result: CellResult,
    wanted: Collection[Metric],
    base: str | None = None,
) -> Chain:
    """The chain of a result of the side's commit: among its neighbours, or after `base`."""
    assert side.commit
    names, known = [metric.name for metric in wanted if metric.gate], points.of(result)
    if result.quality:
        names.append(ACCURACY.name)
    if base:
        around = Neighbours(earlier=known.get(base))
    else:
        around = points.around(result, side.commit, names)
    locked = side.runtimes.is_locked(result.backend)
    return Chain(result, side.commit, names, around, known, locked=locked)
