"""The manual, followed as it is written."""

import os
import re
import subprocess

import pytest

import graphs
from conftest import BIN, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
PAGES += ROOT.glob("examples/*/README.md")
# Only to keep the test short. Each leaves the lines that the tutorial shows as they are.
SHORTER = {"inferpace run minilm --inputs sentences.txt": " --quick"}
SHORTER |= {"inferpace run": " --only drift", "inferpace continuous main": " --budget 1"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def shape(line):
    """A line's words, without what depends on the machine: figures, units, marks and names."""
    line = re.sub(r"\S*\d\S*|\b(ms|µs|s|MB)\b|^[*~]|─+|(?<= on )[^,:]+", " ", line)
    is_ranking = "in turns:" in line  # Any backend may be the fastest.
    return sorted(re.findall(r"\w+", line)) if is_ranking else line.split()


@pytest.mark.skipif("HF_HUB_OFFLINE" in os.environ, reason="the tutorial downloads its model")
def test_the_tutorials_commands_print_what_it_shows(work):
    steps = "".join(blocks("docs/tutorial.md", "console")).split("$ ")[1:]
    script = ""
    for command, _, _ in (step.partition("\n") for step in steps):
        # The last command's exit code must outlast the line that parts its output from the next.
        script += f"(exit $code); {command}{SHORTER.get(command, '')}; code=$?; echo @@ $code\n"
    identity = {"GIT_CONFIG_GLOBAL": str(work.write("../gitconfig", "[user]\nname=t\nemail=t@t"))}
    variables = os.environ | identity | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=variables, capture_output=True, text=True)
    outputs = re.findall(r"(.*?)@@ (\d+)\n", done.stdout, re.S)
    if outputs[0][1] != "0" and not list(work.root.glob("download/onnx/*.onnx")):
        assert "Usage" not in done.stderr and "not found" not in done.stderr
        pytest.skip(f"the model could not be downloaded: {done.stderr[:300]}")
    for step, (printed, code) in zip(steps, outputs, strict=True):
        command, *shown = step.splitlines()
        assert code == ("1" if command == "inferpace continuous main" else "0"), (
            printed + done.stderr
        )
        lines = map(shape, printed.splitlines())
        for line in filter(lambda line: line != "…", shown):
            assert shape(line) in lines, f"{command}\n{printed}"  # `in` consumes them in order.
    assert (work.root / "project/.asv/report/index.html").is_file()


def test_the_readmes_table_is_the_tutorials():
    table = blocks("README.md", "console")[0].partition("\n")[2].partition("\n\n")[0]
    assert any(block.startswith(table) for block in blocks("docs/tutorial.md", "console"))


def test_the_backend_of_the_how_to_runs(work):
    page = "docs/how-to/add-a-backend.md"
    for name, text in zip(("__init__", "backend"), blocks(page, "python"), strict=True):
        work.write(f"site/inferpace_plain/{name}.py", text)
    group, entry = re.search(r'points\."(.*)"\]\n(.*)', blocks(page, "toml")[0]).groups()
    work.write("site/plain-1.dist-info/METADATA", "Name: inferpace-plain\nVersion: 1\n")
    work.write("site/plain-1.dist-info/entry_points.txt", f"[{group}]\n" + entry.replace('"', ""))
    work.write("model.onnx", graphs.dense())
    command = blocks(page, "sh")[0].splitlines()[-1].split()[1:]
    done = work.cli(*command, "--quick", PYTHONPATH=str(work.root / "site"))
    assert done.returncode == 0 and re.search(r"plain CPU .* ok", done.stdout)


@pytest.mark.scripted
def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}

    broken, reached = [], set()
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = (page.parent / file).resolve() if file else page
            reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {file}#{anchor}")
    assert not broken
    assert not set(ROOT.glob("docs/**/*.*")) - reached
