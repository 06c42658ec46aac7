"""What `inferpace explain` found, and its JSON."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from inferpace.cells import Cell
from inferpace.errors import ExitCode, Status
from inferpace.explain.diagnosis import Culprit
from inferpace.explain.profiles import Breakdown, Shifts
from inferpace.explain.ranking import Ranking
from inferpace.explain.reproducer import Reproducer
from inferpace.results.cell import FORMAT


@dataclass(frozen=True)
class Finding:
    """About one cell on one side."""

    cell: Cell
    side: str | None
    version: str | None
    status: Status
    reason: str | None
    judged: bool = False
    """Whether its outputs were held against a baseline."""
    culprit: Culprit | None = None
    """For a model that the runtime rejects, the nodes that it rejects."""
    ranking: Ranking | None = None
    time: Breakdown | None = None
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self.cell) | {
            "side": self.side,
            "version": self.version,
            "status": self.status,
            "reason": self.reason,
            "culprit": _culprit(self.culprit) if self.status.is_fault else None,
            "rejected": None if self.status.is_fault else _culprit(self.culprit),
            "precision": self.ranking and asdict(self.ranking, dict_factory=_finite),
            "time": self.time and asdict(self.time),
            "notes": self.notes,
        }


@dataclass(frozen=True)
class Account:
    """One cell, and on two sides what changed in it."""

    head: Finding
    base: Finding | None = None
    shifts: Shifts | None = None

    @property
    def findings(self) -> list[Finding]:
        return [finding for finding in (self.base, self.head) if finding]

    def to_json(self) -> dict[str, Any]:
        return self.head.to_json() | {
            "base": self.base and self.base.to_json(),
            "time_changes": self.shifts and asdict(self.shifts),
        }


@dataclass(frozen=True)
class Explanation:
    accounts: list[Account]
    unanswered: list[str]
    reproducer: Reproducer | None = None
    no_reproducer: str | None = None
    """Why none was written, though one was asked for."""

    @property
    def faulty(self) -> list[Finding]:
        """The heads' first, but those whose nodes are known before all others."""
        findings = [a.head for a in self.accounts] + [a.base for a in self.accounts if a.base]
        faulty = [finding for finding in findings if finding.status.is_fault]
        return sorted(faulty, key=lambda finding: not (finding.culprit and finding.culprit.nodes))

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(bool(self.faulty), bool(self.unanswered))

    def to_json(self) -> dict[str, object]:
        culprit, made = next((f.culprit for f in self.faulty if f.culprit), None), self.reproducer
        return {
            "format": FORMAT,
            "culprit": culprit and {"nodes": culprit.nodes, "ops": culprit.ops},
            "cells": [account.to_json() for account in self.accounts],
            "reproducer": made and {"folder": str(made.folder), "reproduces": made.reproduces},
            "unanswered": self.unanswered,
        }


def _culprit(culprit: Culprit | None) -> dict[str, Any] | None:
    keys = ("nodes", "ops", "cause", "account", "sample")
    return {key: getattr(culprit, key) for key in keys} if culprit else None


def _finite(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity."""
    return {key: "inf" if value == math.inf else value for key, value in items}
