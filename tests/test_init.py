import pytest

import graphs
from conftest import ROOT
from inferpace.commands import init as command
from inferpace.errors import InputError
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.suite.project import Project

pytestmark = pytest.mark.scripted


@pytest.fixture
def empty(work):
    work.git("init", "--quiet")
    return work


def init(*models, **options):
    return command.init(parse_options(models, **options), Progress())


def test_it_finds_the_models_and_a_second_call_changes_nothing(empty):
    empty.write('net "ü".onnx', graphs.dense())
    empty.write("a/same.onnx", graphs.dense())
    empty.write("b/same.onnx", graphs.dense())
    empty.write("pom.xml", "<project/>")
    empty.write(".gitignore", "*.log\n*.npz")
    init()
    assert list(Project.find().suite.models) == ["a-same.onnx", "b-same.onnx", 'net "ü"']
    assert len(list(empty.root.glob("baselines/*/pin.json"))) == 3
    assert empty.git("check-ignore", "a.log", "results/x", ".asv/x").count("\n") == 2
    assert empty.git("status", "--porcelain", "-uall").count(".npz") == 6
    for ours in (ROOT / "benchmarks").glob("*.py"):
        assert (empty.root / "benchmarks" / ours.name).read_text() == ours.read_text()
    empty.write("a/same.onnx", graphs.dense(seed=1))
    before = empty.contents()
    assert init().written == []
    assert empty.contents() == before


def test_a_mistake_writes_nothing(empty):
    empty.write("m.onnx", graphs.embedding())
    before = empty.contents()
    with pytest.raises(InputError, match="--shape"):
        init("m.onnx")
    assert empty.contents() == before
    init("m.onnx", shape="[1,8]")
    assert empty.outcome().is_right


def test_the_users_own_benchmarks_and_results_are_left_alone(empty):
    empty.write("benchmarks/__init__.py", "# mine")
    empty.write("results/benchmarks.json", "{}")
    init()
    assert [path.name for path in (empty.root / "benchmarks").iterdir()] == ["__init__.py"]
    assert empty.json("asv.conf.json")["benchmark_dir"] == "inferpace_benchmarks"
    assert empty.json("asv.conf.json")["results_dir"] == Project.find().results.name != "results"


def test_another_asv_set_up_keeps_its_results(empty):
    empty.write("m.onnx", graphs.dense())
    empty.write("asv.conf.json", '{"version": 1, "repo": ".", "environment_type": "conda"}')
    assert "no asv history" in init().advice[0]
    empty.commit()
    assert "other benchmarks" in empty.run(backends=["opencv"]).kept_out


def test_a_configuration_with_comments_gets_no_twin(empty):
    empty.write("m.onnx", graphs.dense())
    init()
    plain = empty.root / "asv.conf.json"
    empty.write("asv.conf.jsonc", f"// Ours.\n{plain.read_text()}")
    plain.unlink()
    assert "asv.conf.jsonc" in init().kept and not plain.exists()
    assert empty.commit() == empty.run(backends=["opencv"]).commit


def test_it_sets_up_what_it_can_and_marks_the_rest(empty):
    empty.write("sst2/model.onnx", graphs.dense())
    empty.write("whisper/onnx/encoder_model.onnx", graphs.dense(seed=1))
    empty.write("text.onnx", graphs.embedding())
    result = init()
    assert list(Project.find().suite.models) == ["sst2", "whisper-encoder"]
    assert {pin.model: pin.state for pin in result.pins}["text"] == "left out"
    assert "# Not set up: The model leaves tokens" in (empty.root / "inferpace.toml").read_text()


def test_it_adds_to_a_suite_and_keeps_what_is_there(empty):
    mine = b"# Mine\r\n[models.text]\r\npath = './m.onnx'"
    empty.write("inferpace.toml", mine)
    empty.write("m.onnx", graphs.dense())
    empty.write("text.onnx", graphs.embedding())
    assert init("m.onnx", "text.onnx", shape="tokens=8").exit_code == 0
    assert (empty.root / "inferpace.toml").read_bytes().startswith(mine)
    assert [cell.model for cell in empty.run(backends="opencv").cells] == ["text", "text.onnx"]


def test_without_files_it_names_the_models_that_a_suite_lacks(empty):
    empty.single(graphs.dense())
    empty.write("new/model.onnx", graphs.dense())
    assert "Not in the suite: new." in init().advice[0]
    assert list(Project.find().suite.models) == ["m"]
