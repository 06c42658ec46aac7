"""The results of the commands that time nothing: `baseline`, `init` and `merge`."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from inferpace.errors import ExitCode
from inferpace.results.base import CommandResult


class PinState(StrEnum):
    """How a model stands to its pin."""

    PINNED = "pinned"
    MODEL_CHANGED = "model changed"
    MISSING = "not pinned"
    INVALID = "invalid"
    UNAVAILABLE = "unavailable"
    LEFT_OUT = "left out"


@dataclass(frozen=True)
class PinReport:
    """The state of one model's pin."""

    model: str
    state: PinState
    details: list[str]


@dataclass
class BaselineResult(CommandResult):
    """The result of `baseline pin` and `baseline status`."""

    pins: list[PinReport]

    @property
    def exit_code(self) -> ExitCode:
        states = {pin.state for pin in self.pins}
        if PinState.INVALID in states:
            return ExitCode.MISTAKE
        return ExitCode.of(False, states - {PinState.PINNED, PinState.MODEL_CHANGED})


@dataclass
class InitResult(BaselineResult):
    """The result of `init`: its pins, and the files that it wrote or found."""

    root: Path
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


@dataclass
class MergeResult(CommandResult):
    """The result of `merge`."""

    added: Counter[str] = field(default_factory=Counter)
    """The number of new cells, by machine."""
    known: int = 0
    left_out: list[str] = field(default_factory=list)

    json_keys = ("added", "known", "left_out")

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(False, self.left_out)
