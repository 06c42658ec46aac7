"""Folders for a command's temporary files, which do not outlive it even if it is killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "inferpace-temporary-"
_IN_USE = "in-use.lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder that receives every temporary file made inside the block.

    Its owner holds a lock in it. A folder whose lock is free was left by a killed command, and
    is removed here.
    """
    parent = tempfile.gettempdir()
    for left in Path(parent).glob(f"{_PREFIX}*"):
        # Skipped if it is in use, or another user's.
        with suppress(OSError), FileLock(left / _IN_USE, blocking=False):
            shutil.rmtree(left)
    unlocked = Path(tempfile.mkdtemp()).resolve()
    with FileLock(unlocked / _IN_USE):
        # Named only now, so that no other command takes it for a leftover.
        folder = unlocked.rename(unlocked.with_name(_PREFIX + unlocked.name))
        tempfile.tempdir = str(folder)
        try:
            yield folder
        finally:
            tempfile.tempdir = parent
            shutil.rmtree(folder, ignore_errors=True)
