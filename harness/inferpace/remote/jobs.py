"""The jobs and files that remote machines are given, and the listener that they answer to."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import tomli_w

from inferpace.results.records import Record
from inferpace.suite.project import SUITE_FILE
from inferpace.system.files import drafts_in, sha256
from inferpace.system.serialising import UNREADABLE, loads
from inferpace.units import printable

BASE = "base/"
BASE_SUITE = BASE + SUITE_FILE
_LONGEST_TEXT = 400


@dataclass(frozen=True)
class Tree:
    """Files that travel together, and are cached under their key."""

    key: str
    files: Mapping[str, Path]
    """The local files, by their paths within the tree."""

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> Self:
        """A tree whose key is a hash of the files' names and contents."""
        listing = json.dumps(sorted((name, sha256(path)) for name, path in files.items()))
        return cls(hashlib.sha256(listing.encode()).hexdigest()[:32], files)

    def cached_in(self, cache: Path) -> Path:
        """The tree's folder in a cache, copied there now if need be."""
        folder = cache / self.key
        if not folder.exists():
            with drafts_in(cache) as drafts:
                tree = drafts / "tree"
                tree.mkdir()
                for name, path in self.files.items():
                    (tree / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, tree / name)
                if not folder.exists():
                    tree.rename(folder)
        return folder


def files_under(folder: Path) -> dict[str, Path]:
    """All the files in a folder except bytecode, by their paths within it."""
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix(): path for path in found if path.is_file()}


@dataclass(frozen=True)
class Bundle:
    """A project that needs nothing outside itself: no download, no script, no baseline run."""

    suite: dict[str, Any]
    mounts: dict[str, Tree]
    """The trees of files, by their folders in the project."""
    base_suite: dict[str, Any] | None = None
    """For a comparison, the suite of the project in the folder BASE."""

    def against(self, base: "Bundle") -> "Bundle":
        """This bundle with another one in its folder BASE."""
        mounts = {f"{BASE}{place}": tree for place, tree in base.mounts.items()}
        return Bundle(self.suite, self.mounts | mounts, base.suite)

    @property
    def identity(self) -> object:
        """Plain data that changes whenever the suite or any file does."""
        return [self.suite, {name: tree.key for name, tree in self.mounts.items()}]

    def suite_texts(self, interpreters: Mapping[str, str]) -> dict[str, str]:
        """Each suite as TOML, by its path. Interpreters go by backend, the base's after BASE."""
        own = {name: path for name, path in interpreters.items() if not name.startswith(BASE)}
        texts = {SUITE_FILE: tomli_w.dumps(self.suite | {"interpreters": own})}
        if self.base_suite:
            others = interpreters.keys() - own.keys()
            paths = {
                name.removeprefix(BASE): str(Path("..", interpreters[name])) for name in others
            }
            texts[BASE_SUITE] = tomli_w.dumps(self.base_suite | {"interpreters": paths})
        return texts


class Listener(Protocol):
    """Receives what comes from one host, or from the nodes with one feature."""

    def announce(self, activity: str) -> None:
        """Take the name of an activity that the machine, or the command on it, has begun."""

    def note_output(self, text: str) -> None:
        """Take a line that the command or the login printed. The last may say why it failed."""

    def receive(self, text: bytes) -> None:
        """Take a line of a record. Raises Lost if it is none."""

    def fail(self, why: str) -> None:
        """Take the reason why the machine cannot go on."""


@dataclass(frozen=True)
class RemoteJob:
    """The command that one host, or the nodes with one feature, are to run on some models."""

    name: str
    options: Sequence[str]
    """The command and its options."""
    models: Sequence[str]
    listener: Listener

    def arguments(self, models: Sequence[str]) -> list[str]:
        """The arguments with which Python runs the command on these models."""
        return ["-m", "inferpace", *self.options, f"--machine={self.name}", "--", *models]


class Lost(Exception):
    """A machine cannot go on. The others do."""


def received_record(text: bytes) -> Record:
    """The record in a line that a machine sent. Raises Lost if it holds none."""
    try:
        return loads(text, Record)
    except UNREADABLE as error:
        raise Lost(f"it sent a record that cannot be read: {error}") from None


def sanitised(text: str) -> str:
    """A machine's words, short and safe enough to show."""
    return printable(text).strip()[:_LONGEST_TEXT]
