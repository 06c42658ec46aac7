"""The result of comparing two sides."""

import platform
from dataclasses import dataclass
from pathlib import Path

from inferpace.errors import ExitCode
from inferpace.results.cell import FORMAT
from inferpace.results.pairing import CellComparison


@dataclass(frozen=True)
class ComparisonResult:
    base: str
    head: str
    pairs: list[CellComparison]
    unanswered: list[str]
    machine: str
    record: Path | None
    notes: tuple[str, ...] = ()
    """About the sides as a whole."""
    incomplete: bool = False

    @property
    def exit_code(self) -> ExitCode:
        if self.incomplete:
            return ExitCode.INTERRUPTED
        return ExitCode.of(any(pair.failed for pair in self.pairs), bool(self.unanswered))

    @property
    def headline(self) -> str:
        count, failures = len(self.pairs), []
        if worse := sum(pair.got_worse for pair in self.pairs):
            failures.append(f"{worse} of {count} cells got worse")
        if narrowed := sum(bool(pair.narrowings) for pair in self.pairs):
            failures.append(f"the checks of {narrowed} of {count} cells were narrowed")
        if self.incomplete:
            return f"Incomplete: {', and '.join(['interrupted', *failures])}."
        if failures:
            return f"Failed: {', and '.join(failures)}."
        return "No answer." if self.unanswered else "Passed: nothing got worse."

    def to_json(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "base": self.base,
            "head": self.head,
            "notes": self.notes,
            "incomplete": self.incomplete,
            "unanswered": self.unanswered,
            "cells": [pair.to_json(self.machine) for pair in self.pairs],
        }


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a comparison, with the cells that had finished."""

    def __init__(self, comparison: ComparisonResult) -> None:
        self.comparison = comparison


def so_far(interrupt: KeyboardInterrupt) -> ComparisonResult:
    """What an interrupted comparison has to show."""
    if isinstance(interrupt, Interrupted):
        return interrupt.comparison
    gap = "it was interrupted before any cell was compared"
    return ComparisonResult("base", "head", [], [gap], platform.node(), None, incomplete=True)
