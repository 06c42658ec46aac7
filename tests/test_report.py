"""What the report finds in the results, and what it writes."""

import csv
import json
import re
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import pytest

import graphs
from inferpace.cells import Cell
from inferpace.errors import InputError
from inferpace.history.alerts import AlertKind
from inferpace.history.change_points import find_steps, may_have_risen
from inferpace.history.series import Points
from inferpace.report.junit import to_junit
from inferpace.report.markdown import to_markdown
from inferpace.report.pages import page_of
from inferpace.results.records import Record, new_id
from inferpace.system.serialising import loads
from scripts.histories import History

pytestmark = pytest.mark.scripted

MARKUP, FORMULA = "<img src=x onerror=alert(1)>", "=1+1"
CELL = Cell("m", "opencv", "CPU")


def history(work, latencies, errors=None, models=("m",), machines=("lab",)):
    def factor(number, machine, cell, metric):
        given = {"latency": latencies, "drift_max_abs": errors}.get(metric)
        return given[number] if given else 1

    made = History(len(latencies), models, ["opencv"], machines, factor, noise=0.003, calls=5)
    return made.write(work.root)


def compared(work, base, head, ratio, verdict, second=0):
    """The record of an `inferpace continuous` of the one cell."""
    line = json.loads(min(work.root.glob("results/records/*.jsonl")).read_text())
    run = line["run"] | {"id": f"20300101T0000{second:02}Z-000000", "command": "continuous"}
    change = {"ratio": ratio, "low": ratio - 0.005, "high": ratio + 0.005, "verdict": verdict}
    line |= {
        "run": run,
        "commit": None,
        "sides": {"base": {"label": "", "commit": base}, "head": {"label": "", "commit": head}},
        "changes": {"latency": change | {"threshold": 0.03, "pairs": 9}},
        "failed": verdict == "worse",
    }
    work.write(f"results/records/{run['id']}.jsonl", json.dumps(line) + "\n")


def found(work):
    return [
        (c.kind, c.before and c.before.hash, c.after and c.after.hash) for c in work.report().alerts
    ]


def front(made):
    return (made.folder / "index.html").read_text(encoding="utf-8")


def series(values, noise, random):
    """As five processes at each commit would give it."""
    values = np.array(values) * random.lognormal(0, noise, len(values))
    reach = 3 * noise * values
    return Points(np.arange(len(values)), values, values - reach, values + reach)


@pytest.mark.parametrize("count", [2, 5, 10, 60, 500])
def test_flat_series_have_hardly_any_steps(count):
    random = np.random.default_rng(count)
    alarms = [find_steps(series([1] * count, 0.05, random), 0.03).rises for _ in range(100)]
    assert sum(map(bool, alarms)) <= 1


@pytest.mark.parametrize(
    ("count", "place"), [(2, 1), (30, 29), (30, 1), (500, 7), (500, 251), (500, 479)]
)
def test_a_step_is_placed_at_its_very_commit(count, place):
    values = series([1] * place + [1.3] * (count - place), 0.01, np.random.default_rng(0))
    (step,) = find_steps(values, 0.03).rises
    assert may_have_risen(values, 0.03)
    assert (step.before, step.after) == (place - 1, place)
    assert step.ratio == pytest.approx(1.3, rel=0.03)


def test_a_step_in_noise_is_never_put_at_the_wrong_commit():
    random = np.random.default_rng(0)
    rises = [
        find_steps(series([1] * 30 + [1.1] * 30, 0.03, random), 0.03).rises for _ in range(100)
    ]
    steps = [step for found in rises for step in found]
    assert len(steps) >= 95 and not any(step.gradual for step in steps)
    assert sum(not step.before < 30 <= step.after for step in steps) <= 1


