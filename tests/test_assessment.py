"""The report's answer: never clean by mistake, one card for one cause, and machines in order."""

import csv
import json
import shutil
from datetime import UTC, datetime, timedelta

import onnx
import pytest

import graphs
import scripted
from inferpace.cells import Cell
from inferpace.commands.history import history
from inferpace.errors import Status
from inferpace.estimates import Estimate
from inferpace.history.machines import MachineFigure, latest_machine_table, rank_machines
from inferpace.history.reading import History
from inferpace.metrics import LATENCY
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.results.records import new_id
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.git import Repository
from scripted import Script, follow
from scripts.histories import History as MadeUp

pytestmark = pytest.mark.scripted

TOP = "backends = ['onnxruntime']\n"
ONLY = "latency,drift"
CHANGES = {"drifted": graphs.dense(seed=1), "got slower": graphs.dense()}
CHANGES["got slower"].graph.node.append(graphs.node("Identity", "y", "unused"))
SLOWER = CHANGES["got slower"].SerializeToString()


@pytest.fixture
def first(work):
    """The first commit, which is measured and right."""
    work.single(graphs.dense(), top=TOP)
    commit = work.track()
    work.git("branch", "--move", "main")
    work.run(only=ONLY)
    return commit


def answer(work):
    """The status and the commit of each incident, and the kind of each caveat."""
    found = work.report().assessment
    troubles = [(one.status, one.after and one.after.hash) for one in found.incidents]
    troubles += [caveat.kind for caveat in found.caveats]
    assert (found.headline == "Nothing needs attention.") == (not troubles)
    return troubles


def on_a_branch(work, model):
    """Change the model in the second commit of a branch, measure it, and let main move on."""
    work.git("checkout", "--quiet", "-b", "feature")
    work.commit("Prepare")
    work.run(only=ONLY)
    work.write("m.onnx", model)
    work.commit("Change the model")
    work.run(only=ONLY)
    work.git("checkout", "--quiet", "main")
    work.write("NOTES.md", "Other work")
    work.commit("Other work")


def reword(work):
    work.git("checkout", "--quiet", "feature")
    work.git("commit", "--quiet", "--amend", "--message", "Reworded")


def squash(work):
    work.git("merge", "--quiet", "--squash", "feature")
    work.commit("Squashed")
    work.git("branch", "--quiet", "-D", "feature")
    work.git("reflog", "expire", "--expire=now", "--all")
    work.git("gc", "--quiet", "--prune=now")


def merge(work):
    work.git("merge", "--quiet", "--no-ff", "--message", "Merged", "feature")


@pytest.mark.exhaustive
@pytest.mark.parametrize("status", CHANGES)
@pytest.mark.parametrize("land", [reword, squash, merge])
def test_a_fault_follows_its_cell_to_the_commit_that_lands_it(work, first, land, status):
    on_a_branch(work, CHANGES[status])
    assert answer(work) == []
    land(work)
    assert answer(work) == [(status, work.git("rev-parse", "HEAD"))]
    assert "was not measured in full itself" in work.report().assessment.notes[0]


@pytest.mark.exhaustive
@pytest.mark.parametrize("status", CHANGES)
def test_the_blame_stays_on_the_commit_that_landed_it(work, first, status):
    on_a_branch(work, CHANGES[status])
    squash(work)
    landed = work.git("rev-parse", "HEAD")
    work.commit("Change nothing")
    assert answer(work) == [(status, landed)]
    work.single(CHANGES[status], top=TOP + "threads = 7")
    work.commit("Change something else")
    assert answer(work) == [(status, landed), "not measured"]


def test_a_fix_follows_its_cell_too(work, first):
    work.write("m.onnx", CHANGES["drifted"])
    work.commit()
    work.run(only=ONLY)
    work.write("m.onnx", graphs.dense())
    work.commit("Fix it")
    work.run(only=ONLY)
    work.git("commit", "--quiet", "--amend", "--message", "Reworded")
    assert answer(work) == []


@pytest.mark.exhaustive
def test_a_slowdown_is_not_lost_behind_a_later_commit_of_its_branch(work, first):
    on_a_branch(work, CHANGES["got slower"])
    work.git("checkout", "--quiet", "feature")
    work.write("m.onnx", onnx.ModelProto(doc_string="anew").SerializeToString() + SLOWER)
    work.commit("Export it anew")
    work.run(only=ONLY)
    work.git("checkout", "--quiet", "main")
    squash(work)
    assert answer(work) == ["not measured"]
    work.run(only=ONLY)
    assert answer(work) == [("got slower", work.git("rev-parse", "HEAD"))]


