"""Alerts for a cell that drifts or has stopped running, with the commit where that began."""

import math
from collections.abc import Iterator

from inferpace import units
from inferpace.errors import Status
from inferpace.history.alerts import Alert, AlertKind
from inferpace.history.cell_history import CellHistory
from inferpace.history.series import points_of
from inferpace.metrics import BROKEN, DRIFT_MAX_ABS
from inferpace.results.cell import Finding
from inferpace.results.records import Record


def find_faults(history: CellHistory) -> list[Alert]:
    """At most one alert of each kind. The history dates a fault best, and a single run worst."""
    found: dict[AlertKind, Alert] = {}
    for source in (_in_the_history, _in_comparisons, _in_the_latest_run, _at_other_settings):
        for alert in source(history):
            found.setdefault(alert.kind, alert)
    return list(found.values())


def _in_the_history(history: CellHistory) -> Iterator[Alert]:
    record = history.index.at_newest_commit.get(history.key)
    newest = history.timeline.places[str(record.commit)] if record else None
    for series in reversed(history.series):
        broken, errors = series.metrics.get(BROKEN.name), series.metrics.get(DRIFT_MAX_ABS.name)
        if not (broken and broken.values[-1]) or _is_right_from(history, broken.places[-1] + 1):
            continue
        last, right = int(broken.places[-1]), broken.places[broken.values == 0]
        before = int(right[-1]) if right.size else None
        after = int(broken.places[broken.places > (-1 if before is None else before)][0])
        if record and record.status is not Status.OK and newest == last:
            if before is not None or record.status.is_fault:  # That it never ran here is no news.
                yield _alert_for(history, record, before, after)
        elif errors and (error := errors.at(last)) is not None:
            what = f"beyond its tolerance, with a largest error of {units.error(error)}"
            yield history.alert(AlertKind.DRIFTED, Status.DRIFTED, what, before, after)
        else:
            what = "it does not run, or its outputs have the wrong shape or are not finite"
            yield history.alert(AlertKind.BROKEN, AlertKind.BROKEN, what, before, after)


def _in_comparisons(history: CellHistory) -> Iterator[Alert]:
    comparisons = history.comparisons(lambda one: one.record.tells_if_right and not one.link)
    latest = history.index.judged.get(history.key)
    # The oldest fault that has not been fixed is the one at which the trouble began.
    for comparison in sorted(comparisons, key=lambda one: one.head or math.inf):
        record, head = comparison.record, comparison.head
        if record.finding not in (Finding.STOPPED, Finding.NEW_FAULT, Finding.SHARED_FAULT):
            continue
        if head is None:
            fixed = bool(latest and latest.run.is_after(record.run))
        else:
            later = (other.record for other in comparisons if (other.head or 0) > head)
            fixed = _is_right_from(history, head + 1) or any(one.is_right for one in later)
        if fixed:
            continue
        if record.finding is Finding.SHARED_FAULT:
            right = (one.places[one.values == 0] for one in points_of(history.series, BROKEN))
            earlier = [int(place) for own in right for place in own if place < comparison.base]
            yield _alert_for(history, record, max(earlier, default=None), comparison.base)
        else:
            yield _alert_for(history, record, comparison.base, head)


def _in_the_latest_run(history: CellHistory) -> Iterator[Alert]:
    if not (record := history.index.judged.get(history.key)):
        return
    if record.commit and _is_right_from(history, history.timeline.places[record.commit] + 1):
        return
    has_run = not record.commit and not record.run.arguments and _is_right_from(history, 0)
    if record.status.is_fault or (record.status is Status.UNSUPPORTED and has_run):
        yield _alert_for(history, record, None, None)


def _at_other_settings(history: CellHistory) -> Iterator[Alert]:
    """Faults in a sweep. Its own batches are left out: they say nothing against the model."""
    machine, cell = history.key
    for record in history.index.settings.get((machine, cell.model), ()):
        if record.cell == cell and record.is_fault and (at := record.setting):
            options = f"--threads={at.threads}", f"--requests={at.requests}"
            yield _alert_for(history, record, None, None, f"with {at}: ", *options)


def _alert_for(
    history: CellHistory,
    record: Record,
    before: int | None,
    after: int | None,
    when: str = "",
    *more: str,
) -> Alert:
    kind = AlertKind.DRIFTED if record.status is Status.DRIFTED else AlertKind.BROKEN
    what = when + record.symptom
    arguments, file = (*record.run.arguments, *more), record.run.files.get(record.model)
    return history.alert(kind, record.status, what, before, after, arguments=arguments, file=file)


def _is_right_from(history: CellHistory, place: int) -> bool:
    """Whether the history ends with a right result, at that commit or a later one."""
    flags = points_of(history.series, BROKEN)
    return any(one.places[-1] >= place and not one.values[-1] for one in flags)