@pytest.mark.parametrize(("count", "factor", "every"), [(8, 1.2, 1), (60, 1.1, 10), (60, 1.01, 1)])
def test_many_small_steps_add_up(count, factor, every):
    values = [factor ** (place // every) for place in range(count)]
    rises = find_steps(series(values, 0.01, np.random.default_rng(0)), 0.03).rises
    assert rises[-1].after == count - 1 or len(rises) == 5
    assert np.prod([step.ratio for step in rises]) > 0.8 * values[-1]


def test_a_comparison_settles_only_what_it_decided(work):
    commits = history(work, [1] * 6 + [2] * 6)
    compared(work, commits[5], commits[6], 2.0, "same", second=1)  # Under a huge threshold.
    compared(work, commits[4], commits[7], 1.04, "worse", second=2)
    compared(work, commits[4], commits[7], 1.0, "unsure", second=3)
    assert found(work) == [
        (AlertKind.CONFIRMED, commits[4], commits[7]),
        (AlertKind.SUSPECTED, *commits[5:7]),
    ]


def test_a_small_gain_does_not_make_a_large_loss_good(work):
    commits = history(work, [1] * 6)
    compared(work, commits[1], commits[2], 2.0, "worse")
    compared(work, commits[2], commits[3], 0.95, "better", second=1)
    (alert,) = work.report().alerts
    assert alert.what.endswith("now only 1.90× slower")
    compared(work, commits[1], commits[5], 1.0, "same", second=2)
    assert found(work) == []


def test_a_slowdown_that_was_made_good_needs_no_attention(work):
    history(work, [1] * 6 + [1.5] * 6 + [1] * 6)
    assert found(work) == []


def test_taking_turns_confirms_or_clears_a_suspected_step(work):
    commits = history(work, [1] * 6 + [1.2] * 6)
    ends = commits[5], commits[6]
    assert found(work) == [(AlertKind.SUSPECTED, *ends)]
    compared(work, commits[1], commits[2], 1.0, "same", second=1)
    assert found(work) == [(AlertKind.SUSPECTED, *ends)]
    compared(work, *ends, 1.19, "worse", second=2)
    assert found(work) == [(AlertKind.CONFIRMED, *ends)]
    compared(work, *ends, 1.0, "same", second=3)
    assert found(work) == [(AlertKind.CLEARED, *ends)]


def test_a_change_that_only_turns_can_see_stands_until_one_is_better(work):
    commits = history(work, [1] * 6)
    compared(work, commits[1], commits[2], 1.04, "worse")
    compared(work, commits[2], commits[3], 1.0, "same", second=1)
    assert found(work) == [(AlertKind.CONFIRMED, commits[1], commits[2])]
    compared(work, commits[3], commits[4], 0.95, "better", second=2)
    assert found(work) == []


def test_drift_is_dated_from_its_last_onset_and_forgotten_once_mended(work):
    commits = history(work, [1] * 6, errors=[1, 900, 1, 1, 900, 900])
    assert found(work) == [(AlertKind.DRIFTED, commits[3], commits[4])]
    work.git("reset", "--quiet", "--soft", commits[3])
    assert found(work) == []
    assert "results of 2 commits" in front(work.report())


@pytest.mark.exhaustive
def test_a_model_that_left_the_suite_keeps_its_graphs_but_needs_no_attention(work):
    history(work, [1, 1], errors=[1, 900])
    work.suite("[models.other]\npath = 'other.onnx'")
    work.write("results/benchmarks.json", '{"version": 2}')
    made = work.report(with_asv=True)
    assert (made.alerts, (made.folder / page_of(CELL)).exists()) == ([], True)
    benchmarks = work.json(made.folder / "asv/index.json")["benchmarks"]
    assert {benchmark["params"][0][0] for benchmark in benchmarks.values()} == {"'m'"}


@pytest.mark.real
def test_real_runs_of_both_drivers_with_a_changed_model_and_its_command(work):
    work.single(graphs.dense(), top="backends = ['onnxruntime']")
    first = work.track()
    work.run(machine="lab")
    work.write("m.onnx", graphs.scaled(graphs.dense(), 1.01))
    second = work.commit()
    work.run(machine="lab")
    assert work.asv("run", "-b", "broken|max_abs").returncode == 0
    ours, bare = sorted(work.report().alerts, key=lambda alert: alert.machine)
    assert (ours.kind, ours.before.hash, ours.after.hash) == (AlertKind.DRIFTED, first, second)
    assert re.fullmatch(r"model \w{8} → \w{8}", *ours.changes)
    assert (bare.kind, bare.before, bare.after.hash) == (AlertKind.DRIFTED, None, second)
    assert work.cli(*ours.command.split()[1:]).returncode == 1


def test_a_repository_with_only_comparisons_has_a_report(work):
    work.single(graphs.dense(), top="backends = ['onnxruntime']")
    first = work.track()
    work.write("m.onnx", graphs.dense(seed=1))
    work.continuous("HEAD", None)
    assert found(work) == [(AlertKind.DRIFTED, first, None)]
    second = work.commit()
    work.continuous("HEAD~", None)
    assert found(work) == [(AlertKind.DRIFTED, first, second)]


@pytest.mark.real
def test_a_drifting_file_is_reproduced_by_its_path(work):
    work.write("some models/a.onnx", graphs.layer_norm_lookalike())
    work.run("some models/a.onnx", backends=["onnxruntime"], threads=1)
    (alert,) = work.report().alerts
    assert alert.command.endswith("--only drift --threads=1 'some models/a.onnx'")
    work.run("some models/a.onnx", backends=["onnxruntime"], only="latency", quick=True)
    assert work.report().alerts == [alert], "a run that judges nothing fixes nothing"


def test_no_results_and_one_result(work):
    assert "There are no results yet" in front(work.report(with_asv=True))
    history(work, [1])
    page = front(work.report())
    assert "No regression, drift or broken cell" in page
    assert page_of(CELL) in page


@pytest.mark.parametrize("damage", [b"", b'{"version": 2', b"[]", b"\xff\xfe", b'{"version": 2}'])
def test_a_damaged_file_is_named_and_the_rest_is_shown(work, damage):
    commits = history(work, [1, 1, 1, 2, 2])
    file = work.write(f"results/lab/{commits[0][:8]}-inferpace-py3.11.json", damage)
    record = max(work.root.glob("results/records/*.jsonl"))
    record.write_bytes(record.read_bytes() + damage + b"x")
    made = work.report(with_asv=not damage)
    assert set(made.damaged) == {str(path.relative_to(work.root)) for path in (file, record)}
    assert file.name in front(made) and record.name in front(made)
    assert [alert.after.hash for alert in made.alerts] == [commits[3]]
    assert made.asv.published == (not damage)


def test_a_damaged_description_of_this_machine_stops_no_report(work, monkeypatch):
    history(work, [1, 1], errors=[1, 900])
    work.write("results/lab/machine.json", "{")
    monkeypatch.setenv("INFERPACE_MACHINE", "lab")
    assert "--machine" not in work.report().assessment.incidents[0].command
    monkeypatch.setenv("INFERPACE_MACHINE", "laptop")
    assert work.report().assessment.incidents[0].command.endswith("--machine=lab")


def test_names_stay_text_in_csv_and_markdown(work):
    history(work, [1, 1], errors=[1, 900], models=[MARKUP, FORMULA], machines=[FORMULA])
    folder = work.report().folder
    for name in ("latest.csv", "history.csv"):
        rows = list(csv.DictReader((folder / name).read_text(encoding="utf-8-sig").splitlines()))
        assert {row["model"] for row in rows} == {MARKUP, f"'{FORMULA}"}
        assert {row["machine"] for row in rows} == {f"'{FORMULA}"}
        assert float(rows[-1]["latency_seconds"]) == pytest.approx(0.01, rel=0.02)
    prose = [line for line in (folder / "regressions.md").open() if not line.startswith(" " * 6)]
    assert "&lt;img" in "".join(prose) and "<" not in "".join(prose)


def test_names_stay_text_in_a_comparisons_files(work):
    work.write("m.onnx", graphs.dense())
    work.suite(f"backends = ['onnxruntime']\n[models.'{MARKUP}']\npath = 'm.onnx'")
    comparison = work.compare("m.onnx", MARKUP, machine=MARKUP)
    assert "<" not in to_markdown(comparison)
    assert (
        ElementTree.fromstring(to_junit(comparison)).find(".//testcase").get("classname") == MARKUP
    )


def test_only_a_folder_of_our_own_is_written_over(work):
    keep = work.write("docs/index.html", "mine")
    with pytest.raises(InputError, match="holds other files"):
        work.report(out=keep.parent)
    assert list(keep.parent.iterdir()) == [keep]
    folder = work.report(out=work.root / "site").folder
    added = work.write("site/CNAME", "example.org")
    work.report(out=folder)
    assert added.exists()


@pytest.mark.real
def test_without_its_scripts_asvs_site_is_said_to_need_the_network(work, tmp_path, monkeypatch):
    history(work, [1])
    work.write("bin/npm", "#!/bin/sh\nexit 1").chmod(0o755)
    monkeypatch.setenv("PATH", str(work.root / "bin"), prepend=":")
    monkeypatch.setenv("INFERPACE_CACHE", str(tmp_path / "empty"))
    done = work.cli("report")
    assert done.returncode == 0
    assert "needs the network" in done.stdout
    assert "needs the network" in (work.root / ".asv/report/index.html").read_text()


def test_records_of_one_second_are_read_in_the_order_of_their_starts():
    second = datetime(2030, 1, 1, tzinfo=UTC)
    ids = [new_id(second + timedelta(microseconds=n)) for n in range(0, 1_100_000, 9973)]
    assert ids == sorted(ids)


def test_a_stored_ok_that_was_not_judged_reads_as_unchecked(work):
    history(work, [1])
    line = json.loads(min(work.root.glob("results/records/*.jsonl")).read_text())
    line["drift"] = {"fault": None, "unchecked": ["every output is random"], "conclusive": False}
    stored = loads(json.dumps(line | {"status": "ok"}).encode(), Record)
    assert (stored.status, stored.reason) == ("unchecked", "every output is random")
    assert stored.metrics and not stored.is_right


@pytest.mark.exhaustive
def test_asvs_site_lists_nothing_that_has_no_value(work):
    work.write("m.onnx", graphs.dense())
    work.suite("models.m.path = 'm.onnx'\nmodels.n = { path = 'm.onnx', task = 'classification' }")
    work.track()
    work.run()
    site = work.report(with_asv=True).folder / "asv"
    names = {name.partition("track_")[2] for name in work.json(site / "index.json")["benchmarks"]}
    assert {"broken", "score"} <= names and not names & {"box", "parity", "latency"}
    (listing,) = site.glob("graphs/**/summary.json")
    rows = [row for row in work.json(listing) if row["name"].endswith("score")]
    assert len(rows) == 3 and all("'n'" in row["pretty_name"] for row in rows)
