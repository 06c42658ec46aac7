"""What needs attention, the gravest first."""

from collections import defaultdict

from inferpace.history.alerts import Alert, Kind
from inferpace.history.cell_history import CellHistory
from inferpace.history.faults import find_faults
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey
from inferpace.history.regressions import find_regressions
from inferpace.history.series import Series

_GLANCE = "asv-quick"


def find_concerns(archive: History) -> list[Alert]:
    by_spot: dict[SeriesKey, list[Series]] = defaultdict(list)
    for series in archive.series:
        if series.driver != _GLANCE:
            by_spot[series.machine, series.cell].append(series)
    spots = dict.fromkeys([*by_spot, *archive.digest.latest, *archive.digest.duels])
    dossiers = filter(_is_current, (CellHistory(archive, spot, by_spot[spot]) for spot in spots))
    concerns = [c for one in dossiers for c in find_faults(one) + find_regressions(one)]
    return sorted(concerns, key=lambda concern: (list(Kind).index(concern.kind), -concern.ratio))


def _is_current(dossier: CellHistory) -> bool:
    """Not if it has left the suite. A file or device that was named never was in it."""
    suite, (_, cell) = dossier.archive.project.suite, dossier.spot
    latest = dossier.archive.digest.latest.get(dossier.spot)
    if not suite.models or (latest and cell.model in latest.run.files):
        return True
    listed = cell.backend in suite.backends and cell.device in suite.devices
    return cell.model in suite.models and (listed or not dossier.series)
