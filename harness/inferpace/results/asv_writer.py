"""Writing the command line's results into asv's own files, commit by commit."""

import json
import math
import os
import subprocess
import sys
import sysconfig
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import astuple
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.machine import Machine
from asv.results import Results, get_filename
from asv.runner import BENCHMARK_RUN_SCRIPT, BenchmarkResult
from asv.util import UserError, is_na

from inferpace.cells import Cell
from inferpace.errors import InputError, Status
from inferpace.metrics import BROKEN, METRICS, Metric
from inferpace.results.asv_values import FAILED, SKIPPED, asv_value
from inferpace.results.cell import CellResult
from inferpace.system.files import results_folder, write_text
from inferpace.system.scratch import temporary_folder

ASV_CONFIG = "asv.conf.json"
_NOT_MACHINE = ("driver", "python")


class AsvFiles:
    """A project's asv results, which asv's own classes load, merge and save."""

    def __init__(self, root: Path) -> None:
        conf = asv_config(root)
        self._folder = Path(conf.results_dir)
        self._benchmarks = _discover(root / conf.benchmark_dir)

    @staticmethod
    def absent(root: Path) -> str | None:
        """The reason why this project has no asv results that are ours to write, or None."""
        if not (path := asv_config_path(root)).is_file():
            return f"there is no {ASV_CONFIG} beside the suite"
        if asv_config(root).environment_type != "inferpace":
            return f"{path.name} is for other benchmarks (its environment_type is not inferpace)"
        return None

    def load(self, machine: Mapping[str, str], commit: str, date: int) -> Any:
        """The commit's results so far on that machine, for `covers` and `add`."""
        # A name and a parameter of its own keep this driver apart from bare asv's files and graphs.
        python, driver = sysconfig.get_python_version(), {"driver": "inferpace"}
        params = {**machine, **driver, "python": python}
        results = Results(params, driver, commit, date * 1000, python, f"inferpace-py{python}", {})
        try:
            results.load_data(str(self._folder))
        except UserError as error:
            raise InputError(f"{error}. Restore that file from git, or delete it.") from None
        return results

    def covers(
        self, results: Any, cells: Mapping[Cell, Collection[str]], wanted: Collection[Metric]
    ) -> bool:
        """Whether measuring these cells of one model would add nothing.

        With each cell come the metrics for which it is known to give no figure. A cell that cannot
        run is settled too, unless none can: then a file may have been missing.
        """
        # Of the drift figures, only `broken` is sure to exist.
        tables = [
            (metric.name, _stored(results, benchmark))
            for benchmark, metric in self._tracking(wanted)
            if (not metric.is_drift or metric is BROKEN)
            and repr(next(iter(cells)).model) in benchmark["params"][0]
        ]
        rows = [
            [table.get(_params(cell), SKIPPED) for name, table in tables if name not in lacking]
            for cell, lacking in cells.items()
        ]
        tried = all(value is None or not math.isnan(value) for row in rows for value in row)
        return tried and any(FAILED not in row for row in rows)

    def add(self, results: Any, cells: Iterable[CellResult], wanted: Collection[Metric]) -> None:
        """Replace these cells' values, keep all others, and save."""
        by_params = {_params(measured.cell): measured for measured in cells}
        for benchmark, metric in self._tracking(wanted):
            _add(results, benchmark, metric, by_params)
        machine = {key: value for key, value in results.params.items() if key not in _NOT_MACHINE}
        name = machine["machine"]
        listed = {benchmark["name"]: benchmark for benchmark in self._benchmarks}
        _write_json(self._folder / "benchmarks.json", listed, Benchmarks.api_version)
        _write_json(self._folder / name / "machine.json", machine, Machine.api_version)
        file = get_filename(name, results.commit_hash, results.env_name)
        with temporary_folder() as draft:
            results.save(draft)  # asv writes in place, which an interruption would leave truncated.
            write_text(self._folder / file, (draft / file).read_text(encoding="utf-8"))

    def _tracking(self, wanted: Collection[Metric]) -> list[tuple[dict[str, Any], Metric]]:
        """The benchmarks of these metrics. The user may have others."""
        names = {metric.name for metric in wanted}
        return [(b, METRICS[b["metric"]]) for b in self._benchmarks if b.get("metric") in names]


