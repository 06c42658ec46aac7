"""Hashing, checking and safely replacing files."""

import hashlib
import os
import platform
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from platformdirs import user_cache_path

from inferpace.errors import InputError


def cache_folder() -> Path:
    """Where downloads and environments are kept. Everything in it can be made again."""
    return Path(os.environ.get("INFERPACE_CACHE") or user_cache_path("inferpace")).absolute()


def expanded(written: str) -> Path:
    """A path as a person wrote it, with `~` and `$VARIABLES` replaced. Unknown ones stay."""
    # Path.expanduser raises for a `~name` that is no user, though a folder may be called so.
    return Path(os.path.expanduser(os.path.expandvars(written)))  # noqa: PTH111


def results_folder(root: Path, written: str, key: str) -> Path:
    """The folder that a setting means. An unset variable is refused, not made a folder's name."""
    path = expanded(written)
    for name in re.findall(r"\$\{?(\w+)", written):
        if not os.environ.get(name):
            raise InputError(f"{key} names ${name}, which is not set. Set it, or change {key}.")
    return Path(os.path.normpath(root / path))


def sha256(*paths: Path) -> str:
    """The hash of the files' contents, one after the other."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def read_text(path: Path) -> str:
    """The text of a file that a person wrote. Raises InputError unless it is UTF-8."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def require_content(path: Path) -> None:
    """Refuse a file that is missing, or is only a Git LFS pointer."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path, or restore the file.")
    with path.open("rb") as stream:
        if stream.read(64).startswith(b"version https://git-lfs."):
            raise InputError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")


def require_writable(path: Path) -> None:
    """Refuse a file that cannot be written, now rather than after all the measuring."""
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write the file {path}. Choose another place.")


@contextmanager
def drafts_in(folder: Path) -> Iterator[Path]:
    """A hidden folder for files that are not whole yet. Those of killed processes are removed."""
    folder.mkdir(parents=True, exist_ok=True)
    ours = f".writing-{zlib.crc32(platform.node().encode())}"
    for old in folder.glob(f"{ours}-*-*"):
        if not psutil.pid_exists(int(old.name.split("-")[2])):
            shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=f"{ours}-{os.getpid()}-") as name:
        yield Path(name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` in one step once it is whole."""
    with drafts_in(path.parent) as folder:
        draft = folder / "draft"
        yield draft
        with draft.open("rb") as stream:
            os.fsync(stream.fileno())
        draft.replace(path)


def append_whole(path: Path, content: bytes) -> None:
    """Add lines to a file, or if that fails, as on a full disk, leave it as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as stream:
        size, rest = stream.tell(), memoryview(content)
        try:
            while rest:
                rest = rest[stream.write(rest) :]
            os.fsync(stream.fileno())
        except BaseException:
            stream.truncate(size)
            if not size:
                path.unlink()
            raise


def write_text(path: Path, text: str) -> None:
    """Replace a file's text in one step, so that no reader sees half of it."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
