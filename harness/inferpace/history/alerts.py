"""Something that needs attention, and the command that shows it again."""

import shlex
from dataclasses import dataclass
from enum import StrEnum

from inferpace.cells import Cell
from inferpace.history.timeline import Commit
from inferpace.metrics import METRICS

_OTHER_INPUTS = (
    "--shape",
    "--inputs",
    "--expected",
    "--pytorch",
    "--labels",
    "--classes",
    "--task",
)


class AlertKind(StrEnum):
    """What an alert is about, the gravest first."""

    DRIFTED = "drifted"
    BROKEN = "broken"
    CONFIRMED = "confirmed regression"
    SUSPECTED = "suspected regression"
    CLEARED = "cleared step"
    """The history shows it, and taking turns found no change."""


@dataclass(frozen=True)
class Alert:
    """A drift, failure or regression of one cell on one machine. Its fields are JSON keys."""

    kind: AlertKind
    machine: str
    cell: Cell
    what: str
    before: Commit | None = None
    after: Commit | None = None
    """None: it was seen in the working tree, or in a run outside the history."""
    ratio: float = 1
    metrics: tuple[str, ...] = ()
    gradual: bool = False
    source: str = ""
    changes: tuple[str, ...] = ()
    """Which of the runtime, the model and the baseline changed there."""
    arguments: tuple[str, ...] = ()
    """The options under which it was seen."""
    file: str | None = None
    """What to type for a model that is not the suite's."""

    @property
    def where(self) -> str:
        """The commits between which it began, as text."""
        if self.before:
            return f"{self.before.short} → {self.after.short if self.after else 'working tree'}"
        return f"since {self.after.short}, its first result" if self.after else "in the latest run"

    @property
    def command(self) -> str:
        """The shell command that shows it again."""
        cell = self.cell
        options = ["--backend", cell.backend, "-d", cell.device]
        if groups := dict.fromkeys(METRICS[name].group for name in self.metrics):
            options += ["--only", ",".join(groups)]
        elif self.kind is AlertKind.DRIFTED:
            options += ["--only", "drift"]
        options += self.arguments
        if not self.before:
            model = self.file or cell.model
            last = ["--", model] if model.startswith("-") else [model]
            return shlex.join(["inferpace", "run", *options, *last])
        ends = [commit.short for commit in (self.before, self.after) if commit]
        # Of the two commands that compare commits, only bisect takes other inputs.
        if any(option.startswith(_OTHER_INPUTS) for option in options):
            return shlex.join(["inferpace", "bisect", *options, "--", *ends, cell.model])
        return shlex.join(["inferpace", "continuous", *ends, f"--model={cell.model}", *options])
