"""What needs attention, the gravest first."""

from collections import defaultdict

from inferpace.archive.concerns import Concern, Kind
from inferpace.archive.digest import Spot
from inferpace.archive.dossier import Dossier
from inferpace.archive.faults import find_faults
from inferpace.archive.reading import Archive
from inferpace.archive.regressions import find_regressions
from inferpace.archive.series import Series

_GLANCE = "asv-quick"


def find_concerns(archive: Archive) -> list[Concern]:
    by_spot: dict[Spot, list[Series]] = defaultdict(list)
    for series in archive.series:
        if series.driver != _GLANCE:
            by_spot[series.machine, series.cell].append(series)
    spots = dict.fromkeys([*by_spot, *archive.digest.latest, *archive.digest.duels])
    dossiers = filter(_is_current, (Dossier(archive, spot, by_spot[spot]) for spot in spots))
    concerns = [c for one in dossiers for c in find_faults(one) + find_regressions(one)]
    return sorted(concerns, key=lambda concern: (list(Kind).index(concern.kind), -concern.ratio))


def _is_current(dossier: Dossier) -> bool:
    """Not if it has left the suite. A file or device that was named never was in it."""
    suite, (_, cell) = dossier.archive.project.suite, dossier.spot
    latest = dossier.archive.digest.latest.get(dossier.spot)
    if not suite.models or (latest and cell.model in latest.run.files):
        return True
    listed = cell.backend in suite.backends and cell.device in suite.devices
    return cell.model in suite.models and (listed or not dossier.series)
