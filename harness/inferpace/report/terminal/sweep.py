"""What `inferpace sweep` and `merge` print."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from inferpace import metrics
from inferpace.commands.merge import Merged
from inferpace.history.machines import COMPARED, standings_of
from inferpace.report.terminal.console import console, say, table
from inferpace.report.terminal.settings import show_recommendations
from inferpace.results.stored import Line

if TYPE_CHECKING:
    from inferpace.commands.sweep_remote import Swept


def show_fleet(swept: "Swept") -> None:
    cells = [line for line in swept.lines if not line.setting]
    _show_machines(cells)
    for name, hardware in {line.machine: line.run.hardware for line in cells}.items():
        say(f"{name}: {hardware}", "dim")
        show_recommendations([line for line in swept.lines if line.machine == name])
    for line in cells:
        if line.reason:
            say(f"{line.cell} on {line.machine}: {line.status}: {line.reason}")
    for model, note in dict.fromkeys((line.model, note) for line in cells for note in line.notes):
        say(f"{model}: note: {note}")
    for gap in swept.unanswered:
        say(f"No answer: {gap}.", "yellow")
    for failure in swept.failures:
        say(f"Failed: {failure}.", "red")
    if swept.resumed:
        say(f"{swept.resumed} of these results are from an earlier, unfinished attempt.")
    if swept.failures:
        say("The same command again measures only what is missing.")
    if cells:
        kept = (
            f"in the history of {swept.commit[:8]}"
            if swept.commit
            else f"no history: {swept.kept_out}"
        )
        say(f"Saved to the records ({kept}). `inferpace report` shows them.", "dim")


def show_merged(merged: Merged) -> None:
    for name, count in merged.added.items():
        say(f"{name}: {count} new results")
    if merged.known:
        say(f"{merged.known} results were here already.")
    for remark in merged.left_out:
        say(f"Left out: {remark}", "yellow")


def _show_machines(lines: Sequence[Line]) -> None:
    names = list(dict.fromkeys(line.machine for line in lines))
    timed = [m for m in COMPARED if any(m.name in line.metrics for line in lines)][:2]
    for metric in timed or [metrics.DRIFT_MAX_ABS] * bool(lines):
        grid = table([metric.name, *names])
        for cell, row in standings_of(lines, metric).items():
            shown = []
            for one in map(row.get, names):
                ratio = one and timed and len(names) > 1 and one.speed_up_over(row.get(names[0]))
                shown.append(
                    (one.shown(metric) if one else "") + (f"  {ratio:.2f}×" if ratio else "")
                )
            grid.add_row(Text(str(cell)), *shown)
        console().print(grid)
        print()
    if timed and len(names) > 1:
        say(f"×: speed-up against {names[0]}", "dim")
