"""What `inferpace bisect` searches: commits, or the releases of one runtime."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from inferpace.errors import InputError
from inferpace.plan.commits import Commits
from inferpace.plan.options import Options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import Side, make_side, on_named_runtimes, under
from inferpace.progress import Progress
from inferpace.suite.project import Project, require_models
from inferpace.system.environments import releases_between
from inferpace.system.requirements import RequirementLine
from inferpace.system.scratch import scratch_folder


@dataclass(frozen=True)
class Candidates:
    """The commits or releases to search, and the way from each to its side."""

    kind: str
    names: list[str]
    """From the good end to the bad one, both included."""
    side: Callable[[str], AbstractContextManager[Side]]
    describe: Callable[[str], str]
    project: Project


def candidates(
    options: Options, good: str, bad: str, progress: Progress
) -> AbstractContextManager[Candidates]:
    """The candidates between two ends, which are releases if either has `==`."""
    if "==" in good or "==" in bad:
        return _releases(options, good, bad, progress)
    return nullcontext(_commits(options, good, bad, progress))


def _commits(options: Options, good: str, bad: str, progress: Progress) -> Candidates:
    commits = Commits.here(options.suite)
    require_models(options.models, commits.working_tree)
    repository = commits.repository
    first, last = repository.resolve(good), repository.resolve(bad)
    if first == last or not repository.is_ancestor(first, last):
        raise InputError(f"{good} is not before {bad}. Name the older, good commit first.")
    return Candidates(
        "commit",
        [first, *repository.commits(f"{first}..{last}")],
        lambda commit: commits.side(commit, options, progress),
        lambda commit: f"{commit[:8]} ({repository.subject(commit)})",
        commits.working_tree,
    )


@contextmanager
def _releases(options: Options, good: str, bad: str, progress: Progress) -> Iterator[Candidates]:
    (package, first), (other, last) = _release(good), _release(bad)
    if package != other or first == last:
        raise InputError("Name two different releases of the same package.")
    project = Project.find(options.suite)
    with scratch_folder() as scratch:
        side = make_side(resolve(project, options), scratch, progress)
        progress.announce(f"Listing the releases of {package}")
        index_lines = [line for line in side.runtimes.lines or () if not line.requirement]
        between = releases_between(package, min(first, last), max(first, last), index_lines)
        ordered = [first, *sorted(between, reverse=last < first), last]

        def side_of(release: str) -> AbstractContextManager[Side]:
            return nullcontext(on_named_runtimes(under(side, (release,))))

        yield Candidates("release", [f"{package}=={v}" for v in ordered], side_of, str, project)


def _release(text: str) -> tuple[str, Version]:
    line = RequirementLine.parse(text, Path())
    try:
        if line.package and line.runtime:
            return line.package, Version(text.partition("==")[2])
    except InvalidVersion:
        pass
    raise InputError(f"Write '{text}' as one release of a runtime, like onnxruntime==1.22.0.")
