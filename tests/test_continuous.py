"""Two commits of a real repository."""

import re
import shlex
import shutil

import numpy as np
import pytest

import graphs
from conftest import ROOT
from inferpace.errors import ExitCode, InputError
from inferpace.results.cell import Finding
from inferpace.runner.session import WorkerSession
from inferpace.system.load import LoadGauge

pytestmark = pytest.mark.scripted

TOP = "backends = ['onnxruntime']\n"
entry = "[models.{0}]\npath = '{0}.onnx'\n".format


@pytest.fixture
def tracked(work):
    work.single(graphs.dense(), top=TOP)
    work.track()
    return work


def findings(comparison):
    return {pair.cell.model: pair.finding for pair in comparison.cells}


def test_uncommitted_work_is_the_head_and_stays_untouched(tracked):
    tracked.write("m.onnx", graphs.dense(seed=1))
    tracked.write("staged.txt", "")
    tracked.git("add", "staged.txt")
    before = tracked.git("status", "--porcelain"), tracked.git("worktree", "list")
    assert tracked.continuous("HEAD", None).exit_code is ExitCode.FAULT
    assert tracked.continuous("HEAD", "HEAD").exit_code is ExitCode.OK
    assert (tracked.git("status", "--porcelain"), tracked.git("worktree", "list")) == before


def test_a_change_cannot_approve_itself_with_wider_limits(tracked):
    limits = "tolerance.max_abs = 100\nthreshold = '900%'\nbudget = 1000"
    tracked.single(graphs.dense(seed=1), top=TOP, keys=limits)
    tracked.commit()
    (pair,) = tracked.continuous(only="drift,latency", budget=1).cells
    assert (pair.finding, pair.changes["latency"].threshold) == (Finding.NEW_FAULT, 0.03)
    (pair,) = tracked.continuous(only="drift,latency", budget=1, accept=True).cells
    assert (pair.failed, pair.changes["latency"].threshold) == (False, 9)


def test_models_are_matched_by_name(work):
    for seed, name in enumerate(["kept", "gone", "new"]):
        work.write(f"{name}.onnx", graphs.dense(seed=seed))
    work.suite(TOP + entry("kept") + entry("gone"))
    work.track()
    work.suite(TOP + entry("new") + entry("kept"))
    work.commit()
    result = work.continuous()
    assert findings(result) == {
        "new": Finding.ADDED,
        "kept": Finding.UNCHANGED,
        "gone": Finding.REMOVED,
    }
    assert (result.exit_code, work.continuous(accept=True).exit_code) == (
        ExitCode.FAULT,
        ExitCode.OK,
    )
    assert result.headline == "Failed: the checks of 1 of 3 cells were narrowed."
    assert [cell["base_status"] for cell in result.to_json()["cells"]] == [None, "ok", "ok"]


def test_a_cell_that_stops_running_fails(tracked):
    tracked.git("rm", "--quiet", "m.onnx")
    tracked.commit()
    result = tracked.continuous()
    assert (findings(result), result.exit_code) == ({"m": Finding.STOPPED}, ExitCode.FAULT)


def test_a_model_that_git_does_not_hold_is_no_pass(tracked):
    tracked.git("rm", "--quiet", "--cached", "m.onnx")
    tracked.git("commit", "--quiet", "--message", "untrack")
    assert tracked.continuous("HEAD", None).exit_code is ExitCode.NO_ANSWER


@pytest.mark.real
def test_each_commit_has_its_own_runtimes_and_may_reach_outside_the_repository(work, old_python):
    work.write("../zoo/m.onnx", graphs.dense())
    work.suite(TOP + "search = '../zoo'\n" + entry("m"))
    work.track()
    work.write("runtimes.txt", "onnxruntime==1.18.0")
    work.commit()
    (pair,) = work.continuous().cells
    assert pair.base.effective.version != pair.head.effective.version == "1.18.0"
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
    (pair,) = work.continuous().cells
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
    tracked.write("other.onnx", graphs.dense(seed=1))
    tracked.suite(TOP + entry("other"))
    assert tracked.continuous("HEAD", None, accept=True).exit_code is ExitCode.NO_ANSWER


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


