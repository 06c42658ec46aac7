"""How long a long history's report takes to build and open: `python -m scripts.report_scale`.

A runtime upgrade halfway slows a third of the cells, so that there are steps to find.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from inferpace.cells import Cell
from scripts.browser import chromium, watched_page
from scripts.histories import History

_MODELS = [f"model{number}" for number in range(34)]
_BACKENDS = ["openvino", "onnxruntime", "opencv"]


def measure(commits: int, root: Path) -> str:
    def factor(number: int, machine: str, cell: Cell, metric: str) -> float:
        slowed = cell.backend == "opencv" and metric.startswith(("latency", "throughput"))
        return 1.1 if slowed and number >= commits // 2 else 1

    History(commits, _MODELS, _BACKENDS, ["a", "b", "c"], factor).write(root)
    size = sum(path.stat().st_size for path in root.glob("results/*/*"))
    os.sync()
    start = perf_counter()
    command = [sys.executable, "-m", "inferpace", "report", "--no-asv"]
    process = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    built = perf_counter() - start
    found = (root / ".asv/report/regressions.txt").read_text().count("Median latency")
    troubles: list[str] = []
    with chromium() as browser:
        page, start = watched_page(browser, troubles), perf_counter()
        page.goto((root / ".asv/report/index.html").as_uri())
        page.locator("figure").first.scroll_into_view_if_needed()
        page.wait_for_selector(".legendtext")
        opened = perf_counter() - start
        start = perf_counter()
        page.select_option("[name=model]", _MODELS[-1])
        page.locator(".run:not([hidden]) figure").first.scroll_into_view_if_needed()
        page.wait_for_selector(".run:not([hidden]) .legendtext")
        filtered = perf_counter() - start
    if status or troubles:
        sys.exit(f"The report failed: {troubles}")
    return (
        f"{commits} commits ({size / 1e9:.2f} GB): built in {built:.1f} s and "
        f"{usage.ru_maxrss / 1e3:.0f} MB; the first chart after {opened:.1f} s, and after a "
        f"filter in {filtered:.1f} s; "
        f"{found} regressions for {3 * len(_MODELS)} planted"
    )


if __name__ == "__main__":
    for count in (50, 500):
        with tempfile.TemporaryDirectory() as folder:
            print(measure(count, Path(folder)), flush=True)
