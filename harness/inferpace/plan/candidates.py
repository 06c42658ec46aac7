"""What `inferpace bisect` searches: commits, or the releases of one runtime."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from inferpace.errors import InputError
from inferpace.plan.commits import Commits
from inferpace.plan.resolving import Options, select
from inferpace.plan.sides import Side
from inferpace.progress import Announce
from inferpace.suite.project import Project, require_models
from inferpace.system.environments import releases_between
from inferpace.system.requirements import RequirementLine
from inferpace.system.scratch import scratch_folder


@dataclass(frozen=True)
class Candidates:
    kind: str
    names: list[str]
    """From the good end to the bad one, both included."""
    side: Callable[[str], AbstractContextManager[Side]]
    describe: Callable[[str], str]
    project: Project


def candidates(
    request: Options, good: str, bad: str, announce: Announce
) -> AbstractContextManager[Candidates]:
    if "==" in good or "==" in bad:
        return _releases(request, good, bad, announce)
    return nullcontext(_commits(request, good, bad, announce))


def _commits(request: Options, good: str, bad: str, announce: Announce) -> Candidates:
    commits = Commits.here(request.suite)
    require_models(request.models, commits.working_tree)
    repository = commits.repository
    first, last = repository.resolve(good), repository.resolve(bad)
    if first == last or not repository.is_ancestor(first, last):
        raise InputError(f"{good} is not before {bad}. Name the older, good commit first.")
    return Candidates(
        "commit",
        [first, *repository.commits(f"{first}..{last}")],
        lambda commit: commits.side(commit, request, announce, judged=request.judged),
        lambda commit: f"{commit[:8]} ({repository.subject(commit)})",
        commits.working_tree,
    )


@contextmanager
def _releases(request: Options, good: str, bad: str, announce: Announce) -> Iterator[Candidates]:
    (package, first), (other, last) = _release(good), _release(bad)
    if package != other or first == last:
        raise InputError("Name two different releases of the same package.")
    project = Project.find(request.suite)
    with scratch_folder() as scratch:
        side = Side.of("", select(project, request), scratch, announce, judged=request.judged)
        announce(f"Listing the releases of {package}")
        options = [line for line in side.runtimes.lines or () if not line.requirement]
        between = releases_between(package, min(first, last), max(first, last), options)
        ordered = [first, *sorted(between, reverse=last < first), last]

        def under(release: str) -> AbstractContextManager[Side]:
            return nullcontext(side.under([release]).narrowed())

        yield Candidates("release", [f"{package}=={v}" for v in ordered], under, str, project)


def _release(text: str) -> tuple[str, Version]:
    line = RequirementLine.parse(text, Path())
    try:
        if line.package and line.backend:
            return line.package, Version(text.partition("==")[2])
    except InvalidVersion:
        pass
    raise InputError(f"Write '{text}' as one release of a runtime, like onnxruntime==1.22.0.")
