"""The result of `inferpace explain`."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from inferpace.cells import Cell
from inferpace.errors import ExitCode, Status
from inferpace.explain.diagnosis import Culprit
from inferpace.explain.profiles import Breakdown, Shifts
from inferpace.explain.ranking import Ranking
from inferpace.explain.reproducer import Reproducer
from inferpace.results.base import CommandResult


@dataclass(frozen=True)
class SideExplanation:
    """What was found out about one cell on one side."""

    cell: Cell
    label: str | None
    version: str | None
    status: Status
    reason: str | None
    symptom: str | None
    """The reason, without any advice on tolerances."""
    judged: bool = False
    """Whether its outputs were held against a baseline."""
    culprit: Culprit | None = None
    """For a model that the runtime rejects, the nodes that it rejects."""
    ranking: Ranking | None = None
    time: Breakdown | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CellExplanation:
    """One cell on one side or two, and on two what changed in its layers' times."""

    head: SideExplanation
    base: SideExplanation | None = None
    shifts: Shifts | None = None

    @property
    def sides(self) -> list[SideExplanation]:
        """Its sides, the base first."""
        return [side for side in (self.base, self.head) if side]


@dataclass(frozen=True)
class ExplainResult(CommandResult):
    """The explanation of every cell, and the reproducer if one was asked for."""

    explained: list[CellExplanation]
    unanswered: list[str]
    reproducer: Reproducer | None = None
    no_reproducer: str | None = None
    """Why none was written, though one was asked for."""

    json_keys = ("culprit", "cells", "reproducer", "unanswered")

    @property
    def faulty(self) -> list[SideExplanation]:
        """The sides with a fault: the heads first, but those with known nodes before all others."""
        sides = [cell.head for cell in self.explained]
        sides += [cell.base for cell in self.explained if cell.base]
        faulty = [side for side in sides if side.status.is_fault]
        return sorted(faulty, key=lambda side: not (side.culprit and side.culprit.nodes))

    @property
    def culprit(self) -> dict[str, object] | None:
        """The nodes and operators of the first fault, as `--json` has them."""
        first = next((side.culprit for side in self.faulty if side.culprit), None)
        return {"nodes": first.nodes, "ops": first.ops} if first else None

    @property
    def cells(self) -> list[dict[str, object]]:
        """The cells as `--json` has them."""
        return [
            _keys(cell.head) | {"base": cell.base and _keys(cell.base), "time_changes": cell.shifts}
            for cell in self.explained
        ]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(bool(self.faulty), self.unanswered)


def _keys(side: SideExplanation) -> dict[str, object]:
    shown = ("nodes", "ops", "cause", "account", "sample")
    culprit = side.culprit and {key: getattr(side.culprit, key) for key in shown}
    return vars(side.cell) | {
        "side": side.label,
        "version": side.version,
        "status": side.status,
        "reason": side.reason,
        "culprit": culprit if side.status.is_fault else None,
        "rejected": None if side.status.is_fault else culprit,
        "precision": side.ranking and asdict(side.ranking, dict_factory=_finite),
        "time": side.time,
        "notes": side.notes,
    }


def _finite(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """A dictionary with "inf" in place of infinity, which JSON lacks."""
    return {key: "inf" if value == math.inf else value for key, value in items}
