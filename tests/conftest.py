import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

import onnx
import pytest
from hypothesis import settings

import inferpace  # It turns telemetry off before any test imports a runtime.
from inferpace.commands import baseline as pinning
from inferpace.commands.continuous import continuous
from inferpace.commands.init import init
from inferpace.commands.report import report
from inferpace.errors import InputError
from inferpace.plan.options import parse_options
from inferpace.plan.runtimes import Runtimes
from inferpace.progress import Progress
from inferpace.results import asv_writer
from inferpace.suite.project import Project
from inferpace.system.machine import describe
from scripted import follow

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# In each of thousands of short processes, a second BLAS thread would spin through the import.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# As the command line does, so that less time goes to looking for garbage.
gc.set_threshold(20_000)

# Importing readline sets this, and tables would follow it.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")

# Started in the background, pytest would hand on an ignored SIGINT to the commands that it runs.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Workspace:
    """A user's folder, and the current one."""

    def __init__(self, root):
        self.root = root

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, onnx.ModelProto):
            onnx.save(content, path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(textwrap.dedent(content), encoding="utf-8")
        return path

    def suite(self, text):
        return self.write("inferpace.toml", text)

    def single(self, model, top="", keys=""):
        """A suite with the one model `m`."""
        self.write("m.onnx", model)
        self.suite(f"{top}\n[models.m]\npath = 'm.onnx'\n{keys}")

    def pin(self, *names):
        return pinning.pin(Project.find(), names, Progress()).pins

    def run(self, *models, only="drift", **options):
        return inferpace.run(models, only=only, **options)

    def compare(self, *models, base=(), head=(), only="drift", **options):
        return inferpace.compare(base, head, models=models, only=only, **options)

    def continuous(self, base="HEAD~", head="HEAD", only="drift", accept=False, **options):
        request = parse_options(only=only, **options)
        return continuous(request, base, head, Progress(), accept_baseline=accept)

    def report(self, with_asv=False, out=None):
        return report(Project.find(), out, Progress(), with_asv=with_asv)

    def outcome(self, *models, backend="onnxruntime", **options):
        (outcome,) = self.run(*models, backends=[backend], **options).cells
        return outcome

    def program(self, name, *arguments, **variables):
        done = subprocess.run(
            [BIN / name, *map(str, arguments)],
            cwd=self.root,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        print(done.stdout)
        return done

    def cli(self, *arguments, **variables):
        done = self.program("inferpace", *arguments, **variables)
        assert "Traceback" not in done.stdout
        return done

    def asv(self, *arguments):
        machine = self.root.parent / "home" / ".asv-machine.json"
        if not machine.exists():
            machine.parent.mkdir(exist_ok=True)
            machine.write_text(json.dumps({"version": 1, "test": describe()}))
        return self.program("asv", *arguments, HOME=str(machine.parent))

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        settings = ["-c", "commit.gpgsign=false", "-c", "maintenance.auto=false"]
        command = ["git", *identity, *settings, *arguments]
        return subprocess.check_output(command, cwd=self.root, text=True).strip()

    def commit(self, message="change"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def track(self):
        """Make it a repository that is ready for inferpace, and commit."""
        self.git("init", "--quiet")
        init(parse_options(), Progress())
        return self.commit("first")

    def json(self, name):
        return json.loads((self.root / name).read_text(encoding="utf-8"))

    def contents(self):
        files = (p for p in self.root.rglob("*") if p.is_file() and ".git" not in p.parts)
        return {path: path.read_bytes() for path in files}


@contextmanager
def skipped_if_offline():
    """Only a package index that does not answer excuses a failed install. uv is asked directly."""
    try:
        yield
    except InputError:
        probe = [BIN / "uv", "pip", "compile", "--no-cache", "--no-deps", "-"]
        done = subprocess.run(probe, input="numpy", capture_output=True, text=True, check=False)
        if not done.returncode:
            raise
        pytest.skip(f"no package index can be reached: {done.stderr}")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, worker_id):
    from uv import find_uv_bin

    with pytest.MonkeyPatch.context() as patch:
        # One for all the processes of this test run, so that each release is installed once.
        own = tmp_path_factory.getbasetemp()
        patch.setenv(
            "INFERPACE_CACHE", str((own if worker_id == "master" else own.parent) / "cache")
        )
        # Some tests move HOME for asv's sake; the downloaded wheels should stay within reach.
        wheels = subprocess.check_output([find_uv_bin(), "cache", "dir"], text=True).strip()
        patch.setenv("UV_CACHE_DIR", wheels)
        yield


@pytest.fixture(scope="session")
def old_python(private_cache):
    """The interpreter of an environment with ONNX Runtime 1.18.0."""
    with skipped_if_offline():
        return Runtimes().replaced_by(["onnxruntime==1.18.0"]).interpreter("onnxruntime").path


@pytest.fixture(scope="session", autouse=True)
def own_lock(tmp_path_factory):
    """Tests that run side by side must not wait for each other, nor for a real measurement."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERPACE_LOCK", str(tmp_path_factory.mktemp("lock") / "machine.lock"))
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("scratch")))
        patch.setattr(tempfile, "tempdir", None)
        yield


def _discover_once(folder, known={}, discover=asv_writer._discover):  # noqa: B006
    """asv's own list of benchmarks, which takes a process, and is the same for the same suite."""
    root = folder.parent
    files = [root / "inferpace.toml", *root.glob("baselines/*/pin.json"), *folder.glob("*.py")]
    key = tuple(path.read_bytes() for path in sorted(files) if path.is_file())
    if key not in known:
        known[key] = discover(folder)
    return known[key]


@pytest.fixture(scope="session", autouse=True)
def benchmarks_discovered_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asv_writer, "_discover", _discover_once)
        yield


@pytest.fixture(autouse=True)
def scripted_backend(request, monkeypatch):
    """A test that is marked `scripted`, and not `real`, starts no worker process."""
    if request.node.get_closest_marker("scripted") and not request.node.get_closest_marker("real"):
        follow(monkeypatch)


@pytest.fixture
def drivers():
    if not (folder := os.environ.get("INFERPACE_TEST_DRIVERS")):
        pytest.skip("needs software GPU drivers and plug-ins, which `make test-devices` installs")
    return Path(folder)


@pytest.fixture
def work(tmp_path, monkeypatch):
    (root := tmp_path.resolve() / "work space").mkdir()
    monkeypatch.chdir(root)
    return Workspace(root)
