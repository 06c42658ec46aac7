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
        raise InputError(f"{folder} is in no git repository. Run `git init` first.")

    def head(self) -> str | None:
        """None before the first commit."""
        return _git(self.top, "rev-list", "-1", "--ignore-missing", "HEAD", "--").strip() or None

    def resolve(self, revision: str) -> str:
        if commit := self._answer(
            "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        ):
            return commit.strip()
        if _git(self.top, "rev-parse", "--is-shallow-repository").strip() == "true":
            raise InputError(
                f"This shallow clone lacks '{revision}'. Run `git fetch --unshallow`, or check out "
                "with `fetch-depth: 0` on GitHub Actions."
            )
        raise InputError(f"Git knows no revision '{revision}'. Check its spelling, or `git fetch`.")

    def commits(self, revisions: str) -> list[str]:
        """The first-parent commits of `A..B`, or of all that leads to `B`, oldest first."""
        ends = "..".join(self.resolve(end or "HEAD") for end in revisions.split("..", 1))
        if commits := _git(self.top, "rev-list", "--first-parent", "--reverse", ends).split():
            return commits
        raise InputError(f"There are no commits in {revisions}. Write the range as OLDER..NEWER.")

    def log(self) -> list[tuple[str, int, str]]:
        """Hash, date and subject of the first-parent commits that lead to HEAD, oldest first."""
        listed = self._answer(
            *("log", "--first-parent", "--reverse", "--no-show-signature", "-z"),
            *("--format=%H %at %s", "HEAD", "--"),
        )
        entries = (entry.split(" ", 2) for entry in (listed or "").split("\0") if entry)
        return [(commit, int(date), subject) for commit, date, subject in entries]

    def has_commit(self, commit: str) -> bool:
        return self._answer("cat-file", "-e", f"{commit}^{{commit}}") is not None

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self._answer("merge-base", "--is-ancestor", older, newer) is not None

    def has_file(self, commit: str, path: Path) -> bool:
        return self._answer("cat-file", "-e", f"{commit}:{path.as_posix()}") is not None

    def ignores(self, path: Path) -> bool:
        return self._answer("check-ignore", "--", str(path)) is not None

    def files(self, *patterns: str) -> list[Path]:
        """The files of the working tree that match and are not ignored."""
        pathspecs = [f":(icase){pattern}" for pattern in patterns]
        names = _git(self.top, "ls-files", "-zco", "--exclude-standard", "--", *pathspecs)
        return sorted(path for name in names.split("\0") if (path := self.top / name).is_file())

    def subject(self, commit: str) -> str:
        return self._field(commit, "%s")

    def date(self, commit: str) -> int:
        """The author's date, in seconds."""
        return int(self._field(commit, "%at"))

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
            folder.mkdir(parents=True, exist_ok=True)
            _git(
                self.top,
                *(f"--work-tree={folder}", "-c", "core.sparseCheckout=false"),
                *("read-tree", "--reset", "-u", "--no-recurse-submodules", commit),
                GIT_INDEX_FILE=str(Path(scratch, "index")),
                GIT_LFS_SKIP_SMUDGE="0",
            )
        for entry in _git(self.top, "ls-tree", "-r", "-z", commit).split("\0"):
            details, _, path = entry.partition("\t")
            if details.startswith("160000") and (self.top / path / ".git").exists():
                Repository(self.top / path).export(details.split()[2], folder / path)

    def _field(self, commit: str, placeholder: str) -> str:
        shown = _git(
            self.top, "show", "-s", "--no-show-signature", f"--format={placeholder}", commit
        )
        return shown.strip()

    def _answer(self, *arguments: str) -> str | None:
        """None if git says no."""
        try:
            return _git(self.top, *arguments)
        except InputError:
            return None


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
