"""Something that needs attention, and the command that shows it again."""

import shlex
from dataclasses import dataclass
from enum import StrEnum

from inferpace.cells import Cell
from inferpace.history.timeline import Commit
from inferpace.metrics import METRICS


class Kind(StrEnum):
    """The gravest first."""

    DRIFTED = "drifted"
    BROKEN = "broken"
    CONFIRMED = "confirmed regression"
    SUSPECTED = "suspected regression"
    CLEARED = "cleared step"
    """The history shows it, and taking turns found no change."""


@dataclass(frozen=True)
class Alert:
    kind: Kind
    machine: str
    cell: Cell
    what: str
    before: Commit | None = None
    after: Commit | None = None
    """None: it was seen in a run of no one commit."""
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
        if self.before:
            return f"{self.before.short} → {self.after.short if self.after else 'working tree'}"
        return f"since {self.after.short}, its first result" if self.after else "in the latest run"

    @property
    def command(self) -> str:
        cell, parts = self.cell, dict.fromkeys(METRICS[name].group for name in self.metrics)
        only = ",".join(parts) or ("drift" if self.kind is Kind.DRIFTED else "")
        options = ["--backend", cell.backend, "-d", cell.device, *["--only", only] * bool(only)]
        options += self.arguments
        if self.before:
            ends = [commit.short for commit in (self.before, self.after) if commit]
            # Of the two commands that compare commits, only bisect takes other inputs.
            if not any(option.startswith(("--shape", "--inputs")) for option in options):
                return shlex.join(
                    ["inferpace", "continuous", *ends, f"--model={cell.model}", *options]
                )
            return shlex.join(["inferpace", "bisect", *options, "--", *ends, cell.model])
        model = self.file or cell.model
        return shlex.join(["inferpace", "run", *options, *["--"] * model.startswith("-"), model])