@pytest.mark.exhaustive
@pytest.mark.parametrize("status", CHANGES)
def test_a_gate_does_not_vouch_for_a_commit_before_its_base(work, first, status):
    work.write("m.onnx", CHANGES[status])
    ungated = work.commit()
    work.commit("Change nothing")
    assert work.continuous(only=ONLY).exit_code == 0
    assert answer(work) == [*([(status, ungated)] if status == "drifted" else []), "not measured"]


@pytest.mark.parametrize(
    ("script", "only"), [(Script(), "drift"), (Script(Status.UNAVAILABLE), ONLY), (Script(), ONLY)]
)
@pytest.mark.exhaustive
def test_a_new_machine_cannot_tell_whether_a_commit_got_slower(
    work, first, monkeypatch, script, only
):
    work.write("m.onnx", CHANGES["got slower"])
    work.commit()
    follow(monkeypatch, lambda _: script)
    work.run(only=only, machine="new")
    assert answer(work)[0] == "not measured"


def test_a_run_outside_the_history_stays_on_its_branch(work, first):
    work.git("checkout", "--quiet", "-b", "feature")
    work.commit()
    work.write("m.onnx", CHANGES["drifted"])
    work.run()
    work.continuous("main", None)
    assert ("drifted", None) in answer(work)
    work.git("checkout", "--quiet", "--force", "main")
    assert answer(work) == []


def test_without_a_history_a_check_holds_only_for_the_version_that_it_saw(work):
    work.single(graphs.dense(), top=TOP)
    work.git("init", "--quiet")
    work.commit()
    work.run()
    assert answer(work) == []
    work.write("m.onnx", CHANGES["drifted"])
    work.run(only="latency")
    assert answer(work) == ["not measured"]


def test_an_open_question_is_not_settled_by_another_job(work, first, monkeypatch):
    work.commit()
    follow(monkeypatch, lambda plan: Script(unchecked=plan.config.threads != 7))
    work.continuous(only=ONLY)
    work.compare("m.onnx", work.write("n.onnx", graphs.dense()), threads=7)
    assert answer(work) == ["not measured"]
    work.run(only=ONLY)
    work.run(only=ONLY, threads=7)
    assert answer(work) == [("unchecked", work.git("rev-parse", "HEAD"))]


def test_a_cell_that_left_the_suite_is_called_so_unless_it_is_run_again(work, first, monkeypatch):
    key = work.run().cells[0].machine, Cell("m", "onnxruntime", "CPU")
    work.single(graphs.dense(), top="backends = ['opencv']")
    work.commit()
    work.run(only=ONLY)
    assert work.report().assessment.status_of(key, "") == "removed"
    follow(monkeypatch, lambda _: Script(error=1))
    work.run(backends="onnxruntime")
    assert answer(work) == [("drifted", None)]


def test_a_commit_that_was_amended_with_other_contents_is_not_measured(work, first):
    work.commit()
    work.run(only=ONLY)
    work.write("m.onnx", CHANGES["drifted"])
    work.git("commit", "--quiet", "--all", "--amend", "--no-edit")
    assert answer(work) == ["not measured"]


def test_an_older_pass_on_a_branch_hides_no_fault_of_a_newer_runtime(work, first, monkeypatch):
    work.git("checkout", "--quiet", "-b", "feature")
    work.commit("On a branch")
    work.run(only=ONLY)
    work.git("checkout", "--quiet", "main")
    second = work.commit()
    follow(monkeypatch, lambda _: Script(version="2", error=1))
    work.run()
    work.commit()
    assert answer(work) == [("drifted", second), "not measured"]


def test_a_gate_that_failed_on_a_branch_is_followed(work):
    work.single(graphs.dense(), top=TOP)
    work.track()
    work.write("m.onnx", CHANGES["drifted"])
    work.commit()
    work.continuous()
    work.git("commit", "--quiet", "--amend", "--message", "Reworded")
    assert answer(work) == [("drifted", work.git("rev-parse", "HEAD"))]


def test_a_shallow_clone_keeps_its_own_fault_and_takes_no_other(work, first, monkeypatch):
    on_a_branch(work, CHANGES["drifted"])
    for branch, is_drifted in (("main", False), ("feature", True)):
        work.git("checkout", "--quiet", branch)
        tip, clone = work.commit("Later"), work.root.parent / branch
        work.git("clone", "--quiet", "--depth=1", work.root.as_uri(), str(clone))
        shutil.copytree(work.root / "results", clone / "results")
        monkeypatch.chdir(clone)
        assert answer(work) == [*([("drifted", tip)] if is_drifted else []), "shallow clone"]


