"""From what two sides of a cell gave to its verdict, and the remarks that explain that."""

from collections.abc import Iterator, Sequence

from inferpace import units
from inferpace.drift.findings import Fault
from inferpace.errors import Status
from inferpace.estimates import share_of
from inferpace.metrics import ACCURACY, FLIPS, METRICS
from inferpace.quality.paired import PairedScores
from inferpace.results.cell import Figure, Finding
from inferpace.results.comparison import NARROWED, NOTE, SETTINGS_CHANGED, CellComparison
from inferpace.runner.findings import Found
from inferpace.runner.plans import ComparisonPlan
from inferpace.runner.summarising import Measurement
from inferpace.verdicts import Change, Verdict

_REMOVED = {"status": Status.UNAVAILABLE, "reason": "removed from the suite", "metrics": {}}


def conclude(
    plan: ComparisonPlan,
    base: Measurement | None,
    head: Measurement | None,
    changes: dict[str, Change],
    found: Found | None,
    notes: Sequence[str] = (),
    scores: PairedScores | None = None,
) -> CellComparison:
    """The comparison of one cell. A side that is None has no such cell."""
    sides = [side.result for side in (base, head) if side]
    facts = sides[-1].recast(
        CellComparison,
        **vars(plan.cell) | ({} if head else _REMOVED),
        base=base and base.result,
        base_status=base and base.result.status,
        changes=changes,
        scores=scores,
        finding=found and found.finding,
        narrowings=plan.narrowings,
    )
    flips = share_of(scores.changed, scores.items) if scores else plan.flips
    if flips and facts.ran and FLIPS.name not in facts.metrics:
        figure = Figure(unit=FLIPS.unit, value=flips.value, low=flips.low, high=flips.high)
        facts = facts.recast(CellComparison, metrics=facts.metrics | {FLIPS.name: figure})
    every_note = [*plan.notes, *notes, *(note for side in sides for note in side.notes)]
    remarks = [
        *([": ".join(found)] if found and found.explanation else []),
        *(f"{NARROWED}: {n}; if that is intended, pass --accept-baseline" for n in plan.narrowings),
        *_remarks_on_changes(facts),
        *_remarks_on_settings(plan),
        *(NOTE + note for note in dict.fromkeys(every_note)),
    ]
    failed = facts.got_worse or bool(plan.narrowings)
    return facts.recast(
        CellComparison, summary=_summary(facts), failed=failed, remarks=tuple(remarks)
    )


def _summary(cell: CellComparison) -> str:
    """The one thing to know about the cell."""
    if cell.finding is Finding.REMOVED:
        return cell.finding
    if cell.finding is Finding.NEW_FAULT and cell.repeats_scores(Verdict.WORSE):
        return Verdict.WORSE if cell.drift and cell.drift.fault is Fault.ANSWERS else cell.status
    if cell.is_broken:
        return cell.status
    if cell.got_worse:
        return Verdict.WORSE
    if cell.narrowings:
        return NARROWED
    if cell.finding is Finding.NOT_COMPARED:
        return cell.finding
    if cell.status is Status.UNCHECKED and not cell.repeats_scores(Verdict.UNSURE):
        return cell.status
    if cell.open_questions:
        return Verdict.UNSURE
    if cell.finding and cell.finding is not Finding.MOVED:
        return cell.finding
    verdicts = (Verdict.BETTER, Verdict.SAME, Verdict.UNSURE)
    return next(filter(cell.metrics_that_are, verdicts), Verdict.SAME)


def _remarks_on_changes(cell: CellComparison) -> Iterator[str]:
    for name, change in cell.changes.items():
        if name == ACCURACY.name:
            if not cell.repeats_scores(change.verdict):
                measure = cell.quality.measure if cell.quality else name
                yield f"{measure} is {change.verdict}: {cell.scores}"
        elif change.verdict in (Verdict.WORSE, Verdict.BETTER) or name in cell.open_questions:
            yield (
                f"{name} is {change.verdict}: {change.in_words(METRICS[name])} over "
                f"{units.count(change.pairs, 'pair')}, against a threshold of "
                f"{cell.threshold_in_words(name)}"
            )
    if cell.base and cell.base.execution and cell.execution not in (None, cell.base.execution):
        yield f"execution changed: {cell.base.execution} → {cell.execution}"


def _remarks_on_settings(plan: ComparisonPlan) -> Iterator[str]:
    """A remark on the settings that differ between the sides, which can hide a slower model."""
    sides = plan.runnable
    if len(sides) < 2 or sides[0].cell.backend != sides[1].cell.backend:
        return
    old, new = (
        {"threads": side.threads, "requests": side.config.requests, **side.config.options}
        for side in sides
    )
    if changed := [name for name in old | new if old.get(name) != new.get(name)]:
        moves = (f"{n} {old.get(n, 'not set')} → {new.get(n, 'not set')}" for n in changed)
        yield SETTINGS_CHANGED + ", ".join(moves)
