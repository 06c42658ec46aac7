"""Order that means nothing is no drift, and a wrong row still is."""

import numpy as np
import openvino as ov
import pytest

import graphs
from graphs import F32, I64, node
from inferpace.errors import ExitCode, Status

pytestmark = pytest.mark.scripted

SCORES = np.array([0.9, 0.8, 0.5000001, 0.5, 0.3, 0.2000001, 0.2, 0.1], F32)


def selecting(scores=SCORES, is_sorted=1, order=range(6), box_order=None, outputs="boxes labels"):
    """The six best of eight boxes. `order` rearranges the selection, as another runtime might."""
    nodes = [
        node("Mul", "x faint", "nothing"),
        node("ReduceMean", "nothing", "zero", keepdims=0),
        node("Add", "given zero", "keys"),
        node("TopK", "keys k", "best places", sorted=is_sorted),
        node("Gather", "places order", "labels"),
        node("Gather", "best order", "scores"),
        node("Gather", "places box_order", "picked"),
        node("Gather", "x picked", "boxes", axis=1),
    ]
    stored = {"given": scores, "k": np.array([6]), "faint": F32(1e-12), "order": np.array(order)}
    stored["box_order"] = np.array(order if box_order is None else box_order)
    ports = {"boxes": [1, 6, 4], "labels": (I64, [6]), "scores": [6]}
    return graphs.model(nodes, {"x": [1, 8, 4]}, {n: ports[n] for n in outputs.split()}, stored)


def status_of(work, base, head):
    work.single(base)
    work.pin()
    work.write("m.onnx", head)
    return work.outcome().status


@pytest.mark.parametrize("outputs", ["boxes", "boxes labels scores"])
@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"scores": SCORES[[0, 1, 3, 2, 4, 5, 6, 7]]}, Status.OK),
        ({"scores": SCORES[[0, 1, 2, 3, 4, 6, 5, 7]]}, Status.OK),
        ({"order": [1, 0, 2, 3, 4, 5]}, Status.DRIFTED),
        ({"order": [0, 1, 2, 2, 4, 5]}, Status.DRIFTED),
        ({"scores": SCORES[[0, 1, 2, 3, 7, 5, 6, 4]]}, Status.DRIFTED),
    ],
    ids=["near tie", "tie at the cut", "no tie", "one row twice", "another row"],
)
def test_sorted_rows_may_trade_places_only_at_a_near_tie(work, outputs, change, status):
    assert (
        status_of(work, selecting(outputs=outputs), selecting(outputs=outputs, **change)) is status
    )


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"order": [5, 3, 1, 0, 2, 4]}, Status.OK),
        ({"box_order": [5, 3, 1, 0, 2, 4]}, Status.DRIFTED),
        ({"order": [0, 0, 1, 2, 3, 4]}, Status.DRIFTED),
    ],
    ids=["any order", "boxes apart from their labels", "one row twice"],
)
def test_unsorted_rows_may_come_in_any_order_but_together(work, change, status):
    apart = np.linspace(0.9, 0.1, 8, dtype=F32)
    assert status_of(work, selecting(apart, 0), selecting(apart, 0, **change)) is status


def router(axis=-1):
    nodes = [node("MatMul", "x w", "z"), node("TopK", "z k", "v i", sorted=0, axis=axis)]
    shape = [2, 6, 64]
    shape[axis] = 4
    stored = {"w": graphs.weights(16, 64), "k": np.array([4])}
    return graphs.model(nodes, {"x": [2, 6, 16]}, {"v": shape, "i": (I64, shape)}, stored)


@pytest.mark.real
@pytest.mark.parametrize("axis", [-1, 1])
def test_each_runtime_has_its_own_order_of_an_unsorted_selection(work, axis):
    work.single(router(axis))
    assert [cell.status for cell in work.run().cells] == [Status.OK] * 3


@pytest.mark.real
def test_an_irs_selection_is_found_too(work):
    for name, order in (("a", range(6)), ("b", [0, 1, 3, 2, 4, 5]), ("c", [1, 0, 2, 3, 4, 5])):
        model = ov.Core().read_model(work.write(f"{name}.onnx", selecting(order=order)))
        ov.save_model(model, f"{name}.xml", compress_to_fp16=False)
    assert work.compare("a.xml", "b.xml").exit_code is ExitCode.OK
    assert work.compare("a.xml", "c.xml").exit_code is ExitCode.FAULT


def test_a_pin_that_gives_up_an_order_narrows_the_check(work):
    work.single(selecting(), "backends = 'onnxruntime'")
    work.track()
    work.write("m.onnx", selecting(is_sorted=0))
    work.pin()
    work.commit()
    assert "in any order" in work.continuous().cells[0].narrowings[0]
