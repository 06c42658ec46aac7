"""The worker's own side: answer one JSON line with another until the parent goes away.

This file is run as a script by an interpreter that need not have inferpace installed.
"""

import ctypes
import importlib.util
import json
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_REASON_LENGTH = 300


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


def gist(error: Exception) -> str:
    """A runtime's message on one line, without its trail of source files."""
    text = re.sub(
        r"Exception from \S+|Check '.*?' failed at \S+|OpenCV\(\S+\) \S+ error:"
        r"|\[ONNXRuntimeError\] : \d+ :|Load model from .*? failed:"
        r"|/\S+\.(?:cc|cpp|h):\d+(?: .*?\)(?: const)? )?|^>",
        " ",
        str(error),
        flags=re.MULTILINE,
    )
    text = " ".join(text.split()) or type(error).__name__
    return text if len(text) <= _REASON_LENGTH else text[: _REASON_LENGTH - 1] + "…"


def serve(backend: str) -> None:
    from inferpace.backends import load_backend
    from inferpace.errors import CellFailure, InputError, Status
    from inferpace.measuring.probe import Probe

    # Runtimes print to standard output, so the answers move out of their way.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    rejections: tuple[type[Exception], ...] = ()
    with suppress(CellFailure):
        # Before the first command, so that workers started together import together.
        rejections = load_backend(backend).errors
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
        except rejections as error:
            # To reject a model is fair. To fail after having run it is a fault.
            status = Status.UNSUPPORTED if command == "load" else Status.CRASHED
            answer = {"status": status, "reason": gist(error)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    die_with_parent(int(sys.argv[2]))
    import_harness()
    serve(sys.argv[1])
