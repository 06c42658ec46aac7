"""The worker's side of the calls: it answers one line of JSON with another."""

import errno
import json
import os
import pkgutil
import sys
from dataclasses import asdict, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_type_hints

from inferpace.backends.base import Backend
from inferpace.backends.messages import gist, is_out_of_memory, missing_library
from inferpace.errors import CellFailure, InputError, Status, unavailable
from inferpace.worker.probe import Probe


def serve(name: str, implementation: str, runtime_module: str) -> None:
    """Answer the calls on standard input, for the backend of that name."""
    # Runtimes print to standard output, so the answers move out of their way.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        # Before the first call, so that workers which are started together import together.
        backend_class = _imported(name, implementation, runtime_module)
    except CellFailure as failure:
        for _ in sys.stdin:
            print(json.dumps(_failed(failure)), file=answers, flush=True)
        return
    probe = Probe(backend_class)
    for line in sys.stdin:
        answer = _answer(probe, backend_class, *json.loads(line))
        print(json.dumps(answer, default=asdict), file=answers, flush=True)


def _imported(name: str, implementation: str, runtime_module: str) -> type[Backend]:
    try:
        backend_class: type[Backend] = pkgutil.resolve_name(implementation)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == runtime_module:
            raise unavailable(f"{name} is not installed for {sys.executable}") from None
        raise CellFailure(Status.CRASHED, f"{name} cannot be imported: {error}") from None
    return backend_class


def _answer(probe: Probe, backend: type[Backend], name: str, arguments: list[Any]) -> object:
    method = getattr(probe, name)
    rejections: tuple[type[Exception], ...] = (MemoryError, *backend.errors)
    try:
        return {"value": method(*map(_typed, get_type_hints(method).values(), arguments))}
    except InputError as error:
        return {"mistake": str(error)}
    except CellFailure as failure:
        return _failed(failure)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return {"mistake": "The temporary folder is full. Make room, or set TMPDIR."}
    except rejections as error:
        if is_out_of_memory(error):
            return {"out_of_memory": f"out of memory during '{name}': {gist(error)}"}
        if lack := missing_library(str(error)):
            return _failed(unavailable(f"the runtime lacks a library: {lack}"))
        # To reject a model is fair. To fail after having run it is a fault.
        is_starting = name in (Probe.compile.__name__, Probe.first_calls.__name__)
        status = Status.UNSUPPORTED if is_starting else Status.CRASHED
        return _failed(CellFailure(status, gist(error)))


def _typed(kind: Any, plain: Any) -> object:
    """An argument in the type that its parameter declares. A worker has no library for this."""
    for choice in get_args(kind) if isinstance(kind, UnionType) else [kind]:
        if isinstance(choice, type) and is_dataclass(choice) and plain is not None:
            fields = get_type_hints(choice)
            return choice(**{name: _typed(fields[name], value) for name, value in plain.items()})
    return Path(plain) if kind is Path else plain


def _failed(failure: CellFailure) -> object:
    return {"status": failure.status, "reason": failure.reason}