@pytest.mark.real
def test_a_base_that_is_killed_midway_hides_no_slowdown(work, monkeypatch):
    work.single(graphs.residual(2), top=TOP + "threads = 1")
    work.track()
    work.write("m.onnx", graphs.residual(2, idle=10))
    greet = WorkerSession.greet

    def kill_the_base_from_its_fourth_process_on(self):
        if len(self.run.rounds) >= 3 and not self.plan.config.model.startswith(str(work.root)):
            self.worker._process.kill()
        greet(self)

    monkeypatch.setattr(WorkerSession, "greet", kill_the_base_from_its_fourth_process_on)
    result = work.continuous("HEAD", None, only="latency,drift")
    (cell,) = result.to_json()["cells"]
    assert (result.exit_code, cell["finding"]) == (ExitCode.NO_ANSWER, "not compared")
    assert (cell["base_status"], cell["changes"]["latency"]["pairs"]) == ("crashed", 3)
    assert "the base worked and then failed (crashed: killed by SIGKILL" in result.unanswered[0]


def offset(*errors, shape=(1, 16)):
    """x, with these added to its first elements."""
    bias = np.zeros(shape, np.float32)
    bias.flat[: len(errors)] = errors
    return graphs.model(
        [graphs.node("Add", "x b", "y")], {"x": [1, 16]}, {"y": list(shape)}, {"b": bias}
    )


@pytest.mark.parametrize(
    ("base", "head", "finding"),
    [
        (offset(1), offset(1), Finding.SHARED_FAULT),
        (offset(1), offset(1.9), Finding.SHARED_FAULT),
        (offset(1, 1), offset(1), Finding.SHARED_FAULT),
        (offset(np.nan, 1), offset(np.nan, 1), Finding.SHARED_FAULT),
        (offset(shape=(2, 16)), offset(shape=(2, 16)), Finding.SHARED_FAULT),
        (offset(1), offset(2.1), Finding.NEW_FAULT),
        (offset(1), offset(0, 1), Finding.NEW_FAULT),
        (offset(1), offset(1, 1e-3), Finding.NEW_FAULT),
        (offset(9, 1), offset(9, 3), Finding.NEW_FAULT),
        (offset(np.nan), offset(*[np.nan] * 16), Finding.NEW_FAULT),
        (offset(np.nan), offset(np.nan, 1), Finding.NEW_FAULT),
        (offset(np.inf), offset(np.inf, 1), Finding.NEW_FAULT),
        (offset(shape=(2, 16)), offset(1, shape=(2, 16)), Finding.NEW_FAULT),
    ],
)
def test_a_shared_fault_is_one_in_the_same_elements(work, base, head, finding):
    work.single(offset(), top=TOP)
    work.track()
    work.write("m.onnx", base)
    work.commit()
    work.write("m.onnx", head)
    assert findings(work.continuous("HEAD", None)) == {"m": finding}


def test_an_element_that_is_nearly_wrong_at_the_base_may_not_become_wrong(work):
    work.single(offset(), TOP, "tolerance.max_abs = 0.1")
    work.track()
    work.write("m.onnx", offset(1, 0.09))
    work.commit()
    work.write("m.onnx", offset(1, 0.17))
    assert findings(work.continuous("HEAD", None)) == {"m": Finding.NEW_FAULT}


def test_a_quantised_classifier_may_not_lose_labels_that_the_base_has_right(work):
    def scores(*shifts):
        """Ten labels each, which flip at a shift of 0.5."""
        rows = np.float32([[2 - shift, 1 + shift] for shift in np.repeat(shifts, 10)])
        return graphs.reciting({"x": [1, 4]}, {"y": rows})

    work.single(scores(0, 0, 0, 0), TOP, "precision = 'int8'\ntask = 'classification'")
    work.track()
    work.write("m.onnx", scores(0.6, 0.4, 0, 0))
    work.commit()
    assert findings(work.continuous("HEAD", None)) == {"m": Finding.SHARED_FAULT}
    work.write("m.onnx", scores(0.6, 0.6, 0, 0))
    assert findings(work.continuous("HEAD", None)) == {"m": Finding.NEW_FAULT}


