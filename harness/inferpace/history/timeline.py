"""The order of the commits that have results."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import accumulate

from inferpace.system.git import Commit, Repository


class Timeline:
    """The first-parent commits that lead to HEAD, oldest first. A place is an index here."""

    def __init__(self, repository: Repository | None, dates: Mapping[str, int]) -> None:
        """Place the repository's commits. Without any, those in `dates` go by their dates."""
        self.commits = repository.log() if repository else []
        self.head = self.commits[-1] if self.commits else None
        """The checked-out commit."""
        # A date does not tell a branch, so what a shallow clone lacks is not placed by it.
        if not self.commits:
            by_date = sorted(dates, key=dates.__getitem__)
            self.commits = [Commit(commit, dates[commit], "") for commit in by_date]
        self.places = {commit.hash: place for place, commit in enumerate(self.commits)}
        times = (datetime.fromtimestamp(commit.date, UTC) for commit in self.commits)
        self.reached = list(accumulate(times, max))
        """The dates, made to rise: a rebased commit keeps its author's."""
        self.elsewhere = sorted(dates.keys() - self.places.keys())
        """The commits that have results but are not in the timeline."""

    def is_elsewhere(self, commit: str | None) -> bool:
        """Whether this is a commit of another branch, or one that was rewritten or not fetched."""
        return commit is not None and commit not in self.places