def asv_config_path(root: Path) -> Path:
    """The file of asv's configuration, under whichever of its two names it has or would get."""
    plain, commented = root / ASV_CONFIG, root / f"{ASV_CONFIG}c"
    return commented if commented.exists() and not plain.exists() else plain


def asv_config(root: Path) -> Any:
    """asv's configuration, with `results_dir` made absolute."""
    path = asv_config_path(root)
    try:
        conf = copy(_loaded(path, path.read_bytes()))
    except (UserError, ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read: {error} Fix it.") from None
    conf.results_dir = str(asv_results_folder(root, conf.results_dir))
    return conf


@cache
def _loaded(path: Path, content: bytes) -> Any:
    """asv parses its configuration slowly, so each content is read once."""
    return Config.load(path)


def asv_results_folder(root: Path, written: str) -> Path:
    """The folder that asv's `results_dir` means."""
    return results_folder(root, written, f"`results_dir` in {ASV_CONFIG}")


def _params(cell: Cell) -> tuple[str, ...]:
    return tuple(map(repr, astuple(cell)))


def _stored(results: Any, benchmark: dict[str, Any]) -> dict[tuple[str, ...], float | None]:
    """The benchmark's values by cell, if they are of today's method."""
    name = benchmark["name"]
    if name not in results.get_result_keys({name: benchmark}):
        return {}
    params = results.get_result_params(name)
    return dict(zip(product(*params), results.get_result_value(name, params), strict=True))


def _add(
    results: Any,
    benchmark: dict[str, Any],
    metric: Metric,
    by_params: Mapping[tuple[str, ...], CellResult],
) -> None:
    stored = _stored(results, benchmark)
    # asv would drop the cells of a model that has left the suite since they were measured.
    valued = [cell for cell, measured in by_params.items() if metric.name in measured.tracked]
    others = [*stored, *(by_params if metric is BROKEN else valued)]
    axes = [
        list(dict.fromkeys([*axis, *(cell[place] for cell in others)]))
        for place, axis in enumerate(benchmark["params"])
    ]
    cells = list(product(*axes))
    # That a file or device is missing today says nothing against what was measured before.
    fresh = {
        cell: asv_value(outcome, metric)
        for cell, outcome in by_params.items()
        if outcome.status is not Status.UNAVAILABLE or is_na(stored.get(cell))
    }
    values = [fresh.get(cell, SKIPPED) for cell in cells]
    sampled = [value if isinstance(value, dict) else None for value in values]
    result = BenchmarkResult(
        result=[True if s else value for value, s in zip(values, sampled, strict=True)],
        samples=[s and s["samples"] for s in sampled],
        number=[s and s["number"] for s in sampled],
        errcode=0,
        stderr="",
        profile=None,
    )
    measured = {index for index, cell in enumerate(cells) if cell in fresh or cell not in stored}
    results.add_result(
        benchmark | {"params": axes}, result, record_samples=True, selected_idx=measured
    )


def _discover(folder: Path) -> list[dict[str, Any]]:
    """Ask asv itself, so that names, versions and parameters are those of the classes."""
    with temporary_folder() as scratch:
        listing = scratch / "benchmarks.json"
        command = [sys.executable, "-B", BENCHMARK_RUN_SCRIPT, "discover", folder, listing]
        # asv takes PYTHONPATH off the path, though inferpace or a plug-in may have come from there.
        path = os.environ.get("PYTHONPATH")
        env = os.environ | ({"ASV_PYTHONPATH": path} if path else {})
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"asv cannot import {folder}: {cause}. Fix it; `asv check` helps.")
        benchmarks: list[dict[str, Any]] = json.loads(listing.read_text(encoding="utf-8"))
    return benchmarks


def _write_json(path: Path, content: Mapping[str, object], version: int) -> None:
    write_text(path, json.dumps({**content, "version": version}, indent=4, sort_keys=True))
