"""The table of `inferpace history`."""

from collections import Counter

from inferpace.commands.history import Filled
from inferpace.report.terminal.console import console, say, table


def show(filled: Filled) -> None:
    grid = table(["commit", "subject", "cells"])
    for visit in filled.visits:
        counts = Counter(outcome.status for outcome in visit.outcomes)
        measured = ", ".join(f"{count} {status}" for status, count in counts.items())
        otherwise = "could not be measured" if visit.unanswered else "nothing was missing"
        grid.add_row(visit.commit[:8], visit.subject, measured or visit.remark or otherwise)
    console().print(grid)
    print()
    for visit in filled.visits:
        remarks = [f"{o.cell}: {o.status}: {o.reason}" for o in visit.outcomes if o.reason]
        for remark in remarks + visit.unanswered:
            say(f"{visit.commit[:8]}: {remark}")
    say("`inferpace report` draws the history.", "dim")