def test_a_commit_is_measured_once_it_has_all_that_earlier_ones_have(work, first):
    assert answer(work) == []
    work.commit()
    (caveat,) = work.report().caveats
    assert f"The history ends at {first[:8]}, 1 commit before it" in caveat.text
    work.run(only="drift")
    assert answer(work) == [], "what has not changed needs no timing"
    work.single(graphs.dense(), top=TOP + "threads = 7")
    work.commit()
    for only, caveats in (("drift", ["not measured"]), ("latency", [])):
        work.continuous(only=only)
        assert answer(work) == caveats
    work.suite(f"{TOP}[models.m]\npath = 'm.onnx'\n[models.new]\npath = 'm.onnx'")
    assert "missing for new / onnxruntime / CPU" in work.report().caveats[0].text


@pytest.mark.parametrize("days", [1, -1 / 24])
def test_a_clock_that_was_ahead_hides_no_later_fault(work, first, monkeypatch, days):
    """The second case is the same, once the true time has passed that of the record."""
    (path,) = work.root.glob("results/records/*.jsonl")
    line, ahead = json.loads(path.read_text()), datetime.now(UTC) + timedelta(days=days)
    line["run"] |= {"id": new_id(ahead), "started": ahead.isoformat()}
    path.rename(path.with_stem(line["run"]["id"])).write_text(json.dumps(line) + "\n")

    class Earlier(datetime):
        now = classmethod(lambda _, zone: ahead - timedelta(days=1))

    monkeypatch.setattr("inferpace.results.records.datetime", Earlier)
    work.write("m.onnx", CHANGES["drifted"])
    work.run()
    assert answer(work) == [("drifted", None), *(["wrong clock"] if days > 0 else [])]
    work.write("m.onnx", graphs.dense())
    work.run()
    assert answer(work) == (["wrong clock"] if days > 0 else [])


@pytest.mark.parametrize(
    ("script", "only", "kind"),
    [
        (Script(unchecked=True), "drift", "no answer"),
        (Script(Status.UNSUPPORTED), "drift", "no answer"),
        (Script(), "latency", "not checked"),
    ],
)
def test_a_run_without_an_answer_is_not_clean(work, monkeypatch, script, only, kind):
    follow(monkeypatch, lambda _: script)
    work.run(work.write("m.onnx", graphs.dense()), backends="onnxruntime", only=only)
    assert answer(work) == [kind]


def test_a_comparison_that_failed_is_not_clean_until_something_else_is_measured(work):
    files = work.write("a.onnx", graphs.dense()), work.write("b.onnx", CHANGES["drifted"])
    work.compare(*files, backends="onnxruntime")
    assert answer(work) == ["failed"]
    work.run(files[0], backends="onnxruntime")
    assert answer(work) == []


def test_one_commit_that_slows_models_everywhere_is_one_incident(work):
    def factor(number, machine, cell, metric):
        since = {"a": 6, "b": 6, "c": 9}[cell.model]
        return 1.5 if number >= since and metric.startswith(("latency", "throughput")) else 1

    names = ["a", "b", "c"], ["openvino", "onnxruntime", "opencv"], ["x", "y", "z"]
    commits = MadeUp(12, *names, factor, noise=0.003, calls=5).write(work.root)
    for path in work.root.glob(f"results/z/{commits[6][:8]}-*"):
        path.unlink()  # This machine can only tell that it was one of two commits.
    both, alone = sorted(work.report().assessment.incidents, key=lambda one: one.after.date)
    assert (both.culprit.hash, len(both.alerts)) == (commits[6], 18)
    assert (alone.after.hash, alone.models, len(alone.alerts)) == (commits[9], "c", 9)
    assert both.command.startswith(f"inferpace continuous {commits[5][:8]} {commits[7][:8]} ")


@pytest.mark.exhaustive
def test_a_star_is_shown_only_among_the_rows_that_were_ranked_together(work):
    work.single(graphs.dense(), top="backends = ['onnxruntime', 'openvino']")
    work.track()
    work.run(only=ONLY)
    assert (work.report().folder / "index.html").read_text().count("<b>★") == 1
    assert not any("<b>★" in page.read_text() for page in work.root.glob(".asv/report/cells/*"))
    work.single(graphs.dense(), top="backends = ['onnxruntime', 'openvino', 'opencv']")
    work.commit()
    history(parse_options(only=ONLY), "HEAD", Progress())  # It times the slowest backend alone.
    assert "<b>★" not in (work.report().folder / "index.html").read_text()


