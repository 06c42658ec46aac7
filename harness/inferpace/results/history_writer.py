"""Whether a run measures exactly the commit that is checked out, and so enters its history."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from inferpace.cells import Cell
from inferpace.metrics import Metric
from inferpace.plan.sides import Side
from inferpace.results.asv_writer import AsvFiles
from inferpace.results.stored import StoredCell
from inferpace.suite.project import SUITE_FILE
from inferpace.system.git import GitFailure, Repository


class HistoryWriter:
    def __init__(self, side: Side, *, judged: bool) -> None:
        """Make it once the models are prepared: only then is it known which files they use."""
        selection = side.selection
        unpinned = side.subjects.first_unpinned(selection.models) if judged else None
        self._project = project = selection.project
        self._repository: Repository | None = None
        self.head: str | None = None
        try:
            self._repository = Repository.around(project.root)
            self.head = self._repository.head() if self._repository else None
            self.kept_out = next(iter(selection.departures), None) or self._obstacle(side, unpinned)
        except GitFailure as failure:
            self.kept_out = str(failure)  # Measuring needs no git.
        self._files = None if self.kept_out else AsvFiles(project.root)
        self._cells = {cell for model in selection.models for cell in selection.cells(model)}

    @property
    def commit(self) -> str | None:
        return None if self.kept_out else self.head

    def commit_for(self, cell: Cell) -> str | None:
        return self.commit if cell in self._cells else None

    def look_again(self) -> None:
        repository, results = self._repository, self._project.results
        if (
            repository
            and self.commit
            and (repository.head() != self.head or repository.uncommitted([], but=results))
        ):
            self.kept_out = "the repository changed during the run"

    def load(self, machine: Mapping[str, str]) -> Any:
        """The machine's results so far, or None. Refuses a damaged file."""
        if not (self._files and self._repository and self.commit):
            return None
        return self._files.load(machine, self.commit, self._repository.date(self.commit))

    def enter(
        self, machine: Mapping[str, str], cells: Sequence[StoredCell], wanted: Collection[Metric]
    ) -> None:
        if self._files and (own := [one for one in cells if self.commit_for(one.cell)]):
            self._files.add(self.load(machine), own, wanted)

    def _obstacle(self, side: Side, unpinned: str | None) -> str | None:
        project = self._project
        if why := AsvFiles.absent(project.root):
            return why
        if not (self._repository and self.head):
            return "there is no git commit"
        used = [project.root / SUITE_FILE, *project.consulted]
        if files := self._repository.uncommitted(used, but=project.results):
            return f"{files[0]} is not committed"
        for model in side.selection.models:
            subject = side.subject(model)
            if subject and (path := subject.stray_file(self._repository.top)):
                return f"{path} lies outside the repository, and no pin or `sha256` has its hash"
        return unpinned and f"{unpinned} has no pinned baseline"
