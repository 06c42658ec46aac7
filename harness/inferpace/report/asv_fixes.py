"""Corrections to the site that asv has published, so that it agrees with ours."""

import html
import json
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inferpace.history.reading import History
from inferpace.history.series import points_of
from inferpace.metrics import BROKEN, Metric
from inferpace.report.asv_scripts import with_local_scripts
from inferpace.report.html import STATIC
from inferpace.results.asv_reader import metric_of

_BACK = '<li><a href="../index.html">← inferpace report</a></li>\n'
_SCRIPT = "asv-fixes.js"


def fix_site(site: Path, history: History, scripts: dict[str, Path] | None) -> None:
    """Correct the site in place. Without `scripts`, it goes on loading those from the network."""
    index = json.loads((site / "index.json").read_bytes())
    _escape_markup(index)
    _write(site / "index.json", index)
    revisions = {commit: int(number) for number, commit in index["revision_to_hash"].items()}
    for name in index["benchmarks"]:
        if (metric := metric_of(name)) and metric.is_drift:
            points = [[revisions[c], y] for c, y in _overview(history, metric) if c in revisions]
            _write(site / "graphs" / "summary" / f"{name}.json", points)
    for path in (site / "graphs").rglob("summary.json"):
        rows = json.loads(path.read_bytes())
        _write(path, [row for row in rows if row["last_value"] is not None])
    _open_from_disk(site)
    shutil.copyfile(STATIC / _SCRIPT, site / _SCRIPT)
    page = (site / "index.html").read_text(encoding="utf-8")
    page = page.replace('<li id="nav-li-" ', _BACK + '<li id="nav-li-" ')
    page = page.replace("</head>", f'<script src="{_SCRIPT}"></script>\n</head>')
    page = with_local_scripts(page, scripts, site) if scripts else page
    (site / "index.html").write_text(page, encoding="utf-8")


def _overview(history: History, metric: Metric) -> Iterable[tuple[str, float]]:
    """At each commit, the share of the cells that are broken, or the largest error of any.

    asv's grid takes the geometric mean of the cells, which is zero as long as one of them is.
    """
    values: dict[int, list[float]] = defaultdict(list)
    for points in points_of(history.series, metric):
        for place, value in zip(points.places.tolist(), points.values.tolist(), strict=True):
            values[place].append(value)
    for place, own in sorted(values.items()):
        overall = sum(own) / len(own) if metric is BROKEN else max(own)
        yield history.timeline.commits[place].hash, overall


def _escape_markup(index: dict[str, Any]) -> None:
    """Escape the texts of `index.json` that asv's pages take for HTML."""
    for details in index["machines"].values():
        escaped = {html.escape(key): html.escape(str(value)) for key, value in details.items()}
        details.clear()
        details.update(escaped)
    for benchmark in index["benchmarks"].values():
        benchmark["code"] = html.escape(benchmark.get("code", ""))


def _open_from_disk(site: Path) -> None:
    """Copy each data file as a script: a page on disk may load scripts, but not fetch data."""
    for path in list(site.rglob("*.json")):
        script = b"document.currentScript.deliver(%s);" % path.read_bytes()
        path.with_name(f"{path.name}.js").write_bytes(script)


def _write(path: Path, content: object) -> None:
    path.write_text(json.dumps(content), encoding="utf-8")
