"""Entering a run into the history of the checked-out commit, if it measures exactly that commit."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferpace.cells import Cell
from inferpace.metrics import Metric
from inferpace.results.asv_writer import AsvFiles
from inferpace.results.cell import CellResult
from inferpace.results.identity import Identity
from inferpace.suite.project import SUITE_FILE, Project
from inferpace.system.git import GitFailure, Repository


@dataclass(frozen=True)
class RunScope:
    """What a run measures, as far as that decides whether it belongs to a commit."""

    cells: Collection[Cell]
    wanted: Collection[Metric]
    departures: Sequence[str]
    """How the call differs from the suite."""
    unhashed: Sequence[Path]
    """The model files whose hashes neither a pin nor the suite records."""
    unpinned: str | None
    """A model whose drift is judged without a pin."""


class HistoryWriter:
    """Collects a run's cells, and writes them to asv's files in one go."""

    def __init__(self, project: Project, scope: RunScope) -> None:
        self._project, self._scope = project, scope
        self._waiting: dict[str, tuple[Identity, list[CellResult]]] = {}
        self._repository: Repository | None = None
        self.head: str | None = None
        self.kept_out: str | None = next(iter(scope.departures), None)
        """Why the run does not enter the history, if so."""
        try:
            self._repository = Repository.around(project.root)
            self.head = self._repository.head() if self._repository else None
            self.kept_out = self.kept_out or self._obstacle()
        except GitFailure as failure:
            self.kept_out = str(failure)  # Measuring needs no git.
        self._files = None if self.kept_out else AsvFiles(project.root)

    @property
    def commit(self) -> str | None:
        """The commit whose history the run enters, if any."""
        return None if self.kept_out else self.head

    def commit_for(self, result: CellResult) -> str | None:
        """The commit whose history a result enters. Other devices and settings enter none."""
        return self.commit if result.cell in self._scope.cells and not result.setting else None

    def require_readable(self, machine: Identity) -> None:
        """Refuse a damaged file now, rather than after all the measuring."""
        if self._files and self._repository and self.head:
            self._files.load(machine.described, self.head, self._repository.date(self.head))

    def add(self, machine: Identity, results: Iterable[CellResult]) -> None:
        """Take these results, unless the repository has changed while they were measured."""
        if self._repository and self.commit:
            changes = self._repository.uncommitted([], but=self._project.results)
            if changes or self._repository.head() != self.head:
                self.kept_out = "the repository changed during the run"
        if own := list(filter(self.commit_for, results)):
            self._waiting.setdefault(machine.name, (machine, []))[1].extend(own)

    def write(self) -> None:
        """Put all that was added into asv's files."""
        while self._waiting and self._files and self._repository and self.head:
            _, (machine, results) = self._waiting.popitem()
            date = self._repository.date(self.head)
            stored = self._files.load(machine.described, self.head, date)
            self._files.add(stored, results, self._scope.wanted)

    def _obstacle(self) -> str | None:
        project, scope = self._project, self._scope
        if why := AsvFiles.absent(project.root):
            return why
        if not (self._repository and self.head):
            return "there is no git commit"
        used = [project.root / SUITE_FILE, *project.consulted]
        if files := self._repository.uncommitted(used, but=project.results):
            return f"{files[0]} is not committed"
        for path in scope.unhashed:
            if not path.is_relative_to(self._repository.top):
                return f"{path} lies outside the repository, and no pin or `sha256` has its hash"
        return scope.unpinned and f"{scope.unpinned} has no pinned baseline"
