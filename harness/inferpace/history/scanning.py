"""Searching a whole history for what needs attention."""

from collections import defaultdict

from inferpace.history.accuracy import find_accuracy_drops
from inferpace.history.alerts import Alert, AlertKind
from inferpace.history.cell_history import CellHistory
from inferpace.history.faults import find_faults
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey
from inferpace.history.regressions import find_regressions
from inferpace.history.series import Series

_QUICK_DRIVER = "asv-quick"


def find_alerts(history: History) -> list[Alert]:
    """The alerts of every cell on every machine, the gravest first."""
    by_key: dict[SeriesKey, list[Series]] = defaultdict(list)
    for series in history.series:
        if series.driver != _QUICK_DRIVER:
            by_key[series.machine, series.cell].append(series)
    suite, alerts = history.project.suite, []
    for key in dict.fromkeys([*by_key, *history.index.latest, *history.index.commit_comparisons]):
        own = CellHistory(suite, history.timeline, history.index, key, by_key[key])
        if _is_current(own):
            alerts += [*find_faults(own), *find_regressions(own), *find_accuracy_drops(own)]
    return sorted(alerts, key=lambda alert: (list(AlertKind).index(alert.kind), -alert.ratio))


def _is_current(history: CellHistory) -> bool:
    """Whether the cell has not left the suite. A named file or device never was in it."""
    suite, cell = history.suite, history.key[1]
    latest = history.index.latest.get(history.key)
    if not suite.models or (latest and cell.model in latest.run.files):
        return True
    listed = cell.backend in suite.backends and cell.device in suite.devices
    return cell.model in suite.models and (listed or not history.series)
