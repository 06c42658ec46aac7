"""asv's own site, published by asv from a tidied copy of the results."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from inferpace.errors import InputError
from inferpace.history.reading import History
from inferpace.metrics import BROKEN, Metric
from inferpace.report import meanings
from inferpace.report.asv_fixes import fix_site
from inferpace.results.asv_reader import ResultFile, metric_of, read_content
from inferpace.results.asv_writer import AsvFiles, asv_config
from inferpace.suite.thresholds import threshold_for
from inferpace.system.git import Repository
from inferpace.system.scratch import temporary_folder

_LEAST_THRESHOLD = 0.05
"""asv sees no smaller change through the noise between runs."""
_BULKY_COLUMNS = ("samples", "profile")


def obstacle(history: History) -> str | None:
    """Why there is nothing for asv to publish, if so."""
    if not history.series:
        return "no run has entered the history yet"
    if not (repository := Repository.around(history.project.root)) or not repository.head():
        return "it needs the git repository"
    return AsvFiles.absent(history.project.root)


def publish(history: History, scripts: dict[str, Path] | None, site: Path) -> None:
    """Have asv write its site into the folder `site`. Raises InputError if asv fails."""
    root, repository = history.project.root, Repository.required(history.project.root)
    conf = asv_config(root)
    files = [file for file in history.files if file.commit in history.timeline.places]
    with temporary_folder() as scratch:
        benchmarks = _benchmarks(files, Path(conf.results_dir, "benchmarks.json"))
        _stage(files, benchmarks, scratch / "results")
        settings = {
            "version": 1,
            "project": conf.project,
            "project_url": "../index.html",
            "show_commit_url": history.commit_url or "../commits.html#",
            "repo": str(repository.top),
            "dvcs": "git",
            "branches": ["HEAD"],
            "html_dir": str(site),
            **_regression_rules(history, list(benchmarks), conf),
        }
        (scratch / "asv.conf.json").write_text(json.dumps(settings), encoding="utf-8")
        command = [sys.executable, "-m", "asv", "publish", "--no-pull"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError((done.stdout + done.stderr).strip().rpartition("\n")[2])
    fix_site(site, history, scripts)


def _benchmarks(files: list[ResultFile], listing: Path) -> dict[str, dict[str, Any]]:
    """The benchmarks that have results, with every cell ever measured. asv lists today's."""
    try:
        entries = json.loads(listing.read_bytes()).items()
        listed = {name: entry for name, entry in entries if isinstance(entry, dict)}
    except (OSError, ValueError, AttributeError):
        listed = {}  # Ours follow from the results; only a user's own are lost.
    axes: dict[str, list[dict[str, None]]] = defaultdict(lambda: [{}, {}, {}])
    for file in files:
        for name, params in file.axes.items():
            if (metric := metric_of(name)) and _has_values(file, metric):
                for axis, values in zip(axes[_grouped(name)], params, strict=True):
                    axis |= dict.fromkeys(values)
    measured = {name for file in files for name in file.axes}
    own = {name: one for name, one in listed.items() if "metric" not in one and name in measured}
    return own | {name: _entry(name, found) for name, found in axes.items()}


def _has_values(file: ResultFile, metric: Metric) -> bool:
    return metric.name in file.columns and not np.isnan(file.columns[metric.name][1][0]).all()


def _grouped(name: str) -> str:
    """A benchmark's name, starting with a group: the grid has a heading for each first word."""
    metric = metric_of(name)
    return f"{metric.group}.{name}" if metric and name.count(".") == 1 else name


def _entry(name: str, axes: list[dict[str, None]]) -> dict[str, Any]:
    metric = metric_of(name)
    assert metric
    return {
        "name": name,
        "pretty_name": metric.title,
        "code": meanings.of_metric(metric),
        "type": "track",
        # "unit" is asv's word for none.
        "unit": "unit" if metric.is_drift else metric.unit,
        "version": str(metric.version),
        "param_names": ["model", "backend", "device"],
        "params": [list(axis) for axis in axes],
    }


def _stage(files: list[ResultFile], benchmarks: dict[str, Any], results: Path) -> None:
    results.mkdir()
    (results / "benchmarks.json").write_text(json.dumps(benchmarks | {"version": 2}))
    folders = {name: results / str(n) for n, name in enumerate({f.machine for f in files})}
    for number, file in enumerate(files):
        folder, content = folders[file.machine], read_content(file.path)
        if not folder.exists():
            folder.mkdir()
            described = file.described | {"machine": file.machine, "version": 1}
            (folder / "machine.json").write_text(json.dumps(described))
        # Or asv would start a new line with each new kernel.
        content["params"] = {"machine": file.machine, "driver": file.driver}
        columns = content["result_columns"]
        kept = min(map(columns.index, set(_BULKY_COLUMNS) & set(columns)), default=len(columns))
        rows = content["results"].items()
        content["results"] = {_grouped(name): row[:kept] for name, row in rows}
        (folder / f"{number}.json").write_bytes(to_json(content))


def _regression_rules(history: History, names: list[str], conf: Any) -> dict[str, object]:
    thresholds, ignored = dict(conf.regressions_thresholds), dict(conf.regressions_first_commits)
    for name in names:
        pattern, metric = re.escape(f"{name}("), metric_of(name)
        if metric and metric.gate:
            ours = threshold_for(metric, float("inf"), [history.project.suite.threshold])
            thresholds[pattern] = max(_LEAST_THRESHOLD, ours)
        elif metric and metric.is_drift and metric is not BROKEN:
            ignored[pattern] = None  # An error may double and still be rounding. `broken` tells.
    return {"regressions_thresholds": thresholds, "regressions_first_commits": ignored}
