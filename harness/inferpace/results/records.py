"""The full account of a run: a JSON Lines file with one self-contained line for each cell."""

import json
import os
import secrets
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from inferpace.files import require_writable
from inferpace.results.outcome import FORMAT, Outcome

_CALLS_KEPT = 1000


class Record:
    def __init__(self, results: Path, machine: Mapping[str, str], **about: object) -> None:
        started = datetime.now(UTC)
        name = f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
        # Not `.json`: asv takes every such file under its folder for a result.
        self.path = results / "records" / f"{name}.jsonl"
        require_writable(self.path)
        self._machine = machine["machine"]
        self._run = {
            "id": name,
            "started": started.isoformat(timespec="seconds"),
            "inferpace": metadata.version("inferpace"),
            "machine": dict(machine),
            **about,
        }

    def add_outcomes(self, outcomes: Iterable[Outcome], commit: str | None) -> None:
        """`commit` is the one in whose history they stand, if any."""
        for outcome in outcomes:
            cell = outcome.to_json(self._machine)
            self.append(cell | {"commit": commit, "processes": raw_readings(outcome)})

    def append(self, cell: Mapping[str, Any]) -> None:
        line = json.dumps({"format": FORMAT, "run": self._run, **cell}, allow_nan=False)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as stream:
            stream.write(line + "\n")
            stream.flush()
            os.fsync(stream.fileno())


def raw_readings(outcome: Outcome | None) -> list[dict[str, Any]]:
    """Each process's timings, to five digits. A long run of calls is thinned evenly."""

    def short(values: list[float]) -> list[float]:
        step = len(values) // (_CALLS_KEPT + 1) + 1
        return [float(f"{value:.5g}") for value in values[::step]]

    return [
        {
            "call_count": len(readings.calls),
            "calls": short(readings.calls),
            "turns": {name: short(values) for name, values in readings.turns.items()},
        }
        for readings in (outcome.trial.rounds if outcome and outcome.ran else ())
    ]
