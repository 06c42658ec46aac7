"""Made-up histories of any size, with real files' formats: for trying and timing the report."""

import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from inferpace.cells import Cell
from inferpace.metrics import METRICS, MetricGroup
from inferpace.results.records import record_file

START = 1_700_000_000
TOLERANCE = 1e-4
_ERROR_BAR = np.array([-TOLERANCE, 0, TOLERANCE])
_BASES = {"latency": 0.01, "throughput_sync": 0.0102, "throughput_async": 0.008, "memory": 8e7}
_BASES |= {"compile": 0.2, "first_result": 0.22}
_BASES |= {"drift_max_abs": 2e-6, "drift_mean_abs": 3e-7, "drift_cosine": 1e-12}
_COLUMNS = ["result", "params", "version", "started_at", "duration", "stats_ci_99_a"]
_COLUMNS += ["stats_ci_99_b", "stats_q_25", "stats_q_75", "stats_number", "stats_repeat", "samples"]

Factor = Callable[[int, str, Cell, str], float]
"""For a commit's number, a machine, a cell and a metric: how many times its usual value."""


@dataclass(frozen=True)
class History:
    commits: int
    models: Sequence[str]
    backends: Sequence[str]
    machines: Sequence[str]
    factor: Factor = lambda *_: 1
    noise: float = 0.02
    calls: int = 200
    """Kept for each of five processes."""

    def write(self, root: Path) -> list[str]:
        """Make `root` a repository with this history, and return its commits."""
        tables = "".join(f"[models.{json.dumps(name)}]\npath = 'm.onnx'\n" for name in self.models)
        (root / "inferpace.toml").write_text(f"backends = {json.dumps(self.backends)}\n{tables}")
        conf = {"version": 1, "project": "made up", "repo": ".", "environment_type": "inferpace"}
        (root / "asv.conf.json").write_text(json.dumps(conf))
        commits, random = _commits(root, self.commits), np.random.default_rng(0)
        cells = [Cell(*cell, "CPU") for cell in product(self.models, self.backends)]
        shape = [round(float(x), 3) for x in random.lognormal(0, 0.05, self.calls)]
        (root / "results" / "records").mkdir(parents=True)
        for (number, commit), (place, machine) in product(
            enumerate(commits), enumerate(self.machines)
        ):
            samples = {
                name: np.array([[base * self.factor(number, machine, c, name)] for c in cells])
                * random.lognormal(0, self.noise, (len(cells), 1))
                * random.lognormal(0, self.noise, (len(cells), 5))
                for name, base in _BASES.items()
            }
            started = datetime.fromtimestamp(START + 3600 * number, UTC)
            run: dict[str, Any] = {
                "id": f"{started:%Y%m%dT%H%M%SZ}-{place:06x}",
                "started": started.isoformat(),
                "machine": {"machine": machine},
                "command": "run",
            }
            lines = (
                _line(cell, {name: rows[row].tolist() for name, rows in samples.items()}, shape)
                | {"machine": machine, "run": run, "commit": commit}
                for row, cell in enumerate(cells)
            )
            record_file(root / "results", run["id"]).write_bytes(
                msgspec.json.Encoder().encode_lines(lines)
            )
            (folder := root / "results" / machine).mkdir(exist_ok=True)
            (folder / "machine.json").write_text(json.dumps({"machine": machine, "version": 1}))
            content = self._asv_file(samples) | {
                "commit_hash": commit,
                "date": int(started.timestamp()) * 1000,
                "params": {"machine": machine, "driver": "inferpace"},
            }
            (folder / f"{commit[:8]}-inferpace-py3.11.json").write_text(json.dumps(content))
        return commits

    def _asv_file(self, samples: dict[str, Any]) -> dict[str, Any]:
        params = [list(map(repr, axis)) for axis in (self.models, self.backends, ["CPU"])]
        broken = np.median(samples["drift_max_abs"], axis=1) > TOLERANCE
        results = {"drift.Drift.track_broken": [(broken * 1.0).tolist(), params, "1"]}
        for name, rows in samples.items():
            if METRICS[name].group is MetricGroup.DRIFT:
                rows = (np.median(rows, axis=1, keepdims=True) + _ERROR_BAR).clip(0)
            spread = np.percentile(rows, [0, 100, 25, 75], axis=1).tolist()
            counts = [[1] * len(rows), [rows.shape[1]] * len(rows)]
            row = [np.median(rows, axis=1).tolist(), params, "1", 0, 1, *spread, *counts]
            benchmark = f"{METRICS[name].group}.Cells.track_{name.removeprefix('drift_')}"
            results[benchmark] = [*row, rows.tolist()]
        environment = {"env_name": "inferpace-py3.11", "python": "3.11", "requirements": {}}
        return environment | {"version": 2, "result_columns": _COLUMNS, "results": results}


def _line(cell: Cell, samples: dict[str, list[float]], shape: list[float]) -> dict[str, Any]:
    figures = {}
    for name, values in samples.items():
        low, _, value, _, high = sorted(values)
        timed = {"low": low, "high": high, "samples": values}
        rest = {"tolerance": TOLERANCE} if METRICS[name].group is MetricGroup.DRIFT else timed
        figures[name] = {"value": value, "unit": METRICS[name].unit, **rest}
    error = sorted(samples["drift_max_abs"])[2]
    reason = f"'y' has max_abs {error:.2g}, beyond {TOLERANCE}" if error > TOLERANCE else None
    calls = np.round(np.array(shape) * samples["latency"][0], 6).tolist()
    return dict(zip(("model", "backend", "device"), astuple(cell), strict=True)) | {
        "format": 1,
        "status": "drifted" if reason else "ok",
        "reason": reason,
        "effective": {"version": "1.0", "device": "CPU", "precision": "f32", "threads": 2},
        "metrics": figures,
        "drift": {"fault": reason and "wrong values"},
        "model_sha256": "0" * 64,
        "processes": [{"call_count": len(calls), "calls": calls, "turns": {}}] * 5,
    }


def _commits(root: Path, count: int) -> list[str]:
    def git(*arguments: str, stdin: str = "") -> str:
        return subprocess.check_output(["git", *arguments], cwd=root, input=stdin, text=True)

    git("init", "--quiet", "--initial-branch=main")
    entries = (
        f"commit refs/heads/main\ncommitter test <test@example.org> {START + 3600 * n} +0000\n"
        f"data <<END\nChange {n}\nEND\n"
        for n in range(count)
    )
    git("fast-import", "--quiet", stdin="".join(entries))
    return git("rev-list", "--reverse", "HEAD").split()
