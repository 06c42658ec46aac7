"""Which files a commit's side gets: its own, and no others."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import openvino
import pytest

import graphs
from conftest import Workspace
from inferpace.commands.history import history
from inferpace.errors import ExitCode, InputError, Status
from inferpace.plan.commits import Commits
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.results.cell import Finding
from inferpace.system import checkout
from inferpace.system.files import sha256

pytestmark = pytest.mark.scripted

TOP = "backends = ['onnxruntime']\n"
READER = """
import graphs, numpy
from pathlib import Path
from package import OFFSET

def seed():
    files = Path(__file__).parents[1].glob("{}/*.npy")
    return OFFSET + sum(int(numpy.load(file)) for file in files)

build = lambda: graphs.dense(seed())
inputs = lambda: dict(x=graphs.weights(1, 32, seed=seed()))
"""
BUILT = TOP + "[models.m]\nbuild = 'code/net.py:build'\n"


def written(work):
    """The files of the last commit that preparing all its models takes."""
    commit = work.git("rev-parse", "HEAD")
    with Commits.here(None).side(commit, parse_options(), Progress()) as side:
        assert all(side.models.get(model).is_pinned for model in side.resolved.models)
        folder = side.resolved.project.checkout.folder
        names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        return {name.as_posix() for name in names if name.parts[0] != "baselines"}


def filter_files(work, pattern, smudge):
    work.write(".gitattributes", f"{pattern} filter=big")
    for key, value in {"clean": "cat", "smudge": smudge, "required": "true"}.items():
        work.git("config", f"filter.big.{key}", value)


@pytest.mark.real
def test_only_what_the_suite_names_is_written(work):
    (work.root / "nets").mkdir()
    onnx.save(graphs.dense(), "nets/a.onnx", save_as_external_data=True, location="a.data")
    openvino.save_model(openvino.Core().read_model("nets/a.onnx"), "nets/b.xml")
    for name in ("samples/x.npy", "elsewhere/y.npy", "elsewhere/unused.npy"):
        np.save(work.write(name, b""), np.ones((1, 32)))
    (work.root / "samples/y.npy").symlink_to("../elsewhere/y.npy")
    work.write("runtimes.txt", "-r pins/more.txt")
    work.write("pins/more.txt", "onnxruntime>=1")
    work.write("nets/video.bin", "unrelated")
    models = "[models.a]\npath = 'a.onnx'\ndata = 'samples'\n[models.b]\npath = 'b.xml'"
    work.suite(TOP + "search = 'nets'\n" + models)
    work.track()
    assert written(work) == {
        *("inferpace.toml", "runtimes.txt", "pins/more.txt"),
        *("nets/a.onnx", "nets/a.data", "nets/b.xml", "nets/b.bin"),
        *("samples/x.npy", "samples/y.npy", "elsewhere/y.npy"),
    }


def test_a_file_that_cannot_be_fetched_matters_only_if_it_is_needed(work):
    np.save(work.write("samples/x.npy", b""), np.ones((1, 32)))
    work.single(graphs.dense(), TOP, "data = 'samples'")
    work.write("samples/video.bin", "pointer")
    work.git("init", "--quiet")
    filter_files(work, "*.bin", smudge="false")
    work.track()
    assert work.continuous("HEAD").exit_code is ExitCode.OK
    filter_files(work, "*.onnx", smudge="false")
    work.commit()
    with pytest.raises(InputError, match=r"m\.onnx: smudge filter big failed"):
        work.continuous()


@pytest.fixture
def bulky(work, monkeypatch):
    monkeypatch.setattr(checkout, "_NEARBY_FILES", 20)
    work.write("package/__init__.py", "OFFSET = 0")
    for number in range(40):
        work.write(f"bulk/{number % 4}/{number}.txt", "")
    work.single(graphs.dense(), TOP, "generate = 'code/net.py:inputs'")
    work.git("init", "--quiet")
    return work


def test_an_input_function_gets_its_modules_and_data_without_the_bulk(bulky):
    bulky.write("code/net.py", READER.format("data"))
    np.save(bulky.write("data/seed.npy", b""), 3)
    bulky.track()
    files = written(bulky)
    assert {"package/__init__.py", "data/seed.npy"} <= files
    assert sum(name.startswith("bulk/") for name in files) < 20


def test_an_input_function_that_misses_a_far_file_is_given_the_whole_commit(bulky):
    bulky.write("code/net.py", READER.format("bulk/9"))
    np.save(bulky.write("bulk/9/seed.npy", b""), 3)
    bulky.write("video.bin", "pointer")
    filter_files(bulky, "*.bin", smudge="false")
    bulky.track()
    assert "bulk/9/seed.npy" in written(bulky)


def test_a_builder_sees_a_far_file_that_the_head_adds(bulky):
    bulky.write("code/net.py", READER.format("bulk/9"))
    bulky.suite(BUILT)
    bulky.track()
    np.save(bulky.write("bulk/9/seed.npy", b""), 3)
    bulky.commit()
    assert bulky.continuous().exit_code is ExitCode.FAULT


def test_a_partial_clone_is_not_fetched_file_by_file(bulky, monkeypatch):
    bulky.write("code/net.py", READER.format("data"))
    bulky.suite(BUILT)
    for number in range(30):
        bulky.write(f"bulk/{number}.py", f"number = {number}")
    bulky.track()
    bulky.git("config", "uploadpack.allowFilter", "true")
    bulky.git("clone", "--quiet", "--sparse", "--filter=blob:none", bulky.root.as_uri(), "../part")
    monkeypatch.chdir("../part")
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    assert bulky.continuous("HEAD").exit_code is ExitCode.OK
    assert len(list(Path(".git/objects/pack").glob("*.pack"))) < 10


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_a_function_gets_its_lfs_files_though_another_is_lost(bulky):
    bulky.git("lfs", "install", "--local")
    bulky.git("lfs", "track", "*.npy", "*.bin")
    bulky.write("code/net.py", READER.format("data"))
    bulky.suite(BUILT)
    digest = sha256(bulky.write("a video.bin", "frames"))
    bulky.track()
    (lost,) = bulky.root.glob(f".git/lfs/objects/*/*/{digest}")
    np.save(bulky.write("data/seed.npy", b""), 3)
    bulky.commit()
    lost.unlink()
    (pair,) = bulky.continuous().cells
    assert (pair.base.is_right, pair.head.status) == (True, Status.DRIFTED)


def test_a_submodules_model_is_that_of_the_commit(work):
    zoo = Workspace(work.root / "zoo")
    zoo.write("m.onnx", graphs.dense())
    zoo.git("init", "--quiet")
    zoo.commit()
    work.suite(TOP + "[models.m]\npath = 'zoo/m.onnx'")
    work.track()
    zoo.write("m.onnx", graphs.dense(seed=1))
    zoo.commit()
    work.commit()
    (pair,) = work.continuous().cells
    assert (pair.base.is_right, pair.finding) == (True, Finding.NEW_FAULT)


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize(("link", "target"), [("m.onnx", "v1/m.onnx"), ("latest", "v1")])
def test_a_link_leads_to_the_commits_own_file(work, link, target, absolute):
    work.write("v1/m.onnx", graphs.dense())
    (work.root / link).symlink_to(work.root / target if absolute else target)
    work.suite(TOP + "search = 'latest'\n[models.m]\npath = 'm.onnx'")
    work.track()
    work.write("v1/m.onnx", graphs.dense(seed=1))
    (pair,) = work.continuous("HEAD", None).cells
    assert (pair.base.is_right, pair.finding) == (True, Finding.NEW_FAULT)


@pytest.fixture(params=["../zoo/m.onnx", "link.onnx"])
def outside(work, request):
    zoo = work.write("../zoo/m.onnx", graphs.dense())
    (work.root / "link.onnx").symlink_to(zoo.resolve())
    work.suite(f"{TOP}[models.m]\npath = '{request.param}'")
    work.track()
    return work


def test_an_outside_file_is_the_commits_own_only_while_it_has_the_pinned_hash(outside):
    assert outside.continuous("HEAD").exit_code is ExitCode.OK
    outside.write("../zoo/m.onnx", graphs.scaled(graphs.dense(), 1))
    for head in ("HEAD", None):
        result = outside.continuous("HEAD", head)
        assert (result.exit_code, result.cells[0].summary) == (ExitCode.NO_ANSWER, "not compared")
        assert "m.onnx lies outside the repository" in result.unanswered[-1]
    outside.write("../zoo/m.onnx", graphs.dense(seed=1))
    outside.pin()
    assert outside.continuous("HEAD", None).exit_code is ExitCode.FAULT


def test_a_replaced_outside_file_is_filed_under_no_commit(outside):
    outside.write("../zoo/m.onnx", graphs.dense(seed=1))
    assert "lies outside the repository" in outside.run().kept_out
    (visit,) = history(parse_options(only="drift"), "HEAD", Progress()).visits
    assert [outcome.status for outcome in visit.cells] == [Status.UNAVAILABLE]


def test_another_outside_file_needs_its_hash_in_the_suite(outside):
    second = outside.write("../zoo/v2.onnx", graphs.scaled(graphs.dense(), 1))
    entry = f"{TOP}[models.m]\npath = '../zoo/v2.onnx'\n"
    outside.suite(entry)
    outside.commit()
    assert outside.continuous().exit_code is ExitCode.NO_ANSWER
    outside.suite(f"{entry}sha256 = '{sha256(second)}'")
    outside.commit()
    assert outside.continuous("HEAD~2").exit_code is ExitCode.OK


def test_replaced_outside_weights_of_a_built_model_are_no_shared_fault(work):
    np.save(seed := work.write("../zoo/seed.npy", b""), 0)
    work.write("net.py", "import graphs, numpy\nf = lambda s: graphs.dense(int(numpy.load(s)))")
    build = "build = { function = 'net.py:f', files.s.path = '../zoo/seed.npy' }"
    work.suite(f"{TOP}[models.m]\n{build}")
    work.track()
    assert work.continuous("HEAD").exit_code is ExitCode.OK
    np.save(seed, 1)
    assert work.continuous("HEAD", None).exit_code is ExitCode.FAULT


def test_a_builder_that_reads_an_outside_file_by_itself_has_no_shared_fault(work):
    zoo = work.write("../zoo/m.onnx", graphs.dense())
    work.write("net.py", f"import onnx\nf = lambda: onnx.load({str(zoo)!r})")
    work.suite(f"{TOP}[models.m]\nbuild = 'net.py:f'")
    work.track()
    work.write("../zoo/m.onnx", graphs.dense(seed=1))
    result = work.continuous("HEAD", None)
    assert (
        result.exit_code is ExitCode.NO_ANSWER
        and "another model than was pinned" in result.unanswered[0]
    )


def test_a_link_may_step_back_from_another_links_target(work):
    work.write("a/real.onnx", graphs.dense())
    work.write("a/b/note.txt", "")
    (work.root / "current").symlink_to("a/b")
    (work.root / "m.onnx").symlink_to("current/../real.onnx")
    work.suite(TOP + "[models.m]\npath = 'm.onnx'")
    work.track()
    assert work.continuous("HEAD").exit_code is ExitCode.OK


@pytest.mark.real
def test_an_environment_beside_the_suite_serves_both_commits(work, old_python):
    (work.root / ".env").symlink_to(old_python.removesuffix("/bin/python"))
    work.write(".gitignore", ".env")
    work.single(graphs.dense(), top=TOP + "interpreters.onnxruntime = '.env/bin/python'")
    work.track()
    (pair,) = work.continuous("HEAD").cells
    assert pair.base.effective.version == pair.head.effective.version == "1.18.0"
