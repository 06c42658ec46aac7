"""Small values are judged by their own scale, whatever lies beside them."""

import pytest

import graphs
from graphs import F16, F32, MASKS, detector, masked, node
from inferpace.errors import Status

pytestmark = pytest.mark.scripted


@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", ["f32", "f16", "bf16", "int8"])
@pytest.mark.parametrize("keep", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize(("fill", "additive"), [(-1e9, False), (-1e4, True), (3e38, False)])
def test_a_masks_fill_hides_no_other_weights(work, precision, keep, fill, additive):
    work.single(masked(0, keep, fill, additive), keys=f"precision = '{precision}'\nsamples = 9")
    work.pin()
    assert work.outcome().is_right
    work.write("m.onnx", masked(1, keep, fill, additive))
    assert work.outcome().status is Status.DRIFTED


@pytest.mark.parametrize("kind", ["f32", "f16", "int8"])
@pytest.mark.parametrize(
    ("layout", "place"),
    [({}, "[:, 4:8, :]"), ({"last_axis": True}, "[:, :, 4:8]"), ({"anchors": 1}, "[:, 4:8, :]")],
)
def test_scores_are_not_hidden_by_boxes_and_the_failure_names_them(work, kind, layout, place):
    work.write("v.onnx", detector(kind=kind, **layout))
    work.single(detector(**layout), keys="[models.v]\npath = 'v.onnx'\nvariant_of = 'm'")
    work.pin()
    assert work.outcome("v").is_right
    work.write("v.onnx", detector(0, kind, **layout))
    outcome = work.outcome("v")
    assert outcome.status is Status.DRIFTED and f"in {place}" in outcome.reason


@pytest.mark.parametrize(("kind", "score"), [("f32", 1.0002), ("f16", 1.05)])
def test_scores_have_a_bound_of_their_own_size(work, kind, score):
    work.write("v.onnx", detector(score, kind))
    work.single(detector(), keys="[models.v]\npath = 'v.onnx'\nvariant_of = 'm'")
    outcome = work.outcome("v")
    assert outcome.status is Status.DRIFTED
    assert outcome.metrics["drift_max_abs"].value < outcome.metrics["drift_max_abs"].tolerance


@pytest.mark.real
def test_tiny_sigmoids_may_differ_by_the_runtimes_own_rounding(work):
    nodes = [node("MatMul", "x w", "z"), node("Sub", "z prior", "l"), node("Sigmoid", "l", "y")]
    stored = {"w": graphs.weights(32, 300) / 10, "prior": F32(9)}
    work.single(graphs.model(nodes, {"x": [1, 32]}, {"y": [1, 300]}, stored))
    assert [cell.status for cell in work.run().cells] == [Status.OK] * 3


@pytest.mark.real
def test_a_long_sum_deep_in_a_model_may_be_added_up_crudely(work):
    nodes = [node("GlobalAveragePool", "x", "m"), node("Flatten", "m", "f")]
    nodes.append(node("MatMul", "f w", "y"))
    ports = {"x": [1, 3, 384, 384]}, {"y": [1, 16]}
    model = graphs.model(nodes, *ports, {"w": graphs.weights(3, 16)})
    work.single(model, keys="inputs.x.range = [0.29, 0.31]")
    assert [cell.status for cell in work.run().cells] == [Status.OK] * 3


def test_faint_scores_that_a_quantised_file_loses_are_not_passed(work):
    work.write("v.onnx", detector(0, "int8"))
    work.single(detector(0.05), keys="[models.v]\npath = 'v.onnx'\nvariant_of = 'm'")
    outcome = work.outcome("v")
    assert outcome.status is Status.UNCHECKED and "wrong in [:, 4:8, :]" in outcome.reason


@pytest.mark.parametrize(("op", "status"), [("Round", Status.OK), ("Floor", Status.DRIFTED)])
def test_sixteen_bits_may_tip_a_few_elements_over_a_step(work, op, status):
    def rounding(op, dtype):
        nodes = [node("MatMul", "x w", "z"), node(op, "z", "y")]
        ports = {"x": (dtype, [8, 32])}, {"y": (dtype, [8, 128])}
        return graphs.model(nodes, *ports, {"w": 8 * graphs.weights(32, 128, dtype=dtype)})

    work.write("v.onnx", rounding(op, F16))
    work.single(rounding("Round", F32), keys="[models.v]\npath = 'v.onnx'\nvariant_of = 'm'")
    outcome = work.outcome("v")
    assert outcome.status is status and outcome.metrics["drift_max_abs"].value >= 1
