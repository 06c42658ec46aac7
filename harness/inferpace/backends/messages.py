"""Reading what a runtime says when it fails, or doubts its own results."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_REASON_LENGTH = 300
_NO_MEMORY = re.compile(
    r"bad.alloc|(?:failed to|can ?not|can't) allocate|alloc(?:ation)?_fail|insufficient memory"
    r"|out.?of.?(?:(?:device.|host.)?memory|resources)|exceeded max size of memory"
    r"|is smaller than requested bytes",
    re.IGNORECASE,
)
_NO_LIBRARY = re.compile(
    r"[\w.+-]+: cannot open shared object file|cuDNN is (?:not available|unavailable)"
)
_ADMISSION = re.compile(r"incorrect|not correct|inaccurate|wrong (result|output|value)", re.I)
_LOG_PREFIX_OR_COLOUR = re.compile(r"^.*?\[ ?W(ARN)?[:\]].*?\] |\x1b\[[\d;]*m")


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


def is_out_of_memory(error: Exception) -> bool:
    """Whether an error says that an allocation failed."""
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def missing_library(message: str) -> str | None:
    """The words in which a runtime says that it lacks a library, if it does."""
    told = _NO_LIBRARY.search(message)
    return told[0] if told else None


@contextmanager
def captured_log() -> Iterator[Callable[[], str]]:
    """Divert what native code prints during the block. Gives the function that reads it."""
    kept = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield lambda: os.pread(2, os.fstat(2).st_size, 0).decode(errors="replace")
        finally:
            os.dup2(kept, 2)
            os.close(kept)


def admissions(log: str) -> list[str]:
    """The lines of a runtime's log which say that a result is wrong, each once."""
    lines = filter(_ADMISSION.search, log.splitlines())
    return list(dict.fromkeys(_LOG_PREFIX_OR_COLOUR.sub("", line).strip() for line in lines))
