"""What a fleet is told to do, and how it answers."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import tomli_w

from inferpace.system.files import drafts_in, sha256


@dataclass(frozen=True)
class Tree:
    """Files that travel together, and are cached under their key."""

    key: str
    files: Mapping[str, Path]
    """By their paths within the tree."""

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> Self:
        listing = json.dumps(sorted((name, sha256(path)) for name, path in files.items()))
        return cls(hashlib.sha256(listing.encode()).hexdigest()[:32], files)

    def cached_in(self, cache: Path) -> Path:
        if not (folder := cache / self.key).exists():
            with drafts_in(cache) as drafts:
                (tree := drafts / "tree").mkdir()
                for name, path in self.files.items():
                    (copy := tree / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, copy)
                if not folder.exists():
                    tree.rename(folder)
        return folder


def files_under(folder: Path) -> dict[str, Path]:
    found = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path.relative_to(folder).as_posix(): path for path in found}


@dataclass(frozen=True)
class Bundle:
    """A project that needs nothing outside itself: no download, no script, no baseline run."""

    suite: dict[str, Any]
    mounts: dict[str, Tree]
    """By the folder that each one is."""

    @property
    def identity(self) -> object:
        return [self.suite, {name: tree.key for name, tree in self.mounts.items()}]

    def suite_text(self, interpreters: Mapping[str, str]) -> str:
        return tomli_w.dumps(self.suite | {"interpreters": dict(interpreters)})


class Listener(Protocol):
    """For one host, or one kind of node."""

    def announce(self, activity: str) -> None:
        """The machine, or the command on it, has begun a new activity."""

    def overhear(self, text: str) -> None:
        """A line that the command or the login printed. The last may say why it failed."""

    def receive(self, text: bytes) -> None:
        """A line of a record. Raises Lost if it is none."""

    def fail(self, why: str) -> None: ...


@dataclass(frozen=True)
class RemoteJob:
    name: str
    options: Sequence[str]
    """The command and its options."""
    models: Sequence[str]
    listener: Listener

    def arguments(self, models: Sequence[str]) -> list[str]:
        return ["-m", "inferpace", *self.options, f"--machine={self.name}", "--", *models]


class Lost(Exception):
    """A machine cannot go on. The others do."""
