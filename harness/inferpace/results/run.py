"""The results of the commands that measure cells: `run`, `sweep` and `history`."""

from dataclasses import dataclass, field
from pathlib import Path

from inferpace.cells import Threads
from inferpace.errors import ExitCode
from inferpace.results.base import CommandResult
from inferpace.results.cell import CellResult, CommitResult
from inferpace.results.records import Record


@dataclass(frozen=True)
class RunResult(CommandResult):
    """The result of `run`, and of a `sweep` of this machine."""

    cells: list[CellResult]
    settings: list[CellResult]
    """The same cells at other settings."""
    unanswered: list[str]
    """The questions that the call asked and these cells leave open."""
    commit: str | None
    """The commit under which the run entered the history, if it did."""
    kept_out: str | None
    """Why it did not."""
    record: Path
    threads: Threads | None
    """What was asked for. None if no cell could be started."""

    json_keys = ("commit", "cells", "settings", "unanswered")

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(any(c.is_fault for c in self.cells + self.settings), self.unanswered)


@dataclass(frozen=True)
class RemoteResult(CommandResult):
    """The result of a `sweep` over SSH hosts or Slurm nodes."""

    records: list[Record]
    """By machine, in the order in which the machines were named."""
    resumed: int
    """How many of them an earlier attempt measured."""
    failures: list[str]
    unanswered: list[str]
    commit: str | None
    kept_out: str | None

    json_keys = ("commit", "cells", "settings", "failures", "unanswered")

    @property
    def cells(self) -> list[CommitResult]:
        """The cells at the suite's settings."""
        return [record.recast(CommitResult) for record in self.records if not record.setting]

    @property
    def settings(self) -> list[CommitResult]:
        """The cells at other settings."""
        return [record.recast(CommitResult) for record in self.records if record.setting]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(any(r.is_fault for r in self.records), self.failures + self.unanswered)


@dataclass
class CommitVisit:
    """What `history` did at one commit."""

    commit: str
    subject: str
    cells: list[CellResult] = field(default_factory=list)
    """Only those that were measured now."""
    remark: str | None = None
    unanswered: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class HistoryResult(CommandResult):
    """The result of `history`."""

    visits: list[CommitVisit]

    json_keys = ("cells", "unanswered")

    @property
    def cells(self) -> list[CommitResult]:
        """The cells that were measured now, at every commit."""
        return [c.recast(CommitResult, commit=v.commit) for v in self.visits for c in v.cells]

    @property
    def unanswered(self) -> list[str]:
        """What could not be measured, each with its commit."""
        return [f"{visit.commit}: {why}" for visit in self.visits for why in visit.unanswered]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(any(cell.is_fault for cell in self.cells), self.unanswered)
