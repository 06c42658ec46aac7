"""The order of the commits that have results."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate

from inferpace.system.git import Repository


@dataclass(frozen=True)
class Commit:
    """A commit, with its date in seconds since 1970."""

    hash: str
    date: int
    subject: str

    @property
    def short(self) -> str:
        """The first eight digits of its hash."""
        return self.hash[:8]


class Timeline:
    """The first-parent commits that lead to HEAD, oldest first. A place is an index here."""

    def __init__(self, repository: Repository | None, dates: Mapping[str, int]) -> None:
        """Place the repository's commits, and those in `dates`: the ones that have results."""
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
        times = (datetime.fromtimestamp(commit.date, UTC) for commit in self.commits)
        self.reached = list(accumulate(times, max))
        """The dates, made to rise: a rebased commit keeps its author's."""
        self.elsewhere = sorted(dates.keys() - self.places.keys())
        """The commits that have results but are not in the timeline."""
