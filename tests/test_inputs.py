"""Shapes and samples."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import graphs
from inferpace.errors import InputError
from inferpace.inputs.export_folder import ExportFolder
from inferpace.inputs.given import Recipe
from inferpace.inputs.samples import make_samples
from inferpace.models.graph import TensorSpec
from inferpace.models.loading import load_graph
from inferpace.suite.inputs import InputSpec
from inferpace.suite.project import Project
from inferpace.suite.schema import Suite
from inferpace.suite.shapes import parse_shapes
from inferpace.tensors import read_series, write_series

X = {"x": TensorSpec("x", np.dtype("float32"), ("N", 4))}
PAIR = X | {"k": TensorSpec("k", np.dtype("uint8"), ("N", 2))}


def samples(ports=X, **keys):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path.cwd(), Suite())
        recipe = Recipe(project, InputSpec(**keys), ports, ExportFolder(project))
        return list(make_samples(recipe, Path(folder, "samples.npz")))


@pytest.mark.parametrize(
    "text", ["1,3", "x[1,3", "x[1,?]", "n=", "n=-1", "n=1,n=2", "[-1,3]", "[1],[2]", "x[1] y"]
)
def test_a_malformed_shape_is_refused(text):
    with pytest.raises(InputError):
        parse_shapes(text)


def test_random_values_are_seeded_and_differ_between_samples():
    first, second, _ = samples()
    assert first["x"].shape == (1, 4)
    assert np.array_equal(first["x"], samples()[0]["x"])
    assert not np.array_equal(first["x"], second["x"])
    assert not np.array_equal(first["x"], samples(seed=1)[0]["x"])


def test_random_values_suit_their_type_or_range():
    many = samples(PAIR, shape="x[5000,4]")[0]
    assert -1 <= many["x"].min() < -0.99 and 0.99 < many["x"].max() <= 1
    assert (many["k"].min(), many["k"].max(), many["k"].shape) == (0, 255, (5000, 2))
    ranged = samples(PAIR, shape="x[500,4]", inputs={"k": {"range": [3, 4]}})[0]
    assert set(ranged["k"].flat) == {3, 4}


def test_token_ids_fit_their_table_and_masks_are_masks(work):
    work.single(graphs.embedding())
    project = Project.find()
    ports = load_graph(project, project.suite.models["m"], work.root).inputs
    timed, padded, _ = samples(ports, shape="[1,1000]")
    assert (timed["ids"].min(), timed["ids"].max()) == (0, 49)
    assert timed["attention_mask"].all()
    assert padded["attention_mask"].sum() == 750
    with pytest.raises(InputError, match="--shape tokens=N "):
        samples(ports)


def test_a_leading_sequence_axis_is_not_taken_for_a_batch():
    with pytest.raises(InputError, match="--shape seq_len=N "):
        samples({"x": TensorSpec("x", np.dtype("float32"), ("seq_len", "batch"))})


def test_files_give_one_sample_or_a_stack_and_constants_win(work):
    np.save("stack.npy", np.asfortranarray(np.arange(8.0).reshape(2, 1, 4)))
    np.savez("both.npz", x=np.ones((3, 4)), k=np.ones((3, 2), int))
    stack = samples(PAIR, inputs={"x": {"file": "stack.npy"}, "k": {"value": [7, 8]}})
    assert [s["x"].tolist() for s in stack] == [[[0, 1, 2, 3]], [[4, 5, 6, 7]]]
    assert stack[0]["x"].dtype == np.float32 and stack[0]["x"].flags.c_contiguous
    assert stack[1]["k"].tolist() == [[7, 8]]
    (one,) = samples(PAIR, data="both.npz", inputs={"k": {"value": 5}})
    assert one["k"].tolist() == [[5, 5]] * 3


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((1, 5))}, r"shape \[1, 5\] where the model takes x\[N,4\]"),
        ({"X": np.ones((1, 4))}, "no input 'X'"),
        ({"k": np.full((1, 2), 300)}, "cannot hold"),
        ({"k": np.full((1, 2), 0.5)}, "cannot hold"),
        ({"x": np.array([{}], object)}, "no .npy or .npz file of numbers"),
        ({"arr_0": np.ones((1, 4))}, "which input"),
        ({"x": np.ones((2, 1, 4)), "k": np.ones((3, 1, 2))}, "number of samples"),
    ],
)
def test_arrays_that_do_not_suit_are_refused(work, arrays, message):
    np.savez("data.npz", **arrays)
    with pytest.raises(InputError, match=message):
        samples(PAIR, data="data.npz")


def test_a_shape_too_large_for_the_machine_is_refused():
    with pytest.raises(InputError, match="smaller shape"):
        samples(shape=f"[{10**13},4]")


def test_a_function_sees_its_own_neighbours(work):
    for folder, level in (("a", 1), ("b", 2)):
        work.write(f"{folder}/helper.py", f"LEVEL = {level}")
        work.write(f"{folder}/f.py", "import helper\nmake = lambda n: {'x': [[helper.LEVEL] * n]}")
        (made,) = samples(generate={"function": f"{folder}/f.py:make", "args": {"n": 4}})
        assert made["x"].tolist() == [[level] * 4]


def test_a_failing_function_is_named_with_its_line(work):
    work.write("f.py", "def make():\n    return 1 / 0")
    with pytest.raises(InputError, match=r"f\.py:make failed in line 2 with ZeroDivisionError"):
        samples(generate="f.py:make")


def test_a_series_keeps_odd_names_scalars_and_empty_sets(tmp_path):
    series = [{"a/b:0": np.array(3), "file": np.ones((0, 2)), "x.npy": np.array([True])}, {}]
    write_series(tmp_path / "s.npz", series)
    np.testing.assert_equal(list(read_series(tmp_path / "s.npz")), series)
