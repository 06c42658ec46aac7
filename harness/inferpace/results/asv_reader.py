"""Reading asv's result files, whichever driver wrote them.

asv's own reader takes minutes for a long history, and stops at some kinds of damage.
"""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from inferpace.cells import Cell
from inferpace.metrics import METRICS, Metric
from inferpace.results.identity import described_hardware
from inferpace.tensors import Array

_FORMAT = 2


@dataclass(frozen=True)
class ResultFile:
    """One of asv's files: the results of one commit on one machine, under one driver."""

    path: Path
    machine: str
    driver: str
    commit: str
    date: int
    described: dict[str, str]
    columns: dict[str, tuple[tuple[Cell, ...], Array]]
    """By metric: its cells, and for each the value and the two ends of its interval."""
    axes: dict[str, list[list[str]]]
    """By benchmark: its parameters, as asv spells them."""


def read_result_files(folder: Path, on_damage: Callable[[Path, str], object]) -> list[ResultFile]:
    """Every result file that can be read. `on_damage` hears of the others."""
    files = []
    names: dict[tuple[str, ...], str] = {}
    for path in sorted(folder.glob("[!.]*/*.json")):  # A run's hidden drafts come and go.
        if path.name != "machine.json":
            try:
                files.append(_read(path, names))
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                SyntaxError,
                OverflowError,
            ) as error:
                on_damage(path, f"it is no whole asv result ({error})")
            except OSError as error:
                on_damage(path, str(error.strerror))
    return files


def metric_of(benchmark: str) -> Metric | None:
    """The metric that one of asv's benchmarks tracks, or None for a user's own benchmark."""
    tracked = benchmark.rpartition(".track_")[2]
    return METRICS.get(tracked) or METRICS.get(f"drift_{tracked}")


def read_content(path: Path) -> dict[str, Any]:
    """One of asv's result files as it is stored. Raises ValueError for another format."""
    content: dict[str, Any] = from_json(path.read_bytes())
    if content["version"] != _FORMAT:
        raise ValueError(f"format {content['version']}")
    return content


def _read(path: Path, names: dict[tuple[str, ...], str]) -> ResultFile:
    content = read_content(path)
    described = {key: str(value) for key, value in content["params"].items()}
    commit, date = content["commit_hash"], int(content["date"]) // 1000
    if not re.fullmatch("[0-9a-f]{40,64}", commit) or datetime.fromtimestamp(date, UTC).year < 1970:
        raise ValueError("no commit")
    rows = {
        name: dict(zip(content["result_columns"], row, strict=False))
        for name, row in content["results"].items()
    }
    return ResultFile(
        path,
        _label(described, names),
        described.get("driver", "asv"),
        commit,
        date,
        described,
        dict(_columns(rows)),
        {name: _shared(tuple(map(tuple, row.get("params") or ()))) for name, row in rows.items()},
    )


def _label(described: dict[str, str], names: dict[tuple[str, ...], str]) -> str:
    """Files that were copied together may use one name for two kinds of hardware."""
    name, hardware = described["machine"], described_hardware(described)
    if (name, *hardware) not in names:
        taken = name in names.values()
        names[name, *hardware] = f"{name} ({', '.join(hardware)})" if taken else name
    return names[name, *hardware]


def _columns(
    rows: dict[str, dict[str, Any]],
) -> Iterator[tuple[str, tuple[tuple[Cell, ...], Array]]]:
    for benchmark, row in rows.items():
        metric = metric_of(benchmark)
        if not (metric and row.get("result") and row.get("version") == str(metric.version)):
            continue
        cells = _cells(tuple(map(tuple, row["params"])))
        table = np.full((3, len(cells)), np.nan)
        table[0] = row["result"]
        if not metric.is_drift:
            table[1], table[2] = row.get("stats_ci_99_a"), row.get("stats_ci_99_b")
        elif row.get("stats_q_75"):
            # Of its three samples, the last lies one tolerance above the value.
            table[2] = 2 * (np.array(row["stats_q_75"], float) - table[0])
        table[~np.isfinite(table)] = np.nan
        yield metric.name, (cells, table.astype(np.float32))


@cache
def _cells(axes: tuple[tuple[str, ...], ...]) -> tuple[Cell, ...]:
    names = [[str(ast.literal_eval(text)) for text in axis] for axis in axes]
    return tuple(Cell(*cell) for cell in product(*names))


@cache
def _shared(axes: tuple[tuple[str, ...], ...]) -> list[list[str]]:
    """One copy for the thousands of files that have the same."""
    return [list(axis) for axis in axes]
