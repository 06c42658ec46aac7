"""What keeps a report from saying that all is well, although it is no alert."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from inferpace import units
from inferpace.cells import Cell
from inferpace.history.reading import History
from inferpace.history.record_index import SeriesKey
from inferpace.history.scanning import is_current
from inferpace.history.series import Series
from inferpace.metrics import BROKEN
from inferpace.plan.options import parse_options
from inferpace.plan.resolving import resolve
from inferpace.results.asv_writer import AsvFiles
from inferpace.results.cell import Finding
from inferpace.results.inconclusive import uncompared, unmeasured
from inferpace.results.records import Record
from inferpace.system.git import Commit

_MOST_NAMED = 3


@dataclass(frozen=True)
class Caveat:
    """Something that the report cannot tell. Its fields are JSON keys."""

    kind: str
    text: str
    command: str | None = None
    """The shell command that would settle it."""


def find_caveats(history: History, alerted: Collection[SeriesKey]) -> list[Caveat]:
    """All that the report cannot vouch for. The cells in `alerted` are spoken of already."""
    return [
        *_not_measured(history),
        *_left_out(history),
        *_open_in_runs(history, alerted),
        *_open_in_comparisons(history, alerted),
        *_wrong_clocks(history),
        *(
            Caveat("damaged", f"{path}: {why}. Restore the file from git, or delete it.")
            for path, why in history.damaged.items()
        ),
    ]


def _not_measured(history: History) -> Iterator[Caveat]:
    head, project = history.timeline.head, history.project
    if not (head and project.suite.models):
        return
    suite = resolve(project, parse_options())
    cells = [cell for model in suite.models for cell in suite.cells(model)]
    measured = set(_cells_measured_at(history, head))
    if not (missing := [cell for cell in cells if cell not in measured]):
        return
    text = f"The checked-out commit {head.short} has not been measured"
    if len(missing) < len(cells):
        text += f" in full: results are missing for {_listed(missing)}"
    earlier = [one.last for one in history.series if one.last < history.timeline.places[head.hash]]
    if earlier and len(missing) == len(cells):
        last = history.timeline.commits[max(earlier)]
        distance = units.count(history.timeline.places[head.hash] - max(earlier), "commit")
        text += f". The history ends at {last.short}, {distance} before it"
    yield Caveat("not measured", f"{text}.", "inferpace run")


def _cells_measured_at(history: History, head: Commit) -> Iterator[Cell]:
    index, place = history.index, history.timeline.places[head.hash]
    for key, series in history.series_of.items():
        is_idle = key in index.latest and not index.latest[key].ran
        if any(one.last == place and (is_idle or _is_whole(one, place)) for one in series):
            yield key[1]
    for key, comparisons in index.commit_comparisons.items():
        was_timed = any(one.speed for one in history.series_of.get(key, ()))
        gates = (one.record for one in comparisons if one.head == head.hash and not one.link)
        if any(_stands_for_a_run(record, was_timed=was_timed) for record in gates):
            yield key[1]
    if AsvFiles.absent(history.project.root):
        yield from (one.cell for one in index.latest.values() if one.run.head == head.hash)


def _is_whole(series: Series, place: int) -> bool:
    """Whether the last commit was checked and timed, as far as earlier ones were."""
    names = [BROKEN.name, *([series.speed.name] if series.speed else [])]
    return all(series.metrics[name].places[-1] == place for name in series.metrics.keys() & names)


def _stands_for_a_run(gate: Record, *, was_timed: bool) -> bool:
    """Whether a comparison checked its head, and timed it too if earlier commits were."""
    needs_times = was_timed and gate.ran and gate.finding is not Finding.UNCHANGED
    lacks_times = needs_times and gate.speed.name not in gate.changes
    return gate.tells_if_right and not (gate.run.arguments or lacks_times)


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
            yield Caveat(
                "failed", f"{start}, {_listed([r.cell for r in failed])} failed: {verdicts}."
            )
        if not any(record.failed for record in records):
            yield from (Caveat("no answer", f"{start}, {why}.") for why in uncompared(records, ()))


def _is_of_today(history: History, comparison: list[Record]) -> bool:
    """Whether it is of the checked-out commit, or of none and the last thing that was measured."""
    first, head = comparison[0], history.timeline.head
    assert first.sides
    if commit := first.sides.head.commit:
        followed = {history.followed.get((one.machine, one.cell)) for one in comparison}
        return commit in (head and head.hash, *followed)
    runs = (one.run for one in history.index.latest.values() if one.machine == first.machine)
    return all(run.order <= first.run.order for run in runs)


def _wrong_clocks(history: History) -> Iterator[Caveat]:
    if runs := list(history.index.from_the_future.values()):
        text = (
            f"The run {runs[0].id} is dated in the future, so its clock or this one is wrong. "
            "Until that time has passed, its results give way to those of every other run."
        )
        yield Caveat("wrong clock", text)


def _listed(cells: list[Cell]) -> str:
    return ", ".join(map(str, cells)) if len(cells) <= _MOST_NAMED else f"{len(cells)} cells"
