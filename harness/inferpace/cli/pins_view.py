"""The table of `inferpace baseline`."""

from collections.abc import Iterable

from inferpace.cli.terminal import console, table
from inferpace.workflows.pinning import PinReport


def show(reports: Iterable[PinReport]) -> None:
    grid = table(["model", "baseline", "details"])
    for report in reports:
        grid.add_row(report.model, report.state, "\n".join(report.details))
    console().print(grid)
