"""`inferpace continuous`: the gate between two commits."""

from dataclasses import replace

from inferpace.commands.recording import compare_sides, comparison_record
from inferpace.errors import InputError
from inferpace.plan.commits import Commits
from inferpace.plan.comparisons import plan_sides, sparing_unchanged
from inferpace.plan.narrowing import with_narrowings
from inferpace.plan.options import Options
from inferpace.progress import Progress
from inferpace.results.comparison import ComparisonResult
from inferpace.suite.project import require_models
from inferpace.system import machine
from inferpace.system.git import Repository


def continuous(
    options: Options, base: str, head: str | None, progress: Progress, *, accept_baseline: bool
) -> ComparisonResult:
    """Compare two commits or, without a head, the working tree with where it left `base`."""
    commits = Commits.here(options.suite)
    project, repository = commits.working_tree, commits.repository
    last = repository.resolve(head) if head else None
    first, notes = _base_commit(repository, base, last)
    record = comparison_record(project, options, "continuous", repository.head())
    with (
        commits.side(first, options, progress) as before,
        commits.side(last, options, progress) as after,
    ):
        require_models(options.models, before.resolved.project, after.resolved.project)
        with machine.exclusively(progress.announce):
            plans = plan_sides(before, after, judge=None if accept_baseline else before)
            plans = with_narrowings(plans, before, after, accepted=accept_baseline)
            if not options.times_unchanged:
                plans = list(map(sparing_unchanged, plans))
            if not (last or repository.uncommitted(project.consulted, but=project.results)):
                after = replace(after, commit=repository.head())
            return compare_sides(
                before,
                after,
                plans,
                record,
                progress,
                notes=notes,
                commits=repository.both_ends(first, after.commit or "HEAD"),
                commit_url=repository.commit_url(),
            )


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
