"""The result of comparing two sides: for one cell, and for a whole command."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from inferpace import units
from inferpace.errors import ExitCode, Status
from inferpace.metrics import ACCURACY, METRICS
from inferpace.quality.paired import PairedScores
from inferpace.results.base import CommandResult
from inferpace.results.cell import CellResult, Finding
from inferpace.system.git import Commit
from inferpace.verdicts import Change, Verdict

NARROWED = "narrowed"
SETTINGS_CHANGED = "settings changed: "
"""The start of the remark on other threads, requests or runtime options."""
NOTE = "note: "
"""The start of the remarks that come last, and that no verdict rests on."""


class CellComparison(CellResult, frozen=True, gc=False, kw_only=True):
    """The head's result for one cell, with how it differs from the base's."""

    base_status: Status | None = None
    changes: dict[str, Change] = {}
    """For each gated metric, the ratio of head to base and its verdict."""
    scores: PairedScores | None = None
    """With labels, all that stands behind the change of `accuracy`."""
    summary: str = ""
    """The cell's verdict in a word or two."""
    failed: bool = False
    narrowings: tuple[str, ...] = ()
    """The ways in which the head checks less than the base, if they were not accepted."""
    remarks: tuple[str, ...] = ()
    """A sentence for each thing that is not as it was. A finding's own comes first."""
    base: CellResult | None = None
    """None for a cell that was added."""

    @property
    def head(self) -> CellResult | None:
        """The head's own result. None for a cell that was removed."""
        return None if self.finding is Finding.REMOVED else self.recast(CellResult, finding=None)

    @property
    def is_broken(self) -> bool:
        """Whether the head has stopped running, or has a fault that the base has not."""
        return self.finding in (Finding.STOPPED, Finding.NEW_FAULT)

    @property
    def got_worse(self) -> bool:
        """Whether the head is broken, slower, larger or less accurate."""
        return self.is_broken or bool(self.metrics_that_are(Verdict.WORSE))

    @property
    def open_questions(self) -> list[str]:
        """The metrics whose being `unsure` leaves the gate without an answer."""
        unsure = [name for name, change in self.changes.items() if is_open(name, change)]
        return [] if self.got_worse else unsure

    @property
    def is_undecided(self) -> bool:
        """Whether it does not fail, and yet has not earned a pass."""
        return self.summary in (Finding.NOT_COMPARED, Status.UNCHECKED, Verdict.UNSURE)

    @property
    def gist(self) -> str:
        """Its first remark or, without any, its verdict."""
        return self.remarks[0] if self.remarks else self.summary

    def repeats_scores(self, verdict: Verdict) -> bool:
        """Whether accuracy has this verdict, with the very figures that the head's status gives."""
        own = self.quality.against_original if self.quality else None
        return own is not None and own == self.scores and own.verdict is verdict

    def threshold_in_words(self, name: str) -> str:
        """A metric's threshold, with the reason if it comes of the least amount that counts."""
        metric, threshold = METRICS[name], self.changes[name].threshold
        share = f"{threshold:.0%}" if threshold >= 1 else f"{100 * threshold:.3g}%"
        base = self.base and self.base.value(metric)
        # The base's figure has moved a little since the threshold was set from it.
        if metric.gate and base and metric.gate.share < threshold < 1.2 * metric.gate.floor / base:
            return f"{share}, as under {units.amount(metric.unit, metric.gate.floor)} never counts"
        return share

    def metrics_that_are(self, verdict: Verdict) -> list[str]:
        """The names of the metrics with that verdict."""
        return [name for name, change in self.changes.items() if change.verdict is verdict]


def is_open(metric: str, change: Change) -> bool:
    """Whether the gate needs a verdict that it lacks. Compile and memory only if they look bad."""
    is_needed = METRICS[metric].is_decisive or metric == ACCURACY.name or change.looks_worse
    return change.verdict is Verdict.UNSURE and is_needed


@dataclass(frozen=True)
class ComparisonResult(CommandResult):
    """The result of `compare` and `continuous`."""

    base: str
    head: str
    """The labels of the two sides."""
    cells: list[CellComparison]
    unanswered: list[str]
    """The questions that the call asked and these cells leave open."""
    machine: str
    record: Path | None
    notes: tuple[str, ...] = ()
    """About the sides as a whole."""
    incomplete: bool = False
    commits: Sequence[Commit] = ()
    """For sides that are commits: the base, and those that lead from it to the head."""
    commit_url: str | None = None
    """The address of a commit's page, up to its hash."""

    json_keys = ("base", "head", "notes", "incomplete", "unanswered", "cells")

    @property
    def exit_code(self) -> ExitCode:
        if self.incomplete:
            return ExitCode.INTERRUPTED
        return ExitCode.of(any(cell.failed for cell in self.cells), self.unanswered)

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        count, failures = len(self.cells), []
        if worse := sum(cell.got_worse for cell in self.cells):
            failures.append(f"{units.some_of(worse, count, 'cell')} got worse")
        if narrowed := sum(bool(cell.narrowings) for cell in self.cells):
            failures.append(f"the checks of {units.some_of(narrowed, count, 'cell')} were narrowed")
        if self.incomplete:
            return f"Incomplete: {', and '.join(['interrupted', *failures])}."
        if failures:
            return f"Failed: {', and '.join(failures)}."
        if self.unanswered:
            return "No answer."
        if any(cell.scores and cell.scores.high < 0 for cell in self.cells):
            return "Passed: accuracy fell, but by less than max_drop."
        return "Passed: nothing got worse."


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a comparison, with the cells that had finished."""

    def __init__(self, comparison: ComparisonResult) -> None:
        self.comparison = comparison


def result_so_far(interrupt: KeyboardInterrupt) -> ComparisonResult:
    """What an interrupted comparison has to show."""
    if isinstance(interrupt, Interrupted):
        return interrupt.comparison
    why = "it was interrupted before any cell was compared"
    return ComparisonResult("base", "head", [], [why], platform.node(), None, incomplete=True)


class BisectMark(StrEnum):
    """What `bisect` made of one candidate."""

    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class BisectStep:
    """One candidate that `bisect` tried."""

    name: str
    mark: BisectMark
    evidence: str


@dataclass(frozen=True)
class BisectResult(CommandResult):
    """The result of `bisect`."""

    ends: ComparisonResult
    conclusion: str
    is_conclusive: bool
    """Whether a step was confirmed, or the ends were shown to have none between them."""
    steps: list[BisectStep] = field(default_factory=list)
    first_bad: str | None = None
    """Set only if it is one candidate, and confirmed against its neighbour."""
    last_good: str | None = None
    suspects: list[str] = field(default_factory=list)
    confirmation: CellComparison | None = None

    json_keys = ("conclusion", "first_bad", "last_good", "suspects", "steps", "confirmation")

    @property
    def exit_code(self) -> ExitCode:
        if not self.is_conclusive:
            return ExitCode.NO_ANSWER
        return ExitCode.FAULT if self.suspects else ExitCode.OK

    def to_json(self) -> dict[str, Any]:
        return self.ends.to_json() | super().to_json()
