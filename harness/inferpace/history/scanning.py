"""Searching a whole history for what needs attention."""

from inferpace.history.accuracy import find_accuracy_drops
from inferpace.history.alerts import Alert
from inferpace.history.cell_history import CellHistory
from inferpace.history.faults import find_faults
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey
from inferpace.history.regressions import find_regressions


def find_alerts(history: History) -> list[Alert]:
    """The alerts of every cell on every machine, the gravest first."""
    suite, alerts = history.project.suite, []
    for key in dict.fromkeys(
        [*history.series_of, *history.index.latest, *history.index.commit_comparisons]
    ):
        own = CellHistory(
            suite, history.timeline, history.index, key, history.series_of.get(key, [])
        )
        if is_current(history, key):
            alerts += [*find_faults(own), *find_regressions(own), *find_accuracy_drops(own)]
    return sorted(alerts, key=lambda alert: alert.gravity)


def is_current(history: History, key: SeriesKey) -> bool:
    """Whether the cell has not left the suite. A named file or device never was in it."""
    suite, cell, latest = history.project.suite, key[1], history.index.latest.get(key)
    if not suite.models or (latest and cell.model in latest.run.files):
        return True
    head = history.timeline.head
    was_named = latest and head and not latest.commit and latest.run.head == head.hash
    listed = cell.backend in suite.backends and cell.device in suite.devices
    return cell.model in suite.models and bool(listed or was_named or key not in history.series_of)
