"""The script that starts a worker, under an interpreter that need not have inferpace installed.

Its arguments are the backend's name, the parent's process id, and as JSON where to import from.
"""

import ctypes
import json
import os
import signal
import sys
from importlib.machinery import ModuleSpec, PathFinder

_PR_SET_PDEATHSIG = 1


class _LentPackages:
    """Finds the packages that the parent lends, and none of their neighbours.

    Their folders may also hold the parent's own runtimes, so they must stay off `sys.path`.
    """

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def _die_with_parent(parent: int) -> None:
    """Only the kernel can end a worker that is suspended or hung when its parent is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit(1)


def main(backend: str, parent: str, imports: str) -> None:
    """Serve the parent until it goes away."""
    _die_with_parent(int(parent))
    implementation, runtime_module, folders = json.loads(imports)
    sys.meta_path.insert(0, _LentPackages(folders))
    from inferpace.worker.serving import serve

    serve(backend, implementation, runtime_module)


if __name__ == "__main__":
    main(*sys.argv[1:])
