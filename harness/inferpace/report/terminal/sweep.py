"""What `inferpace sweep` and `merge` print."""

from collections.abc import Sequence

from rich.text import Text

from inferpace import metrics, units
from inferpace.errors import Status
from inferpace.history.machines import COMPARED, MachineFigure, machine_table, rank_machines
from inferpace.report.table import by_workload, times
from inferpace.report.terminal.console import (
    console,
    say,
    say_if_busy,
    say_provenance,
    say_unanswered,
)
from inferpace.report.terminal.history import link_remarks
from inferpace.report.terminal.run import history_of
from inferpace.report.terminal.settings import show_recommendations
from inferpace.report.terminal.text_table import TextTable
from inferpace.results.maintenance import MergeResult
from inferpace.results.records import Record
from inferpace.results.run import RemoteResult


def show_remote_sweep(result: RemoteResult) -> None:
    """Print the machines side by side, then each one's recommendations and troubles."""
    cells = [record for record in result.records if not record.setting]
    _show_machines(cells)
    say_provenance(cells)
    for name, hardware in {cell.machine: cell.run.hardware for cell in cells}.items():
        say(f"{name}: {hardware}", "dim")
        show_recommendations([record for record in result.records if record.machine == name])
    for cell in cells:
        if cell.reason:
            say(f"{cell.cell} on {cell.machine}: {cell.status}: {cell.reason}")
        for remark in link_remarks(cell):
            say(f"{cell.cell} on {cell.machine}: {remark}")
    say_if_busy(cells)
    for model, note in dict.fromkeys((cell.model, note) for cell in cells for note in cell.notes):
        say(f"{model}: note: {note}")
    say_unanswered(result.unanswered)
    for failure in result.failures:
        say(f"Failed: {failure}.", "red")
    if result.resumed:
        say(f"{result.resumed} of these results are from an earlier, unfinished attempt.")
    if result.failures:
        say("The same command again measures only what is missing.")
    if cells:
        history = history_of(result.commit, result.kept_out)
        say(f"Saved to the records ({history}). `inferpace report` shows them.", "dim")


def show_merge(merged: MergeResult) -> None:
    """Print how many results were new, and which files were left out."""
    for name, count in merged.added.items():
        say(f"{name}: {units.count(count, 'new result')}")
    if merged.known:
        say(f"Here already: {units.count(merged.known, 'result')}.")
    for remark in merged.left_out:
        say(f"Left out: {remark}", "yellow")


def _measured(records: Sequence[Record]) -> list[metrics.Metric]:
    return [metric for metric in COMPARED if any(metric.name in one.metrics for one in records)]


def _show_machines(records: Sequence[Record]) -> None:
    if not records:
        return
    names = list(dict.fromkeys(record.machine for record in records))
    leading = {metric for alike in by_workload(records) for metric in _measured(alike)[:2]}
    timed = [metric for metric in COMPARED if metric in leading]
    has_speed_ups = bool(timed) and len(names) > 1
    for metric in timed or [metrics.DRIFT_MAX_ABS]:
        grid = TextTable([metric.name, *names])
        table = machine_table(records, metric)
        for cell, row in table.items():
            first = row.get(names[0]) if has_speed_ups else None
            texts = {name: _entry(figure, metric, first) for name, figure in row.items()}
            grid.add_row(Text(str(cell)), *(texts.get(name, "") for name in names))
        console().print(grid)
        if has_speed_ups and (ranking := rank_machines(table)):
            *ahead, last = ranking.places
            leads = ", ".join(f"{one.machine} {times(one.speed_up)}" for one in ahead)
            say(f"Over {units.count(ranking.cells, 'cell')}, against {last.machine}: {leads}")
        print()
    if has_speed_ups:
        say(f"×: speed-up against {names[0]}", "dim")


def _entry(figure: MachineFigure, metric: metrics.Metric, first: MachineFigure | None) -> str:
    if figure.status != Status.OK:
        return f"{figure.shown(metric)}  {figure.status}".lstrip()
    ratio = figure.speed_up_over(first)
    return figure.shown(metric) + (f"  {ratio.value:.2f}×" if ratio else "")