def speed_ups():
    table = latest_machine_table(History.read(Project.find(), Progress()), LATENCY, {})
    ((_, row),) = table.items()
    return row["big"].speed_up_over(row["small"]), row["big"].obstacle_with(row["small"])


@pytest.mark.parametrize("change", ["threads = 1", "seed = 1"])
def test_machines_are_compared_whatever_their_cores_but_on_one_fingerprint(
    work, monkeypatch, change
):
    work.single(graphs.dense(), top=TOP)
    work.run(only=ONLY, machine="small")
    monkeypatch.setattr(machine, "usable_cores", lambda: 64)
    monkeypatch.setitem(scripted.SLOWNESS, "onnxruntime", 0.5)
    work.run(only=ONLY, machine="big")
    assert speed_ups()[0].value == pytest.approx(3, rel=0.01)
    top, keys = (TOP + change, "") if "threads" in change else (TOP, change)
    work.single(graphs.dense(), top=top, keys=keys)
    work.run(only=ONLY, machine="big")
    assert speed_ups() == (None, "other inputs, threads or checks")


def test_a_cell_that_drifted_after_it_was_timed_has_no_speed_up(work, monkeypatch):
    work.single(graphs.dense(), top=TOP)
    for name in ("small", "big"):
        work.run(only=ONLY, machine=name)
    follow(monkeypatch, lambda _: Script(error=1))
    work.run(machine="big")
    assert speed_ups() == (None, "drifted")


def figure(value, status="ok", *labels):
    return MachineFigure(Estimate(value, value / 1.1, value * 1.1), status, labels)


def test_a_ranking_rests_on_the_cells_that_all_its_machines_ran_rightly():
    a, b, c = (Cell(name, "openvino", "CPU") for name in "abc")
    table = {
        a: {"slow": figure(8), "fast": figure(1), "near": figure(1.1), "odd": figure(1, "drifted")},
        b: {"slow": figure(2), "fast": figure(1), "near": figure(1.1)},
        c: {"slow": figure(1), "fast": figure(100), "near": figure(1, "drifted")},
    }
    ranking = rank_machines(table)
    fast, near, slow = ranking.places
    assert [fast.machine, near.machine, slow.machine] == ["fast", "near", "slow"]
    assert (ranking.cells, ranking.left_out) == (2, ["odd"])
    assert [fast.speed_up.value, *fast.speed_up.interval] == pytest.approx([4, 2, 8])
    alone = rank_machines({b: table[b]}).places[0].speed_up
    assert alone.interval == pytest.approx((2 / 1.21, 2 * 1.21))
    assert (fast.least, fast.most, near.is_behind, slow.is_behind) == (2, 8, False, True)
    table[a]["slow"] = figure(8, "ok", "busy")
    assert not rank_machines(table).places[-1].is_behind


def test_the_csv_files_name_their_units_and_sort_as_the_page_does(work, monkeypatch):
    work.single(graphs.dense())
    work.track()
    follow(monkeypatch, lambda plan: Script(error=plan.cell.backend == "opencv"))
    work.run(only=None)
    for name in ("latest.csv", "history.csv"):
        with (work.report().folder / name).open(encoding="utf-8-sig") as stream:
            rows = list(csv.DictReader(stream))
        rows.sort(key=lambda row: -float(row["throughput_sync_per_second"]))
        assert [row["backend"] for row in rows] == ["openvino", "onnxruntime", "opencv"]
        assert [float(row["broken"]) for row in rows] == [0, 0, 1]
        each = 1 / float(rows[0]["throughput_sync_per_second"])
        assert float(rows[0]["latency_seconds"]) == pytest.approx(each, rel=0.01)
        assert float(rows[0]["memory_bytes"]) == 3e7


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@github.com:a/b.git", "https://github.com/a/b/commit/"),
        (
            "https://me:s3cr@t@git.example.org:8443/a/b/c.git",
            "https://git.example.org:8443/a/b/c/commit/",
        ),
        ("ssh://git@bitbucket.org:22/a/b", "https://bitbucket.org/a/b/commits/"),
        ("https://example.org/a/b.git?token=secret", None),
        ("javascript://example.org/alert(1)", None),
        ("../a.b/c.git", None),
        ("alias:a/b.git", None),
        ("git@github.com-work:a/b.git", None),
        ("git@ssh.dev.azure.com:v3/a/b/c", None),
    ],
)
def test_a_remote_gives_the_address_of_its_commits_and_no_secret(work, remote, url):
    work.git("init", "--quiet")
    work.git("remote", "add", "upstream", remote)
    assert Repository(work.root).commit_url() == url
