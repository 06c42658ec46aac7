"""The program's entry point: signals, output streams, and the exit code of every way to end.

It imports little, so that Ctrl-C is handled from the first moments on.
"""

import atexit
import gc
import io
import signal
import sys
from typing import TYPE_CHECKING, NoReturn, TextIO

from inferpace.errors import ExitCode, InputError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class _Output(io.FileIO):
    """Drops what its reader no longer wants, so that `| head` changes no exit code."""

    _has_failed = False

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return len(memoryview(data)) if self._has_failed else super().write(data)
        except OSError as error:
            self._has_failed = True
            if isinstance(error, BrokenPipeError):
                return len(memoryview(data))
            raise


class _Interrupts:
    """Turns Ctrl-C and SIGTERM into KeyboardInterrupt, which clears workers and folders away."""

    def __init__(self) -> None:
        self.received = False
        signal.signal(signal.SIGTERM, self._interrupt)
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, self._interrupt)

    def _interrupt(self, *_: object) -> NoReturn:
        self.received = True
        raise KeyboardInterrupt


def main() -> None:
    """Run the command line, and turn every way in which it can end into an exit code."""
    if sys.platform == "win32":
        _refuse("inferpace suspends processes with POSIX signals. On Windows, run it in WSL.")
    # Looking for garbage among the imported modules, also at the exit, would take 0.1 s.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    interrupts = _Interrupts()
    try:
        sys.stdout, sys.stderr = _reopened(sys.stdout), _reopened(sys.stderr)
        from inferpace.cli.commands import app

        app(prog_name="inferpace")
    except (KeyboardInterrupt, Exception) as error:  # noqa: BLE001 - Python's own exit code is 1
        # A library that is interrupted while it is imported may raise any other error.
        if interrupts.received:
            sys.exit(ExitCode.INTERRUPTED)
        if isinstance(error, InputError):
            _refuse(str(error))
        if isinstance(error, OSError):
            _refuse(f"{error}. Check that place's permissions and free space.")
        sys.excepthook(*sys.exc_info())
        sys.exit(ExitCode.NO_ANSWER)


def _reopened(stream: TextIO | None) -> TextIO:
    """The stream, made to outlast its reader and to escape what its encoding lacks."""
    if stream is None:  # The caller has closed it.
        return io.StringIO()
    buffer = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)


def _refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(ExitCode.MISTAKE)
