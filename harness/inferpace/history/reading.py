"""Reading a project's whole results folder."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from inferpace.history.following import Follower
from inferpace.history.record_index import RecordIndex, SeriesKey
from inferpace.history.series import Series, gather_series
from inferpace.history.timeline import Timeline
from inferpace.progress import Progress
from inferpace.results.asv_reader import ResultFile, read_result_files
from inferpace.results.asv_writer import AsvFiles, asv_config
from inferpace.results.identity import usual_description
from inferpace.results.records import Record, read_records
from inferpace.suite.project import Project
from inferpace.system.git import Commit, Repository

_QUICK_DRIVER = "asv-quick"


@dataclass(frozen=True)
class History:
    """All that a project's results folder holds: asv's series and the records."""

    project: Project
    repository: Repository | None
    title: str
    timeline: Timeline
    files: list[ResultFile]
    series: list[Series]
    index: RecordIndex
    follower: Follower
    damaged: dict[str, str]
    """What is wrong with each file that was left out, wholly or in part."""

    @cached_property
    def commit_url(self) -> str | None:
        """The address of a commit's page, up to its hash: asv's setting, or the remote's."""
        root = self.project.root
        stated = "" if AsvFiles.absent(root) else str(asv_config(root).show_commit_url)
        if stated.startswith(("https://", "http://")):
            return stated
        return self.repository.commit_url() if self.repository else None

    @cached_property
    def this_machine(self) -> str:
        """The name that a command without `--machine` would go by."""
        return usual_description()["machine"]

    @property
    def measured_commits(self) -> list[Commit]:
        """The commits of the timeline that have results, oldest first."""
        places = {self.timeline.places.get(file.commit) for file in self.files}
        return [commit for place, commit in enumerate(self.timeline.commits) if place in places]

    @cached_property
    def series_of(self) -> dict[SeriesKey, list[Series]]:
        """The series of each cell on each machine, without those of `asv run --quick`."""
        found: dict[SeriesKey, list[Series]] = {}
        for series in self.series:
            if series.driver != _QUICK_DRIVER:
                found.setdefault((series.machine, series.cell), []).append(series)
        return found

    def measured_at(self, record: Record) -> str | None:
        """The commit at which a record was made, even if it was followed from there."""
        origins = self.follower.origins.get((record.machine, record.cell), {})
        return record.commit and origins.get(record.commit, record.commit)

    @classmethod
    def read(cls, project: Project, progress: Progress) -> Self:
        """Read the project's results. A damaged file is noted, and raises nothing."""
        root, damaged = project.root, {}

        def on_damage(path: Path, why: str) -> None:
            damaged[os.path.relpath(path, root)] = why

        title, folder, repository = root.name, project.results, Repository.around(root)
        if not AsvFiles.absent(root):
            conf = asv_config(root)
            title, folder = conf.project, Path(conf.results_dir)
        files = read_result_files(folder, on_damage)
        timeline = Timeline(repository, {file.commit: file.date for file in files})
        index = RecordIndex(timeline)
        follower = Follower(timeline, index)
        for record in read_records(project.results, on_damage):
            follower.add(record)
            index.add(record)
        if timeline.head:
            follower.follow(project, progress)
        series = gather_series(files, timeline, follower.origins)
        return cls(project, repository, title, timeline, files, series, index, follower, damaged)