@pytest.mark.parametrize(("threads", "busy", "code"), [(2, 0.5, 3), (2, None, 0), (1, 0.5, 0)])
def test_a_busy_machine_gives_no_ratio_between_other_threads(
    work, monkeypatch, threads, busy, code
):
    work.single(graphs.dense(), top=TOP + "threads = 1")
    work.track()
    work.single(graphs.dense(), top=TOP + f"threads = {threads}\nrequests = 3")
    monkeypatch.setattr(LoadGauge, "busy", lambda _: busy)
    result = work.continuous("HEAD", None, only="latency")
    assert (result.exit_code, bool(result.cells[0].changes)) == (code, not code)
    assert ("slows them unequally" in str(result.unanswered)) == bool(code)


@pytest.mark.real
def test_a_runtimes_own_fault_stays_shared_under_other_threads(work):
    work.single(graphs.antialiased_resize(), top="backends = ['openvino']\nthreads = 1")
    work.track()
    work.single(graphs.antialiased_resize(), top="backends = ['openvino']\nthreads = 2")
    result = work.continuous("HEAD", None)
    assert (findings(result), result.exit_code) == ({"m": Finding.SHARED_FAULT}, ExitCode.OK)


@pytest.mark.real
def test_every_form_of_the_summary_names_what_the_head_changed(tracked):
    base = tracked.git("rev-parse", "HEAD")
    tracked.git("branch", "ahead", tracked.commit())
    tracked.git("reset", "--quiet", base)
    settings = "threads = 37\noptions.onnxruntime.enable_mem_pattern = false"
    tracked.single(graphs.dense(), TOP + settings, "tolerance.max_abs = 9")
    forms = ["json", "markdown", "junit", "html"]
    done = tracked.cli("continuous", "ahead", "--only=drift", *(f"--{f}={f}" for f in forms))
    assert done.returncode == 1
    for text in (done.stdout, *((tracked.root / form).read_text() for form in forms)):
        plain = text.replace("\\u2192", "→").replace("\\_", "_")
        for words in (
            "→ 37",
            "enable_mem_pattern not set → False",
            "wider tolerance",
            "merge base",
        ):
            assert words in plain


@pytest.fixture
def forked(tracked):
    """The branch `docs` changes no model. Since it left `main`, that has been retrained."""
    tracked.git("branch", "--move", "main")
    tracked.git("branch", "docs")
    tracked.write("m.onnx", graphs.dense(seed=1))
    tracked.pin()
    tracked.commit()
    tracked.git("switch", "--quiet", "docs")
    tracked.write("README.md", "words")
    tracked.commit()
    return tracked


def test_the_working_tree_is_compared_with_the_merge_base(forked):
    result, fork = forked.continuous("main", None), forked.git("rev-parse", "HEAD~")[:8]
    assert (result.exit_code, result.base) == (ExitCode.OK, fork)
    assert result.notes == (f"main has moved on, so the base is the merge base with it, {fork}",)
    forked.git("merge", "--quiet", "--no-commit", "main")
    merging = forked.continuous("main", None)
    assert (merging.exit_code, merging.notes) == (ExitCode.OK, ())


def test_a_shallow_clone_without_the_merge_base_is_refused(forked, monkeypatch):
    forked.git("clone", "--quiet", "--depth=1", "--no-single-branch", forked.root.as_uri(), "../ci")
    monkeypatch.chdir("../ci")
    with pytest.raises(InputError, match="lacks the merge base with origin/main"):
        forked.continuous("origin/main", None)


def test_two_named_commits_are_compared_as_they_are(forked):
    result = forked.continuous("main", "HEAD")
    assert result.exit_code is ExitCode.FAULT and "no ancestor" in result.notes[0]


def test_the_documented_job_judges_a_pull_request_alone(forked, monkeypatch):
    manual = (ROOT / "docs/how-to/gate-a-repository.md").read_text()
    revisions = shlex.split(re.search(r"run: inferpace continuous (.*) \$ACCEPT", manual)[1])
    depth = re.search(r"fetch-depth: (\d+)", manual)[1]
    forked.git("switch", "--quiet", "--create", "pull", "main")
    forked.git("merge", "--quiet", "--no-edit", "docs")
    forked.git("clone", "--quiet", f"--depth={depth}", forked.root.as_uri(), "../runner")
    monkeypatch.chdir("../runner")
    assert forked.continuous(*revisions).exit_code is ExitCode.OK
