"""Folders for a command's temporary files, which do not outlive it even if it is killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock

_PREFIX = "inferpace-temporary-"
_IN_USE = "in-use.lock"
# Not `tempfile.tempdir`: a program that calls inferpace has temporary files of its own.
_scratch: ContextVar[Path | None] = ContextVar("scratch", default=None)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder that also holds every `temporary_folder` made inside the block.

    Its owner holds a lock in it. A folder whose lock is free was left by a killed command, and
    is removed here.
    """
    for left in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # Skipped if it is in use, or another user's.
        with suppress(OSError), FileLock(left / _IN_USE, blocking=False):
            shutil.rmtree(left)
    unlocked = Path(tempfile.mkdtemp()).resolve()
    with FileLock(unlocked / _IN_USE):
        # Named only now, so that no other command takes it for a leftover.
        folder = unlocked.rename(unlocked.with_name(_PREFIX + unlocked.name))
        outer = _scratch.set(folder)
        try:
            yield folder
        finally:
            _scratch.reset(outer)
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder that lasts for the block, inside the command's scratch folder if there is one."""
    with tempfile.TemporaryDirectory(dir=_scratch.get()) as name:
        yield Path(name)
