"""The order of the commits that have results."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate

from inferpace.system.git import Repository


@dataclass(frozen=True)
class Commit:
    hash: str
    date: int
    subject: str

    @property
    def short(self) -> str:
        return self.hash[:8]


class Timeline:
    """The first-parent commits that lead to HEAD, oldest first."""

    def __init__(self, repository: Repository | None, dates: Mapping[str, int]) -> None:
        """`dates` are those of the commits with results."""
        known = [Commit(*entry) for entry in repository.log()] if repository else []
        hashes = {commit.hash for commit in known}
        # What a shallow clone or a bare folder of results has lost can only be placed by its date.
        lost = [
            Commit(commit, date, "")
            for commit, date in dates.items()
            if commit not in hashes and (not known or date < known[0].date)
        ]
        self.commits = sorted(lost, key=lambda commit: commit.date) + known
        self.places = {commit.hash: place for place, commit in enumerate(self.commits)}
        self.reached = list(
            accumulate((datetime.fromtimestamp(c.date, UTC) for c in self.commits), max)
        )
        """The dates, made to rise: a rebased commit keeps its author's."""
        self.elsewhere = sorted(dates.keys() - self.places.keys())
