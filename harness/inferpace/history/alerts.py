"""Something that needs attention, and the command that shows it again."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from inferpace.cells import Cell
from inferpace.metrics import METRICS
from inferpace.system.git import Commit

_OTHER_INPUTS = (
    "--shape",
    "--inputs",
    "--expected",
    "--pytorch",
    "--labels",
    "--classes",
    "--task",
    "--prompt",
    "--new-tokens",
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
    status: str
    """What the cell is called wherever it is shown, such as `crashed` or `got slower`."""
    findings: tuple[str, ...]
    """A phrase for the fault, or one for each metric."""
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
    def what(self) -> str:
        """Its findings as one text."""
        return "; ".join(self.findings)

    @property
    def gravity(self) -> tuple[int, float]:
        """A sort key that puts the gravest kind first, and within a kind the largest change."""
        return list(AlertKind).index(self.kind), -self.ratio

    @property
    def command(self) -> str:
        """The shell command that shows it again."""
        return command_for([self], self.before, self.after)


def command_for(
    alerts: Sequence[Alert], before: Commit | None, after: Commit | None, machine: str | None = None
) -> str:
    """The shell command that shows these alerts again, which have the same `arguments`."""
    options = []
    for option, names in (
        ("--backend", [alert.cell.backend for alert in alerts]),
        ("-d", [alert.cell.device for alert in alerts]),
    ):
        options += [word for name in dict.fromkeys(names) for word in (option, name)]
    if groups := dict.fromkeys(METRICS[name].group for alert in alerts for name in alert.metrics):
        options += ["--only", ",".join(groups)]
    elif all(alert.kind is AlertKind.DRIFTED for alert in alerts):
        options += ["--only", "drift"]
    options += [*alerts[0].arguments, *([f"--machine={machine}"] if machine else [])]
    if not before:
        models = list(dict.fromkeys(alert.file or alert.cell.model for alert in alerts))
        end_of_options = ["--"] if any(model.startswith("-") for model in models) else []
        return shlex.join(["inferpace", "run", *options, *end_of_options, *models])
    models = list(dict.fromkeys(alert.cell.model for alert in alerts))
    ends = [commit.short for commit in (before, after) if commit]
    # Of the two commands that compare commits, only bisect takes other inputs.
    if any(option.startswith(_OTHER_INPUTS) for option in options):
        return shlex.join(["inferpace", "bisect", *options, "--", *ends, *models])
    named = [f"--model={model}" for model in models]
    return shlex.join(["inferpace", "continuous", *ends, *named, *options])
