"""Writing the command line's results into asv's files, under one commit."""

import json
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple
from itertools import product
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.machine import Machine
from asv.results import Results, get_filename
from asv.runner import BENCHMARK_RUN_SCRIPT, BenchmarkResult
from asv.util import UserError

from inferpace.errors import InputError
from inferpace.files import write_text
from inferpace.metrics import METRICS, Metric
from inferpace.results.asv_values import SKIPPED, asv_value
from inferpace.results.outcome import Outcome

ASV_CONFIG = "asv.conf.json"


class History:
    def __init__(self, root: Path, machine: Mapping[str, str]) -> None:
        try:
            conf = Config.load(root / ASV_CONFIG)
        except (UserError, ValueError) as error:
            raise InputError(f"{root / ASV_CONFIG} cannot be read: {error} Mend it.") from None
        self._folder = root / str(conf.results_dir)
        self._machine = dict(machine)
        self._benchmarks = _discover(root / conf.benchmark_dir)

    def load(self, commit: str, date: int) -> Any:
        """The commit's results so far."""
        # A name and a parameter of its own keep this driver apart from bare asv's files and graphs.
        python, driver = sysconfig.get_python_version(), {"driver": "inferpace"}
        params = self._machine | driver | {"python": python}
        results = Results(params, driver, commit, date * 1000, python, f"inferpace-py{python}", {})
        try:
            results.load_data(str(self._folder))
        except UserError as error:
            raise InputError(f"{error}. Restore that file from git, or delete it.") from None
        return results

    def add(self, results: Any, outcomes: Iterable[Outcome], wanted: Collection[Metric]) -> None:
        """Replace these cells' values, keep all others, and save."""
        by_params = {tuple(map(repr, astuple(outcome.cell))): outcome for outcome in outcomes}
        for benchmark in self._benchmarks:
            if (metric := METRICS.get(benchmark.get("metric", ""))) in wanted:
                assert metric
                _add(results, benchmark, metric, by_params)
        name = self._machine["machine"]
        listed = {benchmark["name"]: benchmark for benchmark in self._benchmarks}
        _write_json(self._folder / "benchmarks.json", listed, Benchmarks.api_version)
        _write_json(self._folder / name / "machine.json", self._machine, Machine.api_version)
        file = get_filename(name, results.commit_hash, results.env_name)
        with tempfile.TemporaryDirectory() as draft:
            results.save(draft)  # asv writes in place, which an interruption would leave truncated.
            write_text(self._folder / file, Path(draft, file).read_text(encoding="utf-8"))


def _add(
    results: Any,
    benchmark: dict[str, Any],
    metric: Metric,
    by_params: Mapping[tuple[str, ...], Outcome],
) -> None:
    cells = list(product(*benchmark["params"]))
    values = [asv_value(by_params[c], metric) if c in by_params else SKIPPED for c in cells]
    sampled = [value if isinstance(value, dict) else None for value in values]
    result = BenchmarkResult(
        result=[True if s else value for value, s in zip(values, sampled, strict=True)],
        samples=[s and s["samples"] for s in sampled],
        number=[s and s["number"] for s in sampled],
        errcode=0,
        stderr="",
        profile=None,
    )
    measured = {index for index, cell in enumerate(cells) if cell in by_params}
    results.add_result(benchmark, result, record_samples=True, selected_idx=measured)


def _discover(folder: Path) -> list[dict[str, Any]]:
    """Ask asv itself, so that names, versions and parameters are those of the classes."""
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "benchmarks.json")
        command = [sys.executable, "-B", BENCHMARK_RUN_SCRIPT, "discover", folder, listing]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"asv cannot import {folder}: {cause}. Mend it; `asv check` helps.")
        benchmarks: list[dict[str, Any]] = json.loads(listing.read_text(encoding="utf-8"))
    return benchmarks


def _write_json(path: Path, content: Mapping[str, object], version: int) -> None:
    write_text(path, json.dumps({**content, "version": version}, indent=4, sort_keys=True))
