"""The kinds of output and input that ONNX's operator cases have and trained models seldom do."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import graphs
from graphs import node
from inferpace.cells import Precision
from inferpace.drift.findings import Fault
from inferpace.drift.judging import judge
from inferpace.drift.noise import Jumps, OutputNoise
from inferpace.drift.tolerance import Tolerance, overridden, tolerance_for
from inferpace.errors import CellFailure, ExitCode, InputError
from inferpace.models import onnx_format
from inferpace.plan.preparing import PreparedModels
from inferpace.progress import Progress
from inferpace.suite.checks import ToleranceRule
from inferpace.suite.project import Project
from inferpace.suite.schema import Suite
from inferpace.tensors import read_series

NAN = np.nan


def drift(expected, actual, tolerance):
    pair = {"y": np.array(expected)}, {"y": np.array(actual)}
    return judge([pair], {"y": tolerance}, Precision.F32)


@pytest.mark.parametrize(
    ("actual", "nan_is_right", "fault"),
    [
        ([1, NAN], False, None),
        ([1, 7.0], False, None),
        ([2, NAN], False, Fault.VALUES),
        ([1, NAN], True, None),
        ([1, 7.0], True, Fault.NOT_FINITE),
        ([NAN, NAN], True, Fault.NOT_FINITE),
    ],
)
def test_nan_in_the_baseline_is_unchecked_until_it_is_called_right(actual, nan_is_right, fault):
    found = drift([1, NAN], actual, Tolerance(max_abs=0.1, nan=nan_is_right))
    assert (found.fault, found.conclusive, not found.unchecked) == (fault, *[nan_is_right] * 2)


def test_a_model_whose_nan_is_right_can_be_pinned_and_passes(work):
    work.single(graphs.unary("Log"), keys="tolerance = { nan = true }")
    work.pin()
    assert work.run(backends=["onnxruntime"]).exit_code is ExitCode.OK


def test_nan_in_another_run_is_no_excuse_as_it_is_in_the_baseline(work):
    suite = Suite(operators="softmax")
    subject = PreparedModels(Project(work.root, suite), work.root, Progress()).get(
        min(suite.models)
    )
    accuracy_check = subject.accuracy_check
    pairs = [({"y": np.array([1, NAN])}, {"y": np.array([1, 2.0])})]
    assert accuracy_check.judge(pairs).fault is None
    assert accuracy_check.judge(pairs, accuracy_check.tolerances()).fault is Fault.NOT_FINITE


def test_a_large_integer_that_went_through_a_float_is_wrong():
    found = drift([2**60 + 3], [float(2**60)], Tolerance(disagreement=0))
    assert (found.fault, found.figures["drift_max_abs"].value) == (Fault.VALUES, 3)


def test_float64_beyond_the_range_of_fp32_gets_a_tolerance_of_its_size():
    tolerance = tolerance_for(OutputNoise("float64", 0, 0, 1e300), Precision.F32)
    assert drift([0, 1e300], [0, 1e300 * (1 + 1e-15)], tolerance).fault is None
    assert drift([0, 1e300], [0, 1e299], tolerance).fault is Fault.VALUES


def stepped(factor, op="Floor"):
    nodes = [node("Mul", "x factor", "wide"), node(op, "wide", "y")]
    shape = [1, 100_000]
    return graphs.model(nodes, {"x": shape}, {"y": shape}, {"factor": graphs.F32(factor)})


@pytest.mark.parametrize("levels", [7, 255])
def test_rounding_may_tip_a_few_elements_over_a_step_but_a_fault_may_not(work, levels):
    work.single(stepped(levels))
    assert len(work.pin()[0].details) == 1
    work.write("m.onnx", stepped(levels * (1 + 2**-18)))
    outcome = work.outcome()
    assert outcome.is_right and outcome.metrics["drift_max_abs"].value == 1
    work.write("m.onnx", stepped(levels, "Ceil"))
    assert work.outcome().drift.fault is Fault.VALUES


def test_jumps_are_limited_in_share_and_size_and_give_way_to_a_stated_bound():
    allowing = Tolerance(max_abs=0.1, jumps=Jumps(share=0.25, size=2))
    stated = overridden(allowing, "y", Precision.F32, [ToleranceRule(max_abs=0.2)])
    assert drift([0.0] * 4, [0, 0, 0, 1.0], allowing).fault is None
    for actual, tolerance in (
        ([0, 0, 1, 1], allowing),
        ([0, 0, 0, 3], allowing),
        ([0, 0, 0, 1], stated),
    ):
        assert drift([0.0] * 4, actual, tolerance).fault is Fault.VALUES


def test_a_long_sum_may_be_added_up_crudely_but_not_lose_its_last_terms(work):
    mean = [node("ReduceSum", "x", "total", keepdims=0), node("Div", "total n", "y")]
    model = graphs.model(mean, {"x": [10_000]}, {"y": []}, {"n": graphs.F32(10_000)})
    work.single(model, keys="samples = 1\ninputs.x.range = [0, 0.8]")
    accuracy_check = PreparedModels(Project.find(), work.root, Progress()).get("m").accuracy_check
    (baseline,) = read_series(accuracy_check.baseline.outputs)
    for units, fault in ((60, None), (5000, Fault.VALUES)):
        actual = {"y": baseline["y"] + units * np.spacing(baseline["y"])}
        assert accuracy_check.judge([(baseline, actual)]).fault is fault


def test_an_empty_input_is_fed_but_a_batch_of_no_items_is_not(work):
    ports = {"past": [1, "length"], "x": ["N", 2]}
    work.single(
        graphs.model([node("Concat", "past x", "y", axis=1)], ports, {"y": None}),
        keys="data = 'x.npz'",
    )
    subjects = PreparedModels(Project.find(), work.root, Progress())
    np.savez("x.npz", past=np.ones((1, 0)), x=np.ones((1, 2)))
    assert subjects.read("m").samples.shapes == {"past": [1, 0], "x": [1, 2]}
    np.savez("x.npz", past=np.ones((1, 0)), x=np.ones((0, 2)))
    with pytest.raises(InputError, match="has the shape"):
        subjects.read("m")


def test_a_baseline_that_contradicts_its_model_is_doubted(work):
    work.single(graphs.model([node("NonZero", "x", "y")], {"x": [6]}, {"y": (graphs.I64, [1, 5])}))
    assert "[1, 6] where the model declares [1, 5]" in work.pin()[0].details[1]


def test_an_input_that_decides_a_size_is_not_nudged(work):
    """Or the perturbed run would fail, and leave the model without a baseline."""
    nodes = [helper.make_node("Resize", ["x", "", "scales"], ["half"]), node("Add", "half k", "y")]
    ports = {"x": [1, 1, 8, 8], "scales": [4]}
    model = graphs.model(nodes, ports, {"y": [1, 1, 4, 4]}, {"k": graphs.weights(4, 4)})
    np.save("scales.npy", [1, 1, 0.5, 0.5])
    work.single(model, keys="inputs.scales.file = 'scales.npy'")
    assert PreparedModels(Project.find(), work.root, Progress()).read("m").samples.fixed == {
        "scales"
    }


FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, [1])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (helper.make_sequence_type_proto(FLOATS), "sequence"),
        (helper.make_optional_type_proto(FLOATS), "optional"),
        (helper.make_tensor_type_proto(TensorProto.FLOAT8E4M3FN, [1]), "float8e4m3fn"),
        (helper.make_tensor_type_proto(TensorProto.FLOAT4E2M1, [1]), "float4e2m1"),
        (type(FLOATS)(), "undefined"),
    ],
)
def test_a_type_that_cannot_be_handled_is_named(work, kind, name):
    model = graphs.unary("Identity")
    model.graph.input[0].type.CopyFrom(kind)
    with pytest.raises(CellFailure, match=f"cannot handle 'x' of type {name}$"):
        onnx_format.inspect(work.write("m.onnx", model))
