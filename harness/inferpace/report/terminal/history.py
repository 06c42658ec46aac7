"""The table of `inferpace history`."""

from collections import Counter

from inferpace.report.terminal.console import console, say, table
from inferpace.results.run import HistoryResult


def show_history(result: HistoryResult) -> None:
    """Print a row for each commit, and then what went wrong at any."""
    grid = table(["commit", "subject", "cells"])
    for visit in result.visits:
        counts = Counter(cell.status for cell in visit.cells)
        measured = ", ".join(f"{count} {status}" for status, count in counts.items())
        otherwise = "could not be measured" if visit.unanswered else "nothing was missing"
        grid.add_row(visit.commit[:8], visit.subject, measured or visit.remark or otherwise)
    console().print(grid)
    print()
    for visit in result.visits:
        remarks = [f"{one.cell}: {one.status}: {one.reason}" for one in visit.cells if one.reason]
        for remark in remarks + visit.unanswered:
            say(f"{visit.commit[:8]}: {remark}")
    say("`inferpace report` draws the history.", "dim")
