"""Several shapes and batch sizes, reshaping, and the independence of batch items."""

import openvino as ov
import pytest

import graphs
from inferpace.drift.findings import Fault
from inferpace.errors import InputError, Status
from inferpace.plan.preparing import PreparedModels
from inferpace.progress import Progress
from inferpace.suite.project import Project


def test_each_shape_and_batch_is_a_model_and_variants_follow(work):
    work.suite("""
        [models.a]
        path = 'a.onnx'
        batch = [1, 8]
        [models.a-int8]
        path = 'q.onnx'
        variant_of = 'a'
        [models.b]
        path = 'b.onnx'
        shape = ['[1,16]', 'ids[1,32],mask[1,32]']
    """)
    suite = Project.find().suite
    assert list(suite.models) == ["a@b1", "a@b8", "a-int8@b1", "a-int8@b8", "b@1x16", "b@1x32_1x32"]
    assert suite.original_of("a-int8@b8") == "a@b8"
    assert suite.named("a") == ["a@b1", "a@b8"]


def test_a_static_model_is_reshaped_for_every_backend_and_the_reshape_is_timed(work):
    work.single(graphs.image_net(), keys="shape = '[1,3,12,20]'\nbatch = 4")
    work.pin()
    outcomes = work.run(only="compile,drift", quick=True).cells
    assert [one.is_right for one in outcomes] == [True] * 3
    assert PreparedModels(Project.find(), work.root, Progress()).get("m").batched == ("x",)
    assert outcomes[0].shapes == {"x": [4, 3, 12, 20]}
    assert 0 < outcomes[0].metrics["reshape"].value < outcomes[0].metrics["compile"].value


def test_an_ir_variant_is_reshaped_with_its_original(work):
    work.write("m.onnx", graphs.image_net())
    ov.save_model(ov.Core().read_model("m.onnx"), "v.xml")
    work.single(
        graphs.image_net(), keys="batch = [2]\n[models.v]\npath = 'v.xml'\nvariant_of = 'm'"
    )
    outcome = work.outcome("v", backend="openvino")
    assert (outcome.cell.model, outcome.is_right) == ("v@b2", True)


@pytest.mark.parametrize("file", ["m.onnx", "m.xml"])
@pytest.mark.parametrize("shape", ["[1,3,9,9]", "[2,3,8,8]"])
def test_a_model_with_its_size_built_in_is_refused(work, file, shape):
    work.write("m.onnx", graphs.image_net(fixed_flatten=True))
    ov.save_model(ov.Core().read_model("m.onnx"), "m.xml")
    with pytest.raises(InputError, match=r"cannot be reshaped: .+Export it with dynamic axes"):
        work.run(file, shape=shape)


def test_a_leak_between_batch_items_is_caught_though_the_baseline_leaks_too(work):
    work.single(graphs.leaky(), keys="batch = 4")
    for outcome in work.run().cells:
        assert (outcome.status, outcome.drift.fault) == (Status.DRIFTED, Fault.LEAK)
    assert "the same item run alone" in outcome.reason
    assert work.outcome("m.onnx", shape="[4,16]").status is Status.DRIFTED
    work.single(graphs.leaky(), keys="batch = 4\nindependent = false")
    assert work.outcome().is_right


@pytest.mark.parametrize(("leak", "fault"), [(0, None), (0.5, Fault.LEAK)])
def test_detections_are_checked_item_by_item(work, leak, fault):
    # Item n finds one box, whose score is its input plus a share of the whole batch's.
    nodes = [
        graphs.node("ReduceSum", "x first", "total"),
        graphs.node("Mul", "total leak", "spill"),
        graphs.node("Add", "x spill", "score"),
        graphs.node("Mul", "x zero", "nought"),
        graphs.node("Add", "nought one", "ones"),
        graphs.node("CumSum", "ones axis", "item", exclusive=1),
        graphs.node("Concat", "item ones score nought nought ones ones", "rows", axis=1),
    ]
    numbers = {"leak": leak, "zero": 0, "one": 1}
    stored = {name: graphs.F32(n) for name, n in numbers.items()} | {"first": [0], "axis": 0}
    task = "task = { kind = 'detection', decoder = 'rows7' }"
    work.single(
        graphs.model(nodes, {"x": ["N", 1]}, {"rows": ["N", 7]}, stored),
        keys=f"batch = 3\ninputs.x.range = [0.6, 0.9]\n{task}",
    )
    drift = work.outcome().drift
    assert (drift.fault, drift.unchecked) == (fault, ())


def test_independence_that_cannot_be_checked_is_refused(work):
    work.single(graphs.dense(batch=4), keys="independent = true")
    with pytest.raises(InputError, match="dynamic first axis"):
        work.run()
