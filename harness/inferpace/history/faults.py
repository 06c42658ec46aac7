"""Whether a cell drifts or has stopped running, and since when."""

from collections.abc import Iterator

from inferpace import units
from inferpace.errors import Status
from inferpace.history.alerts import Alert, Kind
from inferpace.history.cell_history import CellHistory
from inferpace.metrics import BROKEN, DRIFT_MAX_ABS
from inferpace.results.comparison import Finding
from inferpace.results.records import Record


def find_faults(dossier: CellHistory) -> list[Alert]:
    """At most one of each kind. The history dates it best, and a single run worst."""
    found: dict[Kind, Alert] = {}
    for source in (_in_the_history, _in_comparisons, _in_the_latest_run, _at_other_settings):
        for concern in source(dossier):
            found.setdefault(concern.kind, concern)
    return list(found.values())


def _in_the_history(dossier: CellHistory) -> Iterator[Alert]:
    archive = dossier.archive
    line = archive.digest.committed.get(dossier.spot)
    for series in reversed(dossier.series):
        broken, errors = series.metrics.get(BROKEN.name), series.metrics.get(DRIFT_MAX_ABS.name)
        if not (broken and broken.values[-1]) or _is_right_from(dossier, broken.places[-1] + 1):
            continue
        last, right = int(broken.places[-1]), broken.places[broken.values == 0]
        before = int(right[-1]) if right.size else None
        after = int(broken.places[broken.places > (-1 if before is None else before)][0])
        if (
            line
            and line.status is not Status.OK
            and archive.timeline.places[str(line.commit)] == last
        ):
            if before is not None or line.status.is_fault:  # That it never ran here is no news.
                yield _seen(dossier, line, before, after)
        elif errors and (error := errors.at(last)) is not None:
            what = f"beyond its tolerance, with a largest error of {units.error(error)}"
            yield dossier.concern(Kind.DRIFTED, what, before, after)
        else:
            what = "it does not run, or its outputs have the wrong shape or are not finite"
            yield dossier.concern(Kind.BROKEN, what, before, after)


def _in_comparisons(dossier: CellHistory) -> Iterator[Alert]:
    duels = dossier.duels(lambda line: line.tells_if_right)
    latest = dossier.archive.digest.told.get(dossier.spot)
    for duel in reversed(duels):
        if duel.line.finding not in (Finding.STOPPED, Finding.NEW_FAULT):
            continue
        if duel.head is None:
            mended = bool(latest and latest.run.started > duel.line.run.started)
        else:
            later = (other.line for other in duels if (other.head or 0) > duel.head)
            mended = _is_right_from(dossier, duel.head + 1) or any(o.is_right for o in later)
        if not mended:
            yield _seen(dossier, duel.line, duel.base, duel.head)


def _in_the_latest_run(dossier: CellHistory) -> Iterator[Alert]:
    archive = dossier.archive
    if not (line := archive.digest.told.get(dossier.spot)):
        return
    place = archive.timeline.places.get(line.commit or "")
    if line.commit and (place is None or _is_right_from(dossier, place + 1)):
        return
    has_run = not line.commit and not line.run.arguments and _is_right_from(dossier, 0)
    if line.status.is_fault or (line.status is Status.UNSUPPORTED and has_run):
        yield _seen(dossier, line, None, None)


def _at_other_settings(dossier: CellHistory) -> Iterator[Alert]:
    """A batch is of our own making, and says nothing against the model as it is."""
    (machine, cell), digest = dossier.spot, dossier.archive.digest
    for line in digest.settings.get((machine, cell.model), ()):
        if line.cell == cell and line.status.is_fault and (at := line.setting) and at.batch == 1:
            options = f"--threads={at.threads}", f"--requests={at.requests}"
            yield _seen(dossier, line, None, None, f"with {at}: ", *options)


def _seen(
    dossier: CellHistory,
    line: Record,
    before: int | None,
    after: int | None,
    when: str = "",
    *more: str,
) -> Alert:
    reason, drifts = line.symptom, line.status is Status.DRIFTED
    kind, what = (Kind.DRIFTED, reason) if drifts else (Kind.BROKEN, f"{line.status}: {reason}")
    file = line.run.files.get(line.model)
    return dossier.concern(
        kind, when + what, before, after, arguments=(*line.run.arguments, *more), file=file
    )


def _is_right_from(dossier: CellHistory, place: int) -> bool:
    """Whether the history ends with a right result, at that commit or a later one."""
    flags = (series.metrics.get(BROKEN.name) for series in dossier.series)
    return any(one.places[-1] >= place and not one.values[-1] for one in flags if one)
