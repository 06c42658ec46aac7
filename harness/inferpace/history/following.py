"""Following a cell by its fingerprint, once its commit is reworded, squashed or merged."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from inferpace.cells import Cell
from inferpace.errors import CellFailure, InputError
from inferpace.metrics import MetricGroup
from inferpace.plan.commits import Commits
from inferpace.plan.fingerprints import fingerprint
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.suite.project import Project
from inferpace.system.git import Repository
from inferpace.system.scratch import scratch_folder


def fingerprints_at(
    commit: str, project: Project, cells: Collection[Cell], progress: Progress
) -> Iterator[tuple[Cell, str]]:
    """The fingerprint that each cell has at a commit, but for the release of its runtime.

    A cell that cannot be prepared has none. No baseline is computed, and no runtime installed.
    """
    if not (cells and project.suite_file):
        return
    commits = Commits(Repository.required(project.root), project)
    options = parse_options(only=MetricGroup.LATENCY)
    with scratch_folder() as scratch, suppress(InputError):
        side = commits.side_in(scratch, commit, options, progress, needs_pins=True)
        for cell in cells:
            if cell.model in side.suite.models:
                with suppress(CellFailure, InputError):
                    yield cell, fingerprint(side, cell)
