"""Two commits of a real repository."""

import shutil

import pytest

import graphs
from inferpace.errors import Exit, InputError
from inferpace.results.pairing import Finding

TOP = "backends = ['onnxruntime']\n"
entry = "[models.{0}]\npath = '{0}.onnx'\n".format


@pytest.fixture
def tracked(work):
    work.single(graphs.dense(), top=TOP)
    work.track()
    return work


def findings(comparison):
    return {pair.cell.model: pair.finding for pair in comparison.pairs}


def test_uncommitted_work_is_the_head_and_stays_untouched(tracked):
    tracked.write("m.onnx", graphs.dense(seed=1))
    tracked.write("staged.txt", "")
    tracked.git("add", "staged.txt")
    before = tracked.git("status", "--porcelain"), tracked.git("worktree", "list")
    assert tracked.continuous("HEAD", None).exit is Exit.FAULT
    assert tracked.continuous("HEAD", "HEAD").exit is Exit.OK
    assert (tracked.git("status", "--porcelain"), tracked.git("worktree", "list")) == before


def test_a_change_cannot_approve_itself_with_a_new_pin(tracked):
    tracked.write("m.onnx", graphs.dense(seed=1))
    tracked.pin()
    tracked.commit()
    refused, accepted = tracked.continuous(), tracked.continuous(accept=True)
    assert (refused.exit, accepted.exit) == (Exit.FAULT, Exit.OK)
    assert "--accept-baseline" in refused.pairs[0].notes[0]
    assert "moved by" in accepted.pairs[0].notes[0]


def test_a_change_cannot_approve_itself_with_wider_limits(tracked):
    limits = "tolerance.max_abs = 100\nthreshold = '900%'\nbudget = 1000"
    tracked.single(graphs.dense(seed=1), top=TOP, keys=limits)
    tracked.commit()
    (pair,) = tracked.continuous(only="drift,latency", budget=1).pairs
    assert (pair.finding, pair.changes["latency"].threshold) == (Finding.NEW_FAULT, 0.03)
    (pair,) = tracked.continuous(only="drift,latency", budget=1, accept=True).pairs
    assert (pair.failed, pair.changes["latency"].threshold) == (False, 9)


def test_models_are_matched_by_name(work):
    for seed, name in enumerate(["kept", "gone", "new"]):
        work.write(f"{name}.onnx", graphs.dense(seed=seed))
    work.suite(TOP + entry("kept") + entry("gone"))
    work.track()
    work.suite(TOP + entry("new") + entry("kept"))
    work.commit()
    result = work.continuous()
    assert findings(result) == {"new": Finding.ADDED, "kept": None, "gone": Finding.REMOVED}
    assert result.exit is Exit.OK
    assert [cell["base_status"] for cell in result.to_json()["cells"]] == [None, "ok", "ok"]


def test_a_cell_that_stops_running_fails(tracked):
    tracked.git("rm", "--quiet", "m.onnx")
    tracked.commit()
    result = tracked.continuous()
    assert (findings(result), result.exit) == ({"m": Finding.STOPPED}, Exit.FAULT)


def test_a_model_that_git_does_not_hold_is_no_pass(tracked):
    tracked.git("rm", "--quiet", "--cached", "m.onnx")
    tracked.git("commit", "--quiet", "--message", "untrack")
    assert tracked.continuous("HEAD", None).exit is Exit.NO_ANSWER


def test_each_commit_has_its_own_runtimes_and_may_reach_outside_the_repository(work, old_python):
    work.write("../zoo/m.onnx", graphs.dense())
    work.suite(TOP + "search = '../zoo'\n" + entry("m"))
    work.track()
    work.write("runtimes.txt", "onnxruntime==1.18.0")
    work.commit()
    (pair,) = work.continuous().pairs
    assert pair.base.trial.version != pair.head.trial.version == "1.18.0"
    assert pair.finding is None


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_models_under_git_lfs_are_the_commits_own(work):
    work.git("init", "--quiet")
    work.git("lfs", "install", "--local")
    work.git("lfs", "track", "*.onnx")
    work.single(graphs.dense(), top=TOP)
    work.track()
    work.write("m.onnx", graphs.dense(seed=1))
    work.commit()
    assert work.git("show", "HEAD:m.onnx").startswith("version https://git-lfs")
    (pair,) = work.continuous().pairs
    assert (pair.base.is_right, pair.finding) == (True, Finding.NEW_FAULT)


def test_an_unknown_revision_and_a_shallow_clone_are_told_apart(tracked, monkeypatch):
    tracked.commit()
    with pytest.raises(InputError, match="no revision 'mian'"):
        tracked.continuous("mian")
    tracked.git("clone", "--quiet", "--depth=1", tracked.root.as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    with pytest.raises(InputError, match="git fetch --unshallow"):
        tracked.continuous()


def test_a_mistake_names_the_commit_and_not_its_copy(tracked):
    tracked.write("m.onnx", b"cut")
    commit = tracked.commit()
    with pytest.raises(InputError, match=f"m: {commit[:8]}:m.onnx is truncated"):
        tracked.continuous()


def test_sides_with_nothing_in_common_are_no_pass(tracked):
    tracked.suite(TOP + "[models.renamed]\npath = 'm.onnx'")
    assert tracked.continuous("HEAD", None).exit is Exit.NO_ANSWER


def test_an_absolute_path_into_the_repository_means_the_commits_file(work, monkeypatch):
    monkeypatch.setenv("WORKSPACE", str(work.root))
    work.write("m.onnx", graphs.dense())
    work.suite(TOP + "[models.m]\npath = '$WORKSPACE/m.onnx'")
    work.track()
    work.write("m.onnx", graphs.dense(seed=1))
    assert findings(work.continuous("HEAD", None)) == {"m": Finding.NEW_FAULT}


def test_a_function_imports_the_commits_own_package(work, monkeypatch):
    work.write("package/__init__.py", "SEED = 0")
    work.write(
        "models/net.py", "import graphs, package\nbuild = lambda: graphs.dense(package.SEED)"
    )
    work.suite(TOP + "[models.m]\nbuild = 'models/net.py:build'")
    work.track()
    work.write("package/__init__.py", "SEED = 1")
    assert findings(work.continuous("HEAD", None)) == {"m": Finding.NEW_FAULT}
    (work.root / "src").mkdir()
    work.git("mv", "package", "src")
    work.commit()
    monkeypatch.syspath_prepend(work.root / "src")  # As `pip install -e` would.
    with pytest.raises(InputError, match="'package' came from the working tree"):
        work.continuous()
