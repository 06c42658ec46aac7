"""What users stored with a release opens whole. Nothing here knows the harness's insides."""

import csv
import json
import math
import shutil
import sys
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "released" / "format-1"
RESULTS = STORED / "results"
RIGHT = "0fc2263378c83489914baa124dfe0b720a0bae61"
DRIFTED = "56668d6d90b430667c3b02a102633a51d476a125"
CELL = {"model": "tiny", "backend": "onnxruntime", "device": "CPU"}


@pytest.fixture
def user(work, monkeypatch):
    """The user's folder as the release left it."""
    monkeypatch.setenv("INFERPACE_MACHINE", "lab")
    work.git("clone", "--quiet", str(STORED / "commits.bundle"), ".")
    shutil.copytree(RESULTS, work.root / "results")
    return work


@pytest.fixture
def at_the_lab(user):
    """Without these two files any hardware may be `lab`, and so adds to the stored series."""
    (user.root / "results/records/machines/lab.id").unlink()
    (user.root / "results/lab/machine.json").unlink()
    return user


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def records(results):
    files = sorted(results.glob("records/*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def recorded(command):
    (line,) = (line for line in records(RESULTS) if line["run"]["command"] == command)
    return line


def figures(results, machine="lab"):
    """The values in asv's files, by driver, commit and benchmark."""
    return {
        (file["params"]["driver"], file["commit_hash"], name): value
        for file in map(read, results.glob(f"{machine}/*-py*.json"))
        for name, ([value], *_) in file["results"].items()
        if value is not None and not math.isnan(value)
    }


def benchmarks(results):
    listed = read(results / "benchmarks.json")
    return {name: listed[name] for name in listed.keys() - {"version"}}


def test_the_pin_still_fits(user):
    user.git("checkout", "--quiet", RIGHT)
    done = user.cli("baseline", "status")
    assert done.returncode == 0
    assert ["tiny", "pinned"] in [line.split()[:2] for line in done.stdout.splitlines()]


def figure_in(row, metric):
    """A metric's stored value, from the column that is named with its unit."""
    if rate := row.get(f"{metric}_per_second"):
        return 1 / float(rate)
    (column,) = row.keys() & {metric, f"{metric}_seconds", f"{metric}_bytes"}
    return float(row[column])


def test_the_report_has_the_fault_and_every_figure(user):
    assert user.cli("report", "--no-asv", "--out", "site", "--json", "out.json").returncode == 0
    report = user.json("out.json")
    assert not report["damaged"]
    (fault,) = report["concerns"]
    assert (fault["kind"], fault["machine"], fault["cell"]) == ("drifted", "lab", CELL)
    assert (fault["before"]["hash"], fault["after"]["hash"]) == (RIGHT, DRIFTED)
    assert "'y' has max_abs 0.87" in fault["what"]

    (latest,) = rows(user.root / "site/latest.csv")
    stored = {name: metric["value"] for name, metric in recorded("run")["metrics"].items()}
    assert {name: figure_in(latest, name) for name in stored} == pytest.approx(stored, rel=1e-12)
    assert (latest["commit"], latest["status"]) == (DRIFTED, "drifted")

    # history.csv has six significant digits.
    history = {(row["driver"], row["commit"]): row for row in rows(user.root / "site/history.csv")}
    assert history.keys() == {("asv", RIGHT), ("inferpace", RIGHT), ("inferpace", DRIFTED)}
    for (driver, commit, name), value in figures(RESULTS).items():
        shown = figure_in(history[driver, commit], benchmarks(RESULTS)[name]["metric"])
        assert shown == pytest.approx(value, rel=1e-5, abs=0), (driver, commit, name)

    # The stored comparison's interval for the first result.
    assert "[-37%, +20%]" in (user.root / "site/index.html").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="each Python has files of its own")
def test_history_measures_nothing_again(at_the_lab):
    done = at_the_lab.cli("history", "main", "--only", "compile,memory,drift")
    assert (done.returncode, done.stdout.count("nothing was missing")) == (0, 2)
    assert records(at_the_lab.root / "results") == records(RESULTS)


def test_a_new_run_is_judged_by_the_old_pin(user):
    assert user.cli("run", "--only", "drift", "--json", "out.json").returncode == 1
    (cell,), old = user.json("out.json")["cells"], recorded("run")
    assert cell["status"] == "drifted"
    assert cell["baseline"].items() >= old["baseline"].items()
    assert cell["metrics"]["drift_max_abs"].items() >= old["metrics"]["drift_max_abs"].items()


def test_a_new_run_adds_to_the_old_results(at_the_lab):
    at_the_lab.git("checkout", "--quiet", RIGHT)
    assert at_the_lab.cli("run", "--only", "latency", "--json", "out.json").returncode == 0
    (cell,), results = at_the_lab.json("out.json")["cells"], at_the_lab.root / "results"
    added = {
        ("inferpace", RIGHT, "latency.Latency.track_latency"): cell["metrics"]["latency"]["value"]
    }
    assert figures(results) == figures(RESULTS) | added
    (new,) = (line for line in records(results) if line not in records(RESULTS))
    assert (new["machine"], new["commit"]) == ("lab", RIGHT)
    for record in RESULTS.glob("records/*.jsonl"):
        assert (results / "records" / record.name).read_bytes() == record.read_bytes()


def test_merge_takes_every_line(user):
    (results := user.root / "results").rename(user.root / "elsewhere")
    assert user.cli("merge", "elsewhere", "--json", "out.json").returncode == 0
    assert user.json("out.json")["added"] == {"lab": 3}
    assert records(results) == records(RESULTS)
    # Bare asv writes no records.
    ours = {key: value for key, value in figures(RESULTS).items() if key[0] == "inferpace"}
    assert figures(results) == ours


def test_bare_asv_runs_the_old_benchmarks(user):
    results = user.root / "results"
    (results / "benchmarks.json").unlink()
    assert user.asv("check").returncode == 0
    assert user.asv("run", "--show-stderr", "--bench", "track_broken|track_max_abs").returncode == 0
    assert benchmarks(results).keys() >= benchmarks(RESULTS).keys()
    # Other hardware is filed as `lab-a1b2c3`.
    assert figures(results, "lab*") == figures(RESULTS) | {
        ("asv", DRIFTED, name): figures(RESULTS)["inferpace", DRIFTED, name]
        for name in ("drift.Drift.track_broken", "drift.Drift.track_max_abs")
    }

    done = user.asv("compare", "--machine", "lab", RIGHT, DRIFTED)
    assert done.returncode == 0
    worse = [line for line in done.stdout.splitlines() if line.startswith("| +")]
    assert any("track_broken" in line and "lab/inferpace-py3.11" in line for line in worse)

    # After the run, which lists today's versions: results of any other are not published.
    assert user.asv("publish").returncode == 0
    commits = user.json(".asv/html/index.json")["revision_to_hash"]
    for (driver, commit, name), value in figures(RESULTS).items():
        pattern = f".asv/html/graphs/**/driver-{driver}/machine-lab/**/python-3.11/*/{name}.json"
        points = [point for graph in user.root.glob(pattern) for point in read(graph)]
        assert (commit, [value]) in [(commits[str(at)], values) for at, values in points]
