"""`inferpace compare` and `inferpace continuous`."""

import tempfile
from dataclasses import replace
from pathlib import Path

from inferpace import machine
from inferpace.errors import InputError
from inferpace.results.comparison import Comparison
from inferpace.suite.project import Project, require_models
from inferpace.workflows.arranging import sharing_a_baseline, two_sides
from inferpace.workflows.commits import Commits
from inferpace.workflows.matching import match_sides
from inferpace.workflows.progress import Progress
from inferpace.workflows.referee import Referee
from inferpace.workflows.selecting import Request, select
from inferpace.workflows.sides import Side


def compare(request: Request, base: list[str], head: list[str], progress: Progress) -> Comparison:
    """Two sets of runtimes or two backends on the same models or, without any, two models."""
    project = Project.find(request.suite)
    if not (base or head) and len(request.models) != 2:
        raise InputError("Give two models to compare, or two runtimes with --base and --head.")
    if request.bounds and not request.judged:
        raise InputError("--bound is about outputs. Add drift to --only.")
    with machine.exclusively(progress.announce), tempfile.TemporaryDirectory() as scratch:
        selection = select(project, request)
        if not (base or head):
            selection = sharing_a_baseline(selection)
        side = Side.asked(request, selection, Path(scratch), progress.announce)
        arranged = two_sides(request, base, head, side)
        return Referee(request, project, progress, "compare").compare(*arranged)


def continuous(
    request: Request, base: str, head: str | None, progress: Progress, *, accept_baseline: bool
) -> Comparison:
    """Two commits. Without a head, the working tree as it is."""
    commits = Commits.here(request.suite)
    first, last = commits.repository.resolve(base), head and commits.repository.resolve(head)
    announce, judged = progress.announce, request.judged
    with (
        machine.exclusively(announce),
        commits.side(first, request, announce, judged=judged) as before,
        commits.side(last, request, announce, judged=judged) as after,
    ):
        require_models(request.models, before.selection.project, after.selection.project)
        matches = match_sides(before, after, judge=None if accept_baseline else before)
        project = commits.working_tree
        if not (last or commits.repository.uncommitted(project.consulted, but=project.results)):
            after = replace(after, commit=commits.repository.head())
        return Referee(request, project, progress, "continuous").compare(before, after, matches)
