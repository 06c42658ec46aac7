"""`runtimes.txt` means to inferpace what it means to pip, shown by installing local wheels."""

import hashlib
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from conftest import skipped_if_offline
from inferpace.errors import InputError
from inferpace.plan.runtimes import Runtimes, installed_runtimes
from inferpace.progress import Progress
from inferpace.suite.project import Project
from inferpace.system.files import cache_folder
from inferpace.system.installed import is_installed
from inferpace.system.requirements import RequirementLine, lines_for

RELEASE, NIGHTLY = "90.0.0", "91.0.0.dev1"


def files_of(name, version):
    """A distribution that claims to be a build of ONNX Runtime."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = {
        "onnxruntime/__init__.py": f"__version__ = '{version}'  # {name}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(f"{path},,{len(text)}\n" for path, text in files.items())
    return files | {f"{info}/RECORD": record}


def wheel(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"onnxruntime-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files_of("onnxruntime", version).items():
            archive.writestr(name, text)
    return path


def index(folder, version):
    name = wheel(folder / "onnxruntime", version).name
    (folder / "onnxruntime/index.html").write_text(f'<a href="{name}">{name}</a>')
    return folder.as_uri()


def installed(work, text):
    work.write("runtimes.txt", text)
    python = Runtimes.of(Project.find(), Progress()).interpreter("onnxruntime")
    script = "import onnxruntime; print(onnxruntime.__version__)"
    return subprocess.check_output([*python.command, "-c", script], text=True).strip()


@pytest.fixture
def wheels(work):
    for version in (RELEASE, NIGHTLY):
        wheel(work.root / "wheels", version)
    with skipped_if_offline():
        assert installed(work, "-f wheels\nonnxruntime") == RELEASE
    return work.root / "wheels"


def test_pre_gives_the_nightly(work, wheels):
    assert installed(work, "--pre\n-f wheels\nonnxruntime") == NIGHTLY


def test_the_newest_release_wins_whichever_index_has_it(work, wheels):
    older, newer = index(work.root / "older", RELEASE), index(work.root / "newer", NIGHTLY)
    text = f"--pre\n--extra-index-url {older}\n--extra-index-url {newer}\nonnxruntime"
    assert installed(work, text) == NIGHTLY


def test_pip_s_variables_count(work, wheels, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", "wheels missing")
    assert installed(work, "onnxruntime>=90") == RELEASE
    monkeypatch.setenv("PIP_PRE", "1")
    assert installed(work, "onnxruntime>=90") == NIGHTLY
    wheel(wheels, "92.0.0")
    assert installed(work, "onnxruntime>=90") == "92.0.0"


def test_an_index_from_a_variable_is_used_and_written_to_no_file(work, wheels, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index(work.root / "secret-index", "93.0.0"))
    assert installed(work, "onnxruntime>=90") == "93.0.0"
    written = cache_folder().glob("environments/*/*.txt")
    assert not any("secret-index" in path.read_text() for path in written)


@pytest.mark.parametrize("is_named", [True, False])
def test_a_hash_is_checked(work, wheels, is_named):
    (path,) = wheels.glob(f"*{RELEASE}*")
    line = f"wheels/{path.name}" if is_named else f"-f wheels\nonnxruntime=={RELEASE}"
    right, wrong = hashlib.sha256(path.read_bytes()).hexdigest(), "0" * 64
    assert installed(work, f"{line} \\\n --hash sha256:{right}") == RELEASE
    with pytest.raises(InputError, match="Hash mismatch"):
        installed(work, f"{line} --hash=sha256:{wrong}")


@pytest.mark.parametrize("last", ["onnxruntime", "onnxruntime-gpu"])
def test_a_build_that_another_overwrote_is_not_taken_for_installed(work, monkeypatch, last):
    builds = sorted(["onnxruntime", "onnxruntime-gpu"], key=last.__eq__)
    for name in builds:
        for path, text in files_of(name, RELEASE).items():
            work.write(f"site/{path}", text)
    lines = [RequirementLine.parse(f"{name}=={RELEASE}", Path()) for name in builds]
    monkeypatch.setattr(sys, "path", [str(work.root / "site"), *sys.path])
    assert [is_installed(line) for line in lines] == [False, True]
    assert [line.package for line in installed_runtimes([]) if line.runtime == "onnxruntime"] == [
        last
    ]


def test_the_plain_build_is_not_installed_over_another():
    texts = ["onnxruntime-gpu==1.32.0", "onnxruntime==1.32.0", "tensorrt-cu13-libs<11", "openvino"]
    lines = [RequirementLine.parse(text, Path()) for text in texts]
    assert lines_for("onnxruntime", lines) == [lines[0], lines[2]]
    assert lines_for("openvino", lines) == [lines[3]]
