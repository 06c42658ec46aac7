"""Questions to git. Nothing here changes the repository or its working tree."""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from inferpace.errors import InputError


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        try:
            return cls(Path(_git(folder, "rev-parse", "--show-toplevel").rstrip("\n")))
        except (InputError, FileNotFoundError):
            return None

    @classmethod
    def required(cls, folder: Path) -> Self:
        if repository := cls.around(folder):
            return repository
        raise InputError(f"{folder} is in no git repository. Run `git init` and commit the suite.")

    def head(self) -> str | None:
        """None before the first commit."""
        return _git(self.top, "rev-list", "-1", "--ignore-missing", "HEAD", "--").strip() or None

    def date(self, commit: str) -> int:
        """The author's date, in seconds."""
        return int(
            _git(self.top, "show", "--no-patch", "--no-show-signature", "--format=%at", commit)
        )

    def uncommitted(self, used: Iterable[Path], *, but: Path) -> list[str]:
        """Tracked files that changed, prose and `but` aside, and used files that git lacks."""
        changed = _git(
            self.top,
            *("diff", "--name-only", "-z", "HEAD", "--"),
            *(".", ":(exclude)*.md", f":(exclude,literal){but}"),
        )
        tracked = set(_git(self.top, "ls-files", "-z", "--recurse-submodules").split("\0"))
        inside = [
            p.relative_to(self.top) for p in used if p.is_relative_to(self.top) and p.is_file()
        ]
        untracked = {path.as_posix() for path in inside} - tracked
        return sorted({*filter(None, changed.split("\0")), *untracked})

    def export(self, commit: str, folder: Path) -> None:
        """Write the commit's files as a checkout would, so with Git LFS's real contents."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
            folder.mkdir(parents=True, exist_ok=True)
            _git(
                self.top,
                *(f"--work-tree={folder}", "-c", "core.sparseCheckout=false"),
                *("read-tree", "--reset", "-u", "--no-recurse-submodules", commit),
                **index,
            )
        for entry in _git(self.top, "ls-tree", "-r", "-z", commit).split("\0"):
            details, _, path = entry.partition("\t")
            if details.startswith("160000") and (self.top / path / ".git").exists():
                Repository(self.top / path).export(details.split()[2], folder / path)


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    done = subprocess.run(
        ["git", "--no-optional-locks", *arguments],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        raise InputError(f"git failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
