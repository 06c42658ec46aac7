"""Alerts for a cell whose accuracy on its labelled items fell, and has not recovered."""

from collections.abc import Iterator

from inferpace.history.alerts import Alert, AlertKind
from inferpace.history.cell_history import CellHistory, CommitComparison
from inferpace.metrics import ACCURACY, ACCURACY_ERROR
from inferpace.verdicts import Verdict


def find_accuracy_drops(history: CellHistory) -> Iterator[Alert]:
    """An alert for each comparison that found it worse, unless one between its commits did."""
    compared = history.comparisons(lambda one: ACCURACY.name in one.changes)
    worse = [c for c in compared if c.stored.changes[ACCURACY.name].verdict is Verdict.WORSE]
    for comparison in worse:
        if not (any(map(comparison.holds, worse)) or _has_recovered(history, comparison, compared)):
            change = comparison.stored.changes[ACCURACY.name]
            yield history.alert(
                AlertKind.CONFIRMED,
                "lost accuracy",
                f"accuracy {change} on {change.pairs:,} labelled items",
                comparison.base,
                comparison.head,
                metrics=(ACCURACY_ERROR.name,),
                arguments=comparison.record.run.arguments,
                gradual=comparison.is_with_anchor,
            )


def _has_recovered(
    history: CellHistory, drop: CommitComparison, compared: list[CommitComparison]
) -> bool:
    """Whether later comparisons, or the series, show it within `max_drop` of where it was."""
    change, reached = drop.stored.changes[ACCURACY.name], drop.head
    if reached is None:
        return False
    for series in history.series:
        errors = series.metrics.get(ACCURACY_ERROR.name)
        if errors and errors.places[-1] > reached and (before := errors.at(drop.base)) is not None:
            return bool(errors.values[-1] <= before + change.threshold)
    difference = change.difference or 0
    for later in sorted(compared, key=lambda one: one.base):
        if later.head and later.base >= reached:
            difference += later.stored.changes[ACCURACY.name].difference or 0
            reached = later.head
    return difference >= -change.threshold
