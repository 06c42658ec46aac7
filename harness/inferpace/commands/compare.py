"""`inferpace compare` and `inferpace continuous`."""

from dataclasses import replace

from inferpace.commands.recording import Referee
from inferpace.errors import InputError
from inferpace.plan.commits import Commits
from inferpace.plan.comparisons import match_sides
from inferpace.plan.narrowing import reviewed
from inferpace.plan.resolving import Options
from inferpace.plan.side_pairs import arranged
from inferpace.progress import Progress
from inferpace.results.comparison import ComparisonResult
from inferpace.suite.project import Project, require_models
from inferpace.system import machine
from inferpace.system.git import Repository


def compare(
    request: Options, base: list[str], head: list[str], progress: Progress
) -> ComparisonResult:
    """Two sets of runtimes or two backends on the same models or, without any, two models."""
    if not (base or head) and len(request.models) != 2:
        raise InputError("Give two models to compare, or two runtimes with --base and --head.")
    if request.bounds and not request.judged:
        raise InputError("--bound is about outputs. Add drift to --only.")
    referee = Referee(request, Project.find(request.suite), progress, "compare")
    with arranged(request, base, head, progress.announce) as sides:
        return referee.compare(sides.base, sides.head, sides.matches())


def continuous(
    request: Options, base: str, head: str | None, progress: Progress, *, accept_baseline: bool
) -> ComparisonResult:
    """Two commits. Without a head, the working tree against the commit at which it left `base`."""
    commits = Commits.here(request.suite)
    project, repository = commits.working_tree, commits.repository
    last = repository.resolve(head) if head else None
    first, notes = _base_commit(repository, base, last)
    referee = Referee(request, project, progress, "continuous", notes)
    announce, judged = progress.announce, request.judged
    with (
        commits.side(first, request, announce, judged=judged) as before,
        commits.side(last, request, announce, judged=judged) as after,
    ):
        require_models(request.models, before.selection.project, after.selection.project)
        with machine.exclusively(announce):
            matches = match_sides(before, after, judge=None if accept_baseline else before)
            matches = reviewed(matches, before, after, accepted=accept_baseline)
            if not (last or repository.uncommitted(project.consulted, but=project.results)):
                after = replace(after, commit=repository.head())
            return referee.compare(before, after, matches)


def _base_commit(repository: Repository, base: str, head: str | None) -> tuple[str, list[str]]:
    """The commit to compare against, and what the summary must say about it."""
    named = repository.resolve(base)
    if head:
        in_line = repository.is_ancestor(named, head) or repository.is_ancestor(head, named)
        if in_line or repository.is_shallow():
            return named, []
        return named, [f"{base} is no ancestor of the head, so its own changes count in reverse"]
    fork = repository.merge_base(named)
    if not fork and repository.is_shallow():
        raise InputError(
            f"This shallow clone lacks the merge base with {base}. Run `git fetch --unshallow`, "
            f"or compare exactly two commits: `inferpace continuous {base} HEAD`."
        )
    if not fork or fork == named:
        return named, []
    return fork, [f"{base} has moved on, so the base is the merge base with it, {fork[:8]}"]
