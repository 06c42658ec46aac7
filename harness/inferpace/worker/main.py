"""The worker's own side: answer one JSON line with another until the parent goes away.

This file is run as a script by an interpreter that need not have inferpace installed.
"""

import ctypes
import errno
import importlib.util
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int) -> None:
    """Only the kernel can end a worker that is suspended or hung when its parent is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit(1)


def import_harness() -> None:
    """Import this package alone: its folder may also hold the harness's own runtimes."""
    spec = importlib.util.spec_from_file_location(
        "inferpace", Path(__file__).parents[1] / "__init__.py"
    )
    assert spec and spec.loader
    sys.modules["inferpace"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def serve(backend: str) -> None:
    from inferpace.backends import load_backend
    from inferpace.backends.messages import gist, is_out_of_memory
    from inferpace.errors import CellFailure, InputError, Status
    from inferpace.worker.probe import Probe

    # Runtimes print to standard output, so the answers move out of their way.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    rejections: tuple[type[Exception], ...] = (MemoryError,)
    with suppress(CellFailure):
        # Before the first command, so that workers started together import together.
        rejections += load_backend(backend).errors
    probe = None
    for line in sys.stdin:
        command, arguments = json.loads(line)
        answer: dict[str, Any]
        try:
            probe = probe or Probe(backend)
            answer = {"value": getattr(probe, command)(*arguments)}
        except InputError as error:
            answer = {"mistake": str(error)}
        except CellFailure as failure:
            answer = {"status": failure.status, "reason": failure.reason}
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            answer = {"mistake": "The temporary folder is full. Make room, or set TMPDIR."}
        except rejections as error:
            # To reject a model is fair. To fail after having run it is a fault.
            status = Status.UNSUPPORTED if command == "load" else Status.CRASHED
            reason = gist(error)
            if is_out_of_memory(error):
                status, reason = Status.CRASHED, f"out of memory during '{command}': {reason}"
            answer = {"status": status, "reason": reason}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    die_with_parent(int(sys.argv[2]))
    import_harness()
    serve(sys.argv[1])
