"""The table of `inferpace history`."""

from collections import Counter
from collections.abc import Iterator

from inferpace.errors import Status
from inferpace.metrics import METRICS
from inferpace.report.terminal.console import console, say
from inferpace.report.terminal.text_table import TextTable
from inferpace.results.cell import CellResult
from inferpace.results.run import HistoryResult
from inferpace.verdicts import Verdict


def show_history(result: HistoryResult) -> None:
    """Print a row for each commit, and then what went wrong at any."""
    grid = TextTable(["commit", "subject", "cells"])
    for visit in result.visits:
        counts = Counter(_state(cell, visit.commit) for cell in visit.cells)
        measured = ", ".join(f"{count} {status}" for status, count in counts.items())
        otherwise = "could not be measured" if visit.unanswered else "nothing was missing"
        grid.add_row(visit.commit[:8], visit.subject, measured or visit.remark or otherwise)
    console().print(grid)
    print()
    for visit in result.visits:
        remarks = [f"{one.cell}: {one.status}: {one.reason}" for one in visit.cells if one.reason]
        remarks += [f"{one.cell}: {words}" for one in visit.cells for words in link_remarks(one)]
        for remark in remarks + visit.unanswered:
            say(f"{visit.commit[:8]}: {remark}")
    say("`inferpace report` draws the history.", "dim")


def link_remarks(cell: CellResult) -> Iterator[str]:
    """What entering the history showed of a cell: its steps, or that it starts a new stretch."""
    if not cell.history:
        return
    for link in cell.history.links:
        ends = f"from {link.base[:8]} to {link.head[:8]}{', gradually' if link.with_anchor else ''}"
        moves = [
            f"{name} is {change.verdict}, {change.in_words(METRICS[name])}"
            for name, change in link.changes.items()
            if change.verdict in (Verdict.WORSE, Verdict.BETTER) or change.looks_worse
        ]
        if moves:
            yield f"{ends}, in turns: {'; '.join(moves)}"
    if cell.history.restart:
        yield f"its history restarts from raw times, since {cell.history.restart}"


def _state(cell: CellResult, commit: str) -> str:
    if cell.status is not Status.OK:
        return cell.status
    links = cell.history.links if cell.history else ()
    # A link may also lead from this commit to a later one, which is then the one that got worse.
    own = [link for link in links if link.head == commit]
    for verdict in (Verdict.WORSE, Verdict.BETTER):
        if any(change.verdict is verdict for link in own for change in link.changes.values()):
            return f"got {verdict}"
    return cell.finding or cell.status
