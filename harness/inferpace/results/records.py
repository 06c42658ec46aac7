"""The full account of a run: a JSON Lines file with one self-contained line for each cell."""

import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from inferpace.cells import Cell
from inferpace.results.cell import FORMAT, Outcome
from inferpace.results.identity import RECORDS, Identity
from inferpace.results.stored import Line, read_lines
from inferpace.system.files import append_whole, require_writable

_CALLS_KEPT = 1000


class Record:
    def __init__(self, results: Path, machine: Identity, **about: object) -> None:
        started = datetime.now(UTC)
        name = new_id(started)
        self.path = record_file(results, name)
        require_writable(self.path)
        self._results, self._machine = results, machine
        self._run = {
            "id": name,
            "started": started.isoformat(),
            "inferpace": metadata.version("inferpace"),
            "machine": machine.described,
            "hardware": machine.hardware and asdict(machine.hardware),
            **about,
        }

    def add_outcomes(
        self, outcomes: Iterable[Outcome], commit: Callable[[Cell], str | None]
    ) -> None:
        """`commit` gives the one in whose history a cell stands, if any."""
        name = self._machine.name
        self.append(
            [
                o.to_json(name) | {"commit": commit(o.cell), "processes": raw_readings(o)}
                for o in outcomes
            ]
        )

    def append(self, cells: Sequence[Mapping[str, Any]]) -> bytes:
        """Returns what was written."""
        start = {"format": FORMAT, "run": self._run, "together": len(cells)}
        lines = encoded({**start, **cell} for cell in cells)
        self._machine.claim(self._results)
        append_whole(self.path, lines)
        return lines


def new_id(started: datetime) -> str:
    """Ids sort by time: five of the six last digits are the microsecond, and one is random."""
    return f"{started:%Y%m%dT%H%M%SZ}-{started.microsecond:05x}{secrets.randbelow(16):x}"


def record_file(results: Path, run: str) -> Path:
    # Not `.json`: asv takes every such file under its folder for a result.
    return results / RECORDS / f"{run}.jsonl"


def record_files(results: Path) -> list[Path]:
    """The oldest first."""
    return sorted((results / RECORDS).glob("*.jsonl"))


def all_lines(results: Path) -> Iterator[Line]:
    """Those that can be read. The report names the others."""
    return (line for file in record_files(results) for line, _ in read_lines(file, lambda _: None))


def encoded(lines: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines).encode()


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
        for readings in (outcome.trial.rounds if outcome else ())
    ]
