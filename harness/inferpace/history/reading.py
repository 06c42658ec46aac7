"""Reading a project's whole results folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from inferpace.history.record_index import RecordIndex
from inferpace.history.series import Series, gather_series
from inferpace.history.timeline import Timeline
from inferpace.results.asv_reader import ResultFile, read_result_files
from inferpace.results.asv_writer import AsvFiles, asv_config
from inferpace.results.records import read_records
from inferpace.suite.project import Project
from inferpace.system.git import Repository


@dataclass(frozen=True)
class History:
    """All that a project's results folder holds: asv's series and the records."""

    project: Project
    title: str
    timeline: Timeline
    files: list[ResultFile]
    series: list[Series]
    index: RecordIndex
    damaged: dict[str, str]
    """What is wrong with each file that was left out, wholly or in part."""

    @classmethod
    def read(cls, project: Project) -> Self:
        """Read the project's results. A damaged file is noted, and raises nothing."""
        root, damaged = project.root, {}

        def on_damage(path: Path, why: str) -> None:
            damaged[os.path.relpath(path, root)] = why

        title, folder = root.name, project.results
        if not AsvFiles.absent(root):
            conf = asv_config(root)
            title, folder = conf.project, Path(conf.results_dir)
        files = read_result_files(folder, on_damage)
        timeline = Timeline(Repository.around(root), {file.commit: file.date for file in files})
        index = RecordIndex(timeline)
        for record in read_records(project.results, on_damage):
            index.add(record)
        return cls(project, title, timeline, files, gather_series(files, timeline), index, damaged)
