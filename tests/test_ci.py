"""The surroundings of real CI jobs: pipes, encodings, containers, monorepos and shared machines."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import graphs
from conftest import BIN, Workspace
from inferpace.commands.history import history
from inferpace.commands.init import init
from inferpace.errors import ExitCode, InputError
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder

TOP = "backends = ['onnxruntime']\n"
GATE = [BIN / "inferpace", "continuous", "HEAD", "--only=drift"]


@pytest.fixture
def tracked(work):
    work.single(graphs.dense(), top=TOP)
    work.track()
    return work


@pytest.mark.parametrize(("seed", "code"), [(0, 0), (1, 1)])
def test_a_closed_pipe_leaves_the_verdict_as_it_is(tracked, seed, code):
    tracked.write("m.onnx", graphs.dense(seed=seed))
    reading, writing = os.pipe()
    os.close(reading)
    command = [*GATE, "--json=/dev/stdout", "--markdown=c.md"]
    done = subprocess.run(command, stdout=writing, stderr=writing, check=False)
    os.close(writing)
    assert done.returncode == code
    assert ["Passed", "Failed"][code] in Path("c.md").read_text()


@pytest.mark.parametrize(("redirection", "code"), [(">&-", 0), ("2>&-", 0), (">/dev/full", 2)])
def test_an_output_that_is_closed_or_full_gives_no_traceback(tracked, redirection, code):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *GATE]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == code and "Exception" not in done.stderr


def test_output_is_escaped_where_its_encoding_lacks_a_character(work):
    work.write("模型.onnx", graphs.dense())
    files = ["模型.onnx"] * 2
    done = work.cli("compare", *files, "--only=drift", "--backend=opencv", PYTHONIOENCODING="ascii")
    assert done.returncode == 0 and r"\u6a21\u578b.onnx" in done.stdout


def test_a_tilde_that_names_no_user_is_part_of_the_path(work):
    work.write("~models/m.onnx", graphs.dense())
    work.suite(TOP + "[models.m]\npath = '~models/m.onnx'")
    assert work.outcome().is_right and work.outcome("~models/m.onnx").is_right
    with pytest.raises(InputError, match="There is no file ~nobody-here/m"):
        work.run("~nobody-here/m.onnx")
    with pytest.raises(InputError, match="no Python"):
        work.run(runtimes=["~nobody-here/bin/python"])


@pytest.mark.parametrize("module", ["typer", "numpy"])
@pytest.mark.parametrize("disguise", ["raise", "raise ImportError('initialization failed')"])
def test_ctrl_c_during_an_import_is_no_traceback(tracked, module, disguise):
    interrupting = f"import signal\ntry: signal.raise_signal(2)\nexcept BaseException: {disguise}"
    tracked.write(f"../modules/{module}.py", interrupting)
    assert tracked.cli("run", PYTHONPATH="../modules").returncode == 130


def test_gits_own_cause_and_fix_are_passed_on(tracked, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for command in (tracked.continuous, tracked.report):
        with pytest.raises(InputError, match=r"(?s)dubious ownership.*safe\.directory"):
            command()
    run = tracked.run()
    assert run.exit_code is ExitCode.OK and "safe.directory" in run.kept_out


def test_a_worktree_whose_repository_is_not_mounted_is_not_told_to_init(work):
    work.single(graphs.dense())
    with pytest.raises(InputError, match="Run `git init`"):
        work.continuous()
    work.write(".git", "gitdir: /not/mounted")
    with pytest.raises(InputError, match="/not/mounted"):
        work.continuous()


def test_a_missing_git_is_named(tracked, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="no git on the PATH"):
        tracked.continuous()


@pytest.mark.parametrize("written", ["../home/store", "~/store", "${HOME}/store"])
def test_results_may_lie_outside_the_repository(work, monkeypatch, written):
    monkeypatch.setenv("HOME", str(home := work.root.parent / "home"))
    work.single(graphs.dense(), top=f"{TOP}results = '{written}'")
    assert work.track() == work.run().commit
    assert work.continuous("HEAD", None).exit_code is ExitCode.OK
    assert work.asv("run", "-b", "track_broken").returncode == 0
    assert len(list(home.glob("store/records/*.jsonl"))) == 3
    assert len(list(home.glob("store/*/*-py3*.json"))) == 2
    assert not work.report().damaged
    assert work.git("status", "--porcelain") == ""


def test_an_unset_variable_does_not_become_a_folder(work):
    work.single(graphs.dense(), top=TOP + "results = '$NO_SUCH_STORE/x'")
    with pytest.raises(InputError, match=r"names \$NO_SUCH_STORE, which is not set"):
        work.run()


def test_a_suite_in_a_subfolder_is_completed_where_it_lies(work, monkeypatch):
    work.git("init", "--quiet")
    inner = Workspace(work.root / "ml" / "vision")
    inner.single(graphs.dense(), top=TOP)
    monkeypatch.chdir(inner.root)
    work.commit()
    with pytest.raises(InputError, match=r"Run `inferpace init` in .*ml/vision"):
        history(parse_options(only="drift"), "HEAD", Progress())
    init(parse_options(), Progress())
    commit = work.commit()
    assert {path.name for path in work.root.iterdir()} == {".git", "ml"}
    assert history(parse_options(only="drift"), "HEAD~..", Progress()).exit_code is ExitCode.OK
    assert inner.run().commit == commit
    assert inner.asv("run", "-b", "track_broken").returncode == 0
    assert inner.report(with_asv=True).asv.published
    inner.write("m.onnx", graphs.dense(seed=1))
    assert inner.continuous("HEAD", None).exit_code is ExitCode.FAULT


def test_the_lock_does_not_follow_the_temporary_folder(work, monkeypatch):
    monkeypatch.delenv(machine.LOCK_VARIABLE)
    monkeypatch.setenv("TMPDIR", str(work.root))
    spy = "from inferpace.system import machine as m; m._opened_for_all = lambda p: exit(str(p))\n"
    command = [sys.executable, "-c", spy + "with m.exclusively(print): pass"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stderr.strip() == "/tmp/inferpace.lock"


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as two users needs root")
def test_one_user_waits_for_the_lock_that_another_made(monkeypatch):
    holding = (
        "import os, sys; from inferpace.system import machine; os.umask(0o77); os.setuid({})\n"
        "with machine.exclusively(print): print('holds'); sys.stdin.readline()"
    )

    def start(user):
        command = [sys.executable, "-uc", holding.format(user)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        Path(shared).chmod(0o1777)
        monkeypatch.setenv(machine.LOCK_VARIABLE, f"{shared}/lock")
        with start(65533) as first:
            assert first.stdout.readline() == "holds\n"
            with start(65534) as second:
                assert second.stdout.readline().startswith("Waiting")
                first.stdin.close()
                assert second.communicate()[0] == "holds\n"


def test_a_lock_that_cannot_be_taken_names_its_variable(tracked, monkeypatch):
    monkeypatch.setenv(machine.LOCK_VARIABLE, str(tracked.root / "m.onnx" / "lock"))
    with pytest.raises(InputError, match="Set INFERPACE_LOCK"):
        tracked.run()


@pytest.mark.parametrize(
    "call",
    [
        "run m --inputs absent.npz",
        "run m --with onnxruntime",
        "compare m absent.onnx",
        "compare m m --threshold big",
        "compare m --head onnxruntime",
        "compare m m --machine records",
        "continuous HEAD --model n",
        "continuous HEAD --backend tensorflow",
        "continuous HEAD --only speed",
        "bisect HEAD nowhere",
        "explain n",
        "baseline pin n",
    ],
)
def test_a_mistake_is_reported_without_waiting_for_the_lock(tracked, call):
    with machine.exclusively(print):
        command = [BIN / "inferpace", *call.split()]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            first_words = process.stderr.readline()
            process.kill()
    assert first_words.startswith("error:")


def test_a_gate_that_is_cancelled_while_it_waits_writes_its_reports(tracked):
    tracked.write("c.md", "Passed, in an earlier run")
    command = [*GATE, "--markdown=c.md", "--junit=c.xml"]
    elsewhere = os.environ | {"TMPDIR": str(tracked.root.parent)}
    with (
        machine.exclusively(print),
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=elsewhere) as process,
    ):
        assert "Waiting" in process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    assert "Incomplete" in Path("c.md").read_text() and "<error" in Path("c.xml").read_text()


def test_a_scratch_folder_is_cleared_once_its_command_is_dead():
    holding = (
        "from inferpace.system.scratch import *\nwith scratch_folder() as f: print(f); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", holding], text=True, **pipes) as other:
        theirs = Path(other.stdout.readline().strip())
        with scratch_folder():
            assert theirs.is_dir()
        other.kill()
    with scratch_folder():
        assert not theirs.exists()
