"""Questions to git. Nothing here changes a branch, the index or the working tree."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from inferpace.errors import InputError

_REMOTE = re.compile(
    r"(?:(?P<scheme>https?|ssh|git)://)?(?:[^/]*@)?(?!\w*ssh\.)(?P<host>(?:[\w-]+\.)+[a-z]+)"
    r"(?(scheme)(?P<port>:\d+)?/|:/?)(?P<path>[\w.~%/-]+?)(?:\.git)?/?"
)
"""A URL, or scp's form. A user and a password are matched so that they are left behind. An alias
such as `github.com-work` is no host, and `ssh.dev.azure.com` has its pages elsewhere."""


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


@dataclass(frozen=True)
class Repository:
    """A git repository, known by the top folder of its working tree."""

    top: Path

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        """The repository that holds a folder, or None. Raises if git cannot open it."""
        try:
            return cls(Path(run_git(folder, "rev-parse", "--show-toplevel").rstrip("\n")))
        except InputError:
            markers = (place / ".git" for place in (folder, *folder.parents))
            if any(marker.is_file() or (marker / "objects").exists() for marker in markers):
                raise
            return None

    @classmethod
    def required(cls, folder: Path) -> Self:
        """The repository that holds a folder. Raises InputError if there is none."""
        if repository := cls.around(folder):
            return repository
        raise InputError(f"{folder} is in no git repository. Run `git init` first.")

    def head(self) -> str | None:
        """The hash of HEAD, or None before the first commit."""
        return run_git(self.top, "rev-list", "-1", "--ignore-missing", "HEAD", "--").strip() or None

    def is_shallow(self) -> bool:
        """Whether the clone lacks the older history."""
        return run_git(self.top, "rev-parse", "--is-shallow-repository").strip() == "true"

    def resolve(self, revision: str) -> str:
        """The hash of a revision's commit. Raises InputError if git does not know it."""
        if commit := self._object(f"{revision}^{{commit}}"):
            return commit
        if self.is_shallow():
            raise InputError(
                f"This shallow clone lacks '{revision}'. Run `git fetch --unshallow`, or check out "
                "with `fetch-depth: 0` on GitHub Actions."
            )
        raise InputError(f"Git knows no revision '{revision}'. Check its spelling, or `git fetch`.")

    def commits(self, revisions: str) -> list[str]:
        """The first-parent commits of `A..B`, or of all that leads to `B`, oldest first."""
        ends = "..".join(self.resolve(end or "HEAD") for end in revisions.split("..", 1))
        if commits := run_git(self.top, "rev-list", "--first-parent", "--reverse", ends).split():
            return commits
        raise InputError(f"There are no commits in {revisions}. Write the range as OLDER..NEWER.")

    def log(self, revisions: str = "HEAD", *, most: int = -1) -> list[Commit]:
        """The first-parent commits of `A..B` or that lead to `B`, or the last few, oldest first."""
        options = ("--first-parent", "--reverse", "--no-show-signature", "--ignore-missing", "-z")
        wanted = (f"--max-count={most}", "--format=%H %at %s", revisions, "--")
        listed = run_git(self.top, "log", *options, *wanted)
        entries = (entry.split(" ", 2) for entry in listed.split("\0") if entry)
        return [Commit(commit, int(date), subject) for commit, date, subject in entries]

    def both_ends(self, base: str, head: str, *, most: int = 10) -> list[Commit]:
        """Two commits and the last few between them, oldest first, if the clone has them."""
        between = self.log(f"{base}..{head}", most=most) if self.has_commit(base) else []
        return list(dict.fromkeys([*self.log(base, most=1), *between, *self.log(head, most=1)]))

    def commit_url(self) -> str | None:
        """The address of a commit's page at the remote, up to its hash, if that is on a host."""
        remotes = run_git(self.top, "remote").split()
        if not remotes:
            return None
        name = "origin" if "origin" in remotes else remotes[0]
        url = run_git(self.top, "remote", "get-url", "--", name).strip()
        if not (remote := _REMOTE.fullmatch(url)):
            return None
        is_web = remote["scheme"] in ("http", "https")
        scheme, port = (remote["scheme"], remote["port"] or "") if is_web else ("https", "")
        page = "commits" if remote["host"] == "bitbucket.org" else "commit"
        return f"{scheme}://{remote['host']}{port}/{remote['path']}/{page}/"

    def has_commit(self, commit: str) -> bool:
        """Whether this clone has the commit."""
        return self._object(f"{commit}^{{commit}}") is not None

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Whether `older` is `newer` or one of its ancestors."""
        return self._answer("merge-base", "--is-ancestor", older, newer) is not None

    def merge_base(self, commit: str) -> str | None:
        """Where the working tree's history left the commit's. None if they have none in common."""
        # An unfinished merge has already brought the other branch into the working tree.
        tips = [tip for name in ("HEAD", "MERGE_HEAD") if (tip := self._object(name))]
        return self._answer("merge-base", commit, *tips) if tips else None

    def has_file(self, commit: str, path: Path) -> bool:
        """Whether a commit has this path, which is relative to the top folder."""
        return self._object(f"{commit}:{path.as_posix()}") is not None

    def ignores(self, path: Path) -> bool:
        """Whether git ignores this file."""
        # Unlike `check-ignore`, this does not fail on a path in a submodule or behind a link.
        listing = ("ls-files", "--others", "--ignored", "--exclude-standard")
        return bool(run_git(self.top, *listing, "--", f":(literal){path}"))

    def files(self, *patterns: str) -> list[Path]:
        """The files of the working tree that match and are not ignored."""
        pathspecs = [f":(icase){pattern}" for pattern in patterns]
        names = run_git(self.top, "ls-files", "-zco", "--exclude-standard", "--", *pathspecs)
        return sorted(path for name in names.split("\0") if (path := self.top / name).is_file())

    def subject(self, commit: str) -> str:
        """The first line of a commit's message."""
        return self._field(commit, "%s")

    def date(self, commit: str) -> int:
        """A commit's author date, in seconds since the epoch."""
        return int(self._field(commit, "%at"))

    def uncommitted(self, used: Iterable[Path], *, but: Path) -> list[str]:
        """The changed tracked files, except Markdown and `but`, and the untracked `used` ones."""
        pathspecs = [".", ":(exclude)*.md"]
        if self.top in but.parents:
            pathspecs.append(f":(exclude,literal){but}")
        changed = run_git(self.top, "diff", "--name-only", "-z", "HEAD", "--", *pathspecs)
        tracked = set(run_git(self.top, "ls-files", "-z", "--recurse-submodules").split("\0"))
        inside = (path for path in used if path.is_relative_to(self.top) and path.is_file())
        untracked = {path.relative_to(self.top).as_posix() for path in inside} - tracked
        return sorted({*filter(None, changed.split("\0")), *untracked})

    def prefetch(self, objects: list[str]) -> None:
        """In a partial clone, get these objects in one request, as a checkout does."""
        promisors = self._answer("config", "--bool", "--get-regexp", r"^remote\..*\.promisor$")
        for remote in re.findall(r"^remote\.(.*)\.promisor true$", promisors or "", re.MULTILINE):
            with suppress(GitFailure):  # Git says so when it needs an object that is missing.
                run_git(
                    self.top,
                    *("-c", "fetch.negotiationAlgorithm=noop", "fetch", "--no-auto-gc"),
                    *("--no-tags", "--no-write-fetch-head", "--recurse-submodules=no"),
                    *("--filter=blob:none", "--stdin", "--", remote),
                    stdin="\n".join(objects),
                )

    def _field(self, commit: str, placeholder: str) -> str:
        options = ("-s", "--no-show-signature", f"--format={placeholder}")
        return run_git(self.top, "show", *options, commit).strip()

    def _object(self, name: str) -> str | None:
        return self._answer("rev-parse", "--quiet", "--verify", "--end-of-options", name)

    def _answer(self, *arguments: str) -> str | None:
        """Git's output, or None if it says no by exit code 1. Any other failure is raised."""
        try:
            return run_git(self.top, *arguments).strip()
        except GitFailure as failure:
            if failure.code == 1:
                return None
            raise


class GitFailure(InputError):
    """A git command failed. The message is git's own, which names the cause and often the fix."""

    def __init__(self, folder: Path, message: str, code: int | None = None) -> None:
        super().__init__(f"git failed in {folder}: {message}")
        self.code = code


def run_git(folder: Path, *arguments: str, stdin: str = "", **variables: str) -> str:
    """Run git in a folder with these environment variables; return its output or raise."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env=os.environ | variables,
            input=os.fsencode(stdin),
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise GitFailure(folder, "there is no git on the PATH. Install it.") from None
    if done.returncode:
        raise GitFailure(folder, os.fsdecode(done.stderr).strip(), done.returncode)
    return os.fsdecode(done.stdout)
