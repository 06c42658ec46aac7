"""A project as it was at a commit."""

from pathlib import Path

from inferpace.errors import InputError
from inferpace.git import Repository
from inferpace.suite.project import Project, Snapshot


def project_at(repository: Repository, commit: str, suite_file: Path, folder: Path) -> Project:
    """Export the commit into `folder`, and read its copy of the working tree's `suite_file`."""
    relative = suite_file.resolve().relative_to(repository.top)
    repository.export(commit, folder)
    if not (folder / relative).is_file():
        raise InputError(f"Commit {commit[:8]} has no {relative}. Choose a commit that has it.")
    return Project.load(folder / relative, Snapshot(folder.resolve(), repository.top))
