"""The README's commands, as a newcomer runs them: installed, outside the checkout."""

import os
import re
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from PIL import Image

import decoders
import graphs
from conftest import BIN, ROOT

PYTHONS = os.environ.get("INFERPACE_TEST_PYTHONS", "").split()
INSTALLS = list(product(["wheel", "git"], PYTHONS)) or [("wheel", sys.executable)]
# Only to keep the test short, and its verdicts free of timing.
SHORTER = {"run": "--quick", "compare": "--only drift", "continuous": "--only drift"}


def install(source, python, folder):
    def uv(*arguments):
        done = subprocess.run([BIN / "uv", *arguments], capture_output=True, text=True, check=False)
        if "Failed to fetch" in done.stderr:
            pytest.skip(f"the dependencies cannot be had here: {done.stderr}")
        assert done.returncode == 0, done.stderr

    if source == "wheel":
        uv("build", ROOT, "--out-dir", folder)
    package = next(folder.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    uv("venv", "--python", python, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", "-c", ROOT / "requirements.lock", package)
    return folder / "venv" / "bin"


@pytest.mark.parametrize(("source", "python"), INSTALLS)
def test_the_readmes_commands_lead_from_a_file_to_a_report(work, tmp_path, source, python):
    programs = install(source, python, tmp_path)
    for name in ("model.onnx", "int8.onnx"):
        work.write(name, graphs.image_net())
    decoders.export(work, "smollm2")
    pixels = np.random.RandomState(0).randint(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(work.write("val/0/a.png", b""))
    np.save("x.npy", graphs.weights(1, 3, 8, 8))
    np.save("y.npy", np.load("x.npy").mean(axis=(2, 3)) @ graphs.weights(10, 3).T)
    work.git("init", "--quiet", "--initial-branch=main")
    for key, value in (
        ("user.name", "test"),
        ("user.email", "t@example.org"),
        ("commit.gpgsign", "no"),
    ):
        work.git("config", key, value)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    commands = re.findall(r"^(inferpace (\w+).*?)(?: +#.*)?$", "".join(blocks), re.M)
    assert {"init", "continuous", "report"} <= {verb for _, verb in commands}
    variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    for command, verb in [*commands, ("asv check", None)]:
        line = f"{command} {SHORTER.get(verb, '')}"
        done = subprocess.run(line, shell=True, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    page = (work.root / ".asv/report/index.html").read_text(encoding="utf-8")
    assert "Latest run" in page and "Latest comparison" in page
