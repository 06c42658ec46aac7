"""The result of comparing two sides."""

from dataclasses import dataclass
from pathlib import Path

from inferpace.errors import Exit
from inferpace.results.outcome import FORMAT
from inferpace.results.pairing import Pair


@dataclass(frozen=True)
class Comparison:
    base: str
    head: str
    pairs: list[Pair]
    unanswered: list[str]
    machine: str
    record: Path

    @property
    def exit(self) -> Exit:
        return Exit.of(any(pair.failed for pair in self.pairs), bool(self.unanswered))

    @property
    def headline(self) -> str:
        if failed := sum(pair.failed for pair in self.pairs):
            return f"Failed: {failed} of {len(self.pairs)} cells got worse."
        return "No answer." if self.unanswered else "Passed: nothing got worse."

    def to_json(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "base": self.base,
            "head": self.head,
            "unanswered": self.unanswered,
            "cells": [pair.to_json(self.machine) for pair in self.pairs],
        }
