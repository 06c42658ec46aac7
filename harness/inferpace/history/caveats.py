"""What keeps a report from saying that all is well, although it is no alert."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from inferpace import units
from inferpace.cells import Cell
from inferpace.errors import Status
from inferpace.history.coverage import changed_since_measured, missing_at_head
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey
from inferpace.history.scanning import is_current
from inferpace.plan.options import parse_options
from inferpace.plan.resolving import resolve
from inferpace.progress import Progress
from inferpace.results.asv_writer import AsvFiles
from inferpace.results.inconclusive import uncompared, unmeasured
from inferpace.results.records import Record


@dataclass(frozen=True)
class Caveat:
    """Something that the report cannot tell. Its fields are JSON keys."""

    kind: str
    text: str
    command: str | None = None
    """The shell command that would settle it."""


def find_caveats(
    history: History, alerted: Collection[SeriesKey], progress: Progress
) -> list[Caveat]:
    """All that the report cannot vouch for. The cells in `alerted` are spoken of already."""
    return [
        *_not_measured(history, progress),
        *_left_out(history),
        *_open_in_runs(history, alerted),
        *_open_in_comparisons(history, alerted),
        *_wrong_clocks(history),
        *(
            Caveat("damaged", f"{path}: {why}. Restore the file from git, or delete it.")
            for path, why in history.damaged.items()
        ),
    ]


def _not_measured(history: History, progress: Progress) -> Iterator[Caveat]:
    head, project = history.timeline.head, history.project
    if not (head and project.suite.models):
        return
    suite = resolve(project, parse_options())
    cells = [cell for model in suite.models for cell in suite.cells(model)]
    if AsvFiles.absent(project.root):
        if missing := changed_since_measured(history, cells, progress):
            text = f"As it is now, the suite has not been measured for {_listed(missing)}."
            yield Caveat("not measured", text, "inferpace run")
    elif missing := missing_at_head(history, cells):
        text = f"The checked-out commit {head.short} has not been measured"
        place = history.timeline.places[head.hash]
        last = max((one.last for one in history.series), default=None)
        if len(missing) < len(cells) or last == place:
            text += f" in full: a check or a time is missing for {_listed(missing)}"
        elif last is not None:
            end, distance = history.timeline.commits[last], units.count(place - last, "commit")
            text += f". The history ends at {end.short}, {distance} before it"
        yield Caveat("not measured", f"{text}.", "inferpace run")


def _left_out(history: History) -> Iterator[Caveat]:
    if history.timeline.elsewhere and history.repository and history.repository.is_shallow():
        commits = units.count(len(history.timeline.elsewhere), "commit")
        text = (
            f"This clone is shallow, so it cannot place the results of {commits}. They are left "
            "out, with any regression in them."
        )
        yield Caveat("shallow clone", text, "git fetch --unshallow")


def _open_in_runs(history: History, alerted: Collection[SeriesKey]) -> Iterator[Caveat]:
    index, by_machine = history.index, defaultdict(list)
    for key, record in index.judged.items():
        if is_current(history, key):
            by_machine[record.machine].append(record)
    # A run at other settings, or of the working tree, settles nothing for the last commit.
    for key, record in index.at_newest_commit.items():
        is_hidden = index.judged[key].status is not Status.UNCHECKED
        if record.status is Status.UNCHECKED and is_hidden and is_current(history, key):
            by_machine[record.machine].append(record)
    machines: dict[tuple[str, str], list[str]] = defaultdict(list)
    for machine, records in by_machine.items():
        troubled = {cell.model for name, cell in alerted if name == machine}
        for why in unmeasured([record for record in records if record.model not in troubled]):
            machines["no answer", why].append(machine)
        if timed := [record.cell for record in records if not record.tells_if_right]:
            why = f"only the speed was measured of {_listed(timed)}; add drift to --only"
            machines["not checked", why].append(machine)
    for (kind, why), names in machines.items():
        yield Caveat(kind, f"On {', '.join(names)}: {why}.")


def _open_in_comparisons(history: History, alerted: Collection[SeriesKey]) -> Iterator[Caveat]:
    for machine, records in history.index.latest_comparison.items():
        if not _is_of_today(history, records):
            continue
        start = f"In the latest comparison on {machine}"
        if failed := [r for r in records if r.failed and (machine, r.cell) not in alerted]:
            verdicts = ", ".join(dict.fromkeys(record.summary for record in failed))
            cells = _listed([record.cell for record in failed])
            yield Caveat("failed", f"{start}, {cells} failed: {verdicts}.")
        if not any(record.failed for record in records):
            yield from (Caveat("no answer", f"{start}, {why}.") for why in uncompared(records, ()))


def _is_of_today(history: History, comparison: list[Record]) -> bool:
    """Whether it is of the checked-out commit, or of none and the last thing that was measured."""
    first, head = comparison[0], history.timeline.head
    assert first.sides
    if history.timeline.is_elsewhere(commit := first.sides.head.commit or first.run.head):
        return commit in history.follower.followed
    if first.sides.head.commit:
        return bool(head and commit == head.hash)
    runs = (one.run for one in history.index.latest.values() if one.machine == first.machine)
    return not any(run.is_after(first.run) for run in runs)


def _wrong_clocks(history: History) -> Iterator[Caveat]:
    if runs := list(history.index.from_the_future.values()):
        text = (
            f"The run {runs[0].id} is dated in the future, so its clock or this one is wrong. "
            "It hides no other run's fault. If it is that run's clock, delete its record."
        )
        yield Caveat("wrong clock", text)


def _listed(cells: list[Cell]) -> str:
    return units.listed([str(cell) for cell in cells])
