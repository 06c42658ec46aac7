"""The two ways in which work stops: the user must fix something, or one cell has no numbers."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from difflib import get_close_matches
from enum import IntEnum, StrEnum


class ExitCode(IntEnum):
    """The exit code of a command."""

    OK = 0
    FAULT = 1
    MISTAKE = 2
    NO_ANSWER = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, fault: bool, unanswered: Sized) -> "ExitCode":
        """The code of a command that ran: a fault wins over questions that are left open."""
        if fault:
            return cls.FAULT
        return cls.NO_ANSWER if unanswered else cls.OK


class Status(StrEnum):
    """How the measurement of a cell ended."""

    OK = "ok"
    DRIFTED = "drifted"
    KNOWN = "known"
    UNCHECKED = "unchecked"
    UNSUPPORTED = "unsupported"
    UNAVAILABLE = "unavailable"
    CRASHED = "crashed"
    TIMEOUT = "timeout"

    @property
    def is_fault(self) -> bool:
        """Whether the status makes the command fail."""
        return self in (Status.DRIFTED, Status.CRASHED, Status.TIMEOUT)


class InputError(Exception):
    """A wrong call, suite or input. The message names the cause and the fix."""

    @property
    def gist(self) -> str:
        """Its first line, fit to end another sentence."""
        return str(self).partition("\n")[0].rstrip(".")


class CellFailure(Exception):
    """A cell cannot be measured. The others go on."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


class UnverifiedFile(CellFailure):
    """A model's file is there, but nothing shows that it is the one that a commit meant."""

    def __init__(self, reason: str) -> None:
        super().__init__(Status.UNAVAILABLE, reason)


class OutOfMemory(CellFailure):
    """The runtime could not allocate what it needed, on the host or on its device."""

    def __init__(self, reason: str) -> None:
        super().__init__(Status.CRASHED, reason)


@contextmanager
def about(model: str) -> Iterator[None]:
    """Put the model's name before the message of any InputError in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{model}: {error}") from None


def unavailable(reason: str) -> CellFailure:
    """The failure of a cell that this machine cannot run as asked."""
    return CellFailure(Status.UNAVAILABLE, reason)


def unsupported(reason: str) -> CellFailure:
    """The failure of a cell whose model the runtime or inferpace cannot handle."""
    return CellFailure(Status.UNSUPPORTED, reason)


def quoted(names: Iterable[str]) -> str:
    """Names as a message lists them: `'a', 'b'`."""
    return ", ".join(f"'{name}'" for name in names)


def suggest(typed: str, choices: Iterable[str]) -> str:
    """The fix for a name that is not among the choices."""
    names = list(choices)
    if close := get_close_matches(typed, names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}."
