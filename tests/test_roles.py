"""Made-up inputs exercise the model, or the user is asked for them."""

import numpy as np
import openvino as ov
import pytest
from onnx import helper, numpy_helper

import graphs
from graphs import F32, I64, framed, node
from inferpace.errors import ExitCode, InputError, Status
from inferpace.plan.preparing import PreparedModels
from inferpace.progress import Progress
from inferpace.suite.project import Project

pytestmark = pytest.mark.scripted


def made_up(work, model=None, keys=""):
    if model:
        work.single(model, keys=keys)
    return list(PreparedModels(Project.find(), work.root, Progress()).read("m").samples)


def test_a_length_is_found_in_the_graph_so_that_a_broken_model_fails(work):
    assert [sample["n"].item() for sample in made_up(work, framed())] == [40, 30, 30]
    work.write("head.onnx", framed(factor=2))
    assert work.compare("m.onnx", "head.onnx").exit_code is ExitCode.FAULT


def test_a_length_is_found_in_an_ir_too(work):
    ov.save_model(ov.Core().read_model(work.write("m.onnx", framed())), "m.xml")
    work.suite("[models.m]\npath = 'm.xml'")
    assert made_up(work)[0]["n"] == 40


def using(name, spec, others):
    """A model that only hands its inputs on, so that their names are all there is to go by."""
    ports = others | {name: spec}
    nodes = [node("Sign", port, f"y{n}") for n, port in enumerate(ports)]
    return graphs.model(nodes, ports, {f"y{n}": one for n, one in enumerate(ports.values())})


TEXT = {"attention_mask": (I64, ["batch", "past + new"]), "past_key": ["batch", 2, "past", 4]}


@pytest.mark.parametrize(
    ("name", "spec", "others", "shape", "values"),
    [
        ("audio_lens", (I64, ["B"]), {"audio": ["B", 80, "T"]}, "T=50", [50]),
        ("inputLengths", (I64, [1]), {"tokens": [1, 12]}, None, [12]),
        ("position_ids", (I64, ["batch", "new"]), TEXT, "past=5,new=3", [[5, 6, 7]]),
        ("past_sequence_length", (I64, [1]), TEXT | {"x": [1, "new"]}, "past=5,new=3", [5]),
        ("use_cache_branch", (bool, [1]), TEXT, "past=0,new=3", [False]),
        ("use_cache_branch", (bool, [1]), TEXT, "past=2,new=1", [True]),
        ("scale_factor", [1, 2], {}, None, [[1, 1]]),
        ("orig_target_sizes", (I64, [1, 2]), {"images": [1, 3, 48, 64]}, None, [[48, 64]]),
    ],
)
def test_a_name_tells_a_role(work, name, spec, others, shape, values):
    keys = f"shape = '{shape}'" if shape else ""
    assert made_up(work, using(name, spec, others), keys)[0][name].tolist() == values


@pytest.mark.parametrize("dtype", [I64, F32])
def test_indices_fit_a_table_that_is_computed_or_an_axis_that_is_fed(work, dtype):
    nodes = [
        node("DequantizeLinear", "levels step", "table"),
        node("Cast", "ids", "rows", to=7),
        node("Gather", "table rows", "a"),
        node("Gather", "x edges", "b"),
    ]
    ports = {"ids": (dtype, [400]), "x": ["nodes", 4], "edges": (I64, [400])}
    stored = {"levels": np.ones((30, 4), np.int8), "step": F32(0.5)}
    model = graphs.model(nodes, ports, {"a": [400, 4], "b": [400, 4]}, stored)
    (sample, *_) = made_up(work, model, "shape = 'nodes=7'")
    assert len(set(sample["ids"])) > 25 and set(sample["ids"]) <= set(range(30))
    assert set(sample["edges"]) == set(range(7))


def resizing():
    nodes = [
        node("Cast", "wanted", "sides", to=7),
        node("Concat", "leading sides", "size", axis=0),
        helper.make_node("Resize", ["x", "", "", "size"], ["y"]),
    ]
    ports = {"x": [1, 1, 8, 8], "wanted": [2]}
    return graphs.model(nodes, ports, {"y": [1, 1, "h", "w"]}, {"leading": np.array([1, 1])})


@pytest.mark.parametrize("only", ["drift", "latency"])
def test_a_size_is_asked_for_with_an_option_that_works(work, only):
    work.write("m.onnx", resizing())
    with pytest.raises(InputError, match=r"'wanted' cannot be made up.*--inputs 'wanted=\[N,N\]'"):
        work.run("m.onnx", only=only)
    outcome = work.outcome("m.onnx", inputs="wanted=[16,12]")
    assert outcome.is_right and outcome.inputs.made_up == ("x",)


def test_an_integer_without_a_role_is_asked_for(work):
    with pytest.raises(InputError, match="--inputs rate=N"):
        made_up(work, using("rate", (I64, []), {}))


@pytest.mark.real
def test_values_that_the_reference_rejects_are_asked_for_and_blame_no_runtime(work):
    dropout = node("Dropout", "x ratio training", "y")
    ports = {"x": [1, 16], "ratio": []}
    work.single(graphs.model([dropout], ports, {"y": [1, 16]}, {"training": np.array(True)}))
    with pytest.raises(InputError, match=r"(?s)made up for 'ratio'.*--inputs ratio=N"):
        work.run()


def thresholded(padded):
    """Nothing passes the threshold on made-up inputs."""
    nodes = [node("Greater", "x high", "found")]
    if padded:
        nodes.append(node("Where", "found x nothing", "y"))
    else:
        nodes.append(node("Compress", "x found", "y"))
    stored = {"high": F32(5), "nothing": np.array([0, 0, 0, -1] * 4, F32)}
    return graphs.model(nodes, {"x": [16]}, {"y": ["n"]}, stored)


@pytest.mark.parametrize(("padded", "word"), [(False, "is empty"), (True, "is constant")])
def test_outputs_without_any_response_are_unchecked(work, padded, word):
    work.single(thresholded(padded))
    run = work.run(backends="onnxruntime")
    assert run.cells[0].status is Status.UNCHECKED and word in run.cells[0].reason
    assert run.exit_code is ExitCode.NO_ANSWER
    work.single(thresholded(padded), keys="inputs.x.range = [0, 9]")
    assert work.outcome().is_right


def test_a_length_of_subsampled_frames_is_that_of_the_input(work):
    model = framed()
    model.graph.node[0].input[0] = "fewer"
    model.graph.node.insert(0, node("Div", "n four", "fewer"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(4), "four"))
    with pytest.raises(InputError, match="'n' cannot be made up: it is a length"):
        made_up(work, model)


def test_a_float_is_a_length_by_its_use_and_not_by_its_name(work):
    model = framed()
    model.graph.input[1].type.tensor_type.elem_type = 1
    frames = np.arange(40, dtype=F32).reshape(40, 1)
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(frames, "frames"))
    assert made_up(work, model)[0]["n"] == 40
    assert abs(made_up(work, using("sepal_length", ["N", 1], {}))[0]["sepal_length"]) < 1
