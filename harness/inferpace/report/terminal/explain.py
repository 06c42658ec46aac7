"""What `inferpace explain` prints."""

import math
import shlex
from collections.abc import Sequence

from rich.text import Text

from inferpace import units
from inferpace.errors import Status
from inferpace.explain.diagnosis import Culprit
from inferpace.explain.profiles import THRESHOLD, Breakdown, Shift, Shifts
from inferpace.explain.ranking import Ranking
from inferpace.explain.reproducer import SCRIPT
from inferpace.explain.result import ExplainResult, SideExplanation
from inferpace.report.terminal.console import console, say, say_unanswered
from inferpace.report.terminal.text_table import TextTable

_ROWS = 8
_NODES = 20


def show_explanation(explanation: ExplainResult) -> None:
    """Print for each cell where its drift starts and where its time goes."""
    for cell in explanation.explained:
        for side in cell.sides:
            _show_side(side, timed=side is cell.head or not cell.shifts)
        if cell.shifts:
            _show_shifts(cell.shifts)
    if made := explanation.reproducer:
        say(f"To reproduce it: python {shlex.quote(str(made.folder / SCRIPT))}")
        if not made.reproduces:
            say("That script did not show the fault when it was tried just now.", "yellow")
    elif explanation.no_reproducer:
        say(f"No reproducer was written: {explanation.no_reproducer}.")
    say_unanswered(explanation.unanswered)


def _show_side(side: SideExplanation, *, timed: bool) -> None:
    label = f"{side.label}: " if side.label else ""
    say(f"{label}{side.cell}" + (f" ({side.version})" if side.version else ""), "bold")
    if side.status is not Status.OK:
        say(f"{side.status}: {side.symptom}", "red" if side.status.is_fault else "yellow")
    elif side.judged:
        say("Nothing drifts.", "green")
    for note in side.notes:
        say(f"Note: {note}", "dim")
    if side.culprit:
        _show_culprit(side.culprit)
    if side.ranking:
        _show_ranking(side.ranking)
    if side.time and timed:
        _show_time(side.time)
    print()


def _show_culprit(culprit: Culprit) -> None:
    say(culprit.account)
    if 0 < len(culprit.nodes) <= _NODES:
        grid = TextTable(["node", "operator"])
        for row in zip(culprit.nodes, culprit.ops, strict=True):
            grid.add_row(*row)
        console().print("", grid)


def _show_ranking(ranking: Ranking) -> None:
    def size(error: float | None) -> str:
        if error is None:
            return ""
        return "malformed" if error == math.inf else units.error(error)

    grid = TextTable(["layer that adds error", "operator"], ["its own", "at the outputs"])
    for layer in ranking.layers[:_ROWS]:
        grid.add_row(layer.name, layer.op, size(layer.own), size(layer.at_outputs))
    grid.add_row(Text("the whole model", "bold"), "", "", size(ranking.whole))
    console().print("", grid)
    legend = "Each layer alone, fed FP32 values. An error is a share of the right value's length."
    say(legend, "dim")
    if left := sum(layer.at_outputs is None for layer in ranking.layers):
        say(f"The suite's `budget` ran out with {left} layers not followed to the outputs.", "dim")
    if ranking.skipped:
        say(f"{len(ranking.skipped)} layers cannot run alone, such as {ranking.skipped[0]}.", "dim")


def _show_time(time: Breakdown) -> None:
    layers = TextTable(["layer", "operator"], ["time", "share"])
    for cost in time.layers[:_ROWS]:
        layers.add_row(cost.name, cost.op, units.duration(cost.seconds), f"{cost.share:.0%}")
    ops = TextTable(["operator"], ["time", "share"])
    for cost in time.ops[:_ROWS]:
        ops.add_row(cost.op, units.duration(cost.seconds), f"{cost.share:.0%}")
    console().print("", Text("Where the time goes:", "bold"), "", layers, "", ops)


def _show_shifts(shifts: Shifts) -> None:
    over = f"over {units.count(shifts.pairs, 'pair')} of processes"
    if not (shifts.layers or shifts.ops):
        say(f"No layer or operator was seen to change by {THRESHOLD:.0%} or more, {over}.\n")
        return
    say(f"What changed in time, {over}:\n", "bold")
    _show_shift_table("operator", shifts.ops)
    _show_shift_table("layer", shifts.layers)


def _show_shift_table(title: str, shifts: Sequence[Shift]) -> None:
    grid = TextTable([title], ["base", "head", "change"], ["verdict"])
    for shift in shifts[:_ROWS]:
        times = ["" if s is None else units.duration(s) for s in (shift.base, shift.head)]
        if change := shift.change:
            grid.add_row(shift.name, *times, units.percent(change.ratio), change.verdict)
        else:
            grid.add_row(shift.name, *times, "", "gone" if shift.head is None else "new")
    if shifts:
        console().print(grid, "")
