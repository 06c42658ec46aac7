"""A suite and a runtimes.txt as people save them give the same result as clean ones."""

import pytest

import graphs
from inferpace.errors import InputError
from inferpace.suite.project import Project
from inferpace.system.requirements import read_requirements

SUITE = """\
backends = ["openvino", "opencv"]
devices = ["CPU", "GPU.1-f16", "OpenCL"]
[options.openvino]
NUM_STREAMS = 1
[models."modèle"]
path = "模型/m.onnx"
task = "classification"
parity = { base = "openvino", head = "opencv" }
tolerance = { backend = "opencv", device = "CPU", precision = "bf16", max_abs = 1 }
[[known]]
model = "modèle"
backend = "openvino"
device = "OpenCL"
reason = '''two
lines'''
"""
DEFAULT_BACKENDS = """\
onnxruntime==1.22.0
openvino==2025.1.0 \\
    --hash=sha256:00
opencv-python-headless<5
numpy<2
"""


def commented(text):
    first, rest = text.split("\n", 1)
    return f"# Größe: 5 µs\n\n{first}  # = 'why' \\ not\n\t# indented\n{rest}# the end"


def other_case(text):
    for word in ("openvino", "onnxruntime", "opencv", "classification", "bf16", "-f16"):
        text = text.replace(word, word.upper())
    return text.replace("CPU", "cpu").replace("GPU", "Gpu").replace("OpenCL", "opencl")


HABITS = {
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "comments": commented,
    "letter case": other_case,
    "no last line end": str.rstrip,
    "all at once": lambda text: "\ufeff" + commented(other_case(text)).replace("\n", "\r\n"),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_suite_reads_the_same(work, habit):
    clean = Project.load(work.suite(SUITE.encode())).suite
    assert clean.models["modèle"].tolerance[0].backend == ["opencv"]
    assert Project.load(work.suite(HABITS[habit](SUITE).encode())).suite == clean


@pytest.mark.parametrize("habit", HABITS)
def test_runtimes_read_the_same(work, habit):
    lines = read_requirements(work.write("runtimes.txt", HABITS[habit](DEFAULT_BACKENDS).encode()))
    assert [(line.runtime, str(line.requirement.specifier)) for line in lines] == [
        ("onnxruntime", "==1.22.0"),
        ("openvino", "==2025.1.0"),
        ("opencv", "<5"),
        (None, "<2"),
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("read", [Project.load, read_requirements])
def test_another_encoding_is_named_and_never_guessed(work, read, encoding):
    with pytest.raises(InputError, match="Save it again as UTF-8"):
        read(work.write("file", "# Größe\n".encode(encoding)))


def test_paths_and_names_beyond_ascii_work_in_the_c_locale(work):
    work.write("模型/réseau.onnx", graphs.dense(output="Größe"))
    work.suite("[models.'réseau']\npath = '模型/réseau.onnx'")
    (temporary := work.root.parent / "témp").mkdir()
    work.track()
    arguments = ["run", "réseau", "--only", "drift", "--json", "结果.json"]
    done = work.cli(*arguments, LANG="C", LC_ALL="C", TMPDIR=str(temporary))
    result = work.json("结果.json")
    assert done.returncode == 0
    assert result["commit"] == work.git("rev-parse", "HEAD")
    assert [(cell["model"], list(cell["drift"]["tolerance_used"])) for cell in result["cells"]] == [
        ("réseau", ["Größe"])
    ] * 3
