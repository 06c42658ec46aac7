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


def test_an_output_that_merely_has_as_many_values_as_were_selected_keeps_its_order(work):
    def mixture(classes):
        nodes = [
            node("TopK", "x k", "best experts", sorted=0),
            node("ReduceSum", "best last", "total"),
            node("MatMul", "total w", "y"),
        ]
        stored = {"k": np.array([2]), "last": np.array([1]), "w": graphs.weights(1, 2)[:, classes]}
        return graphs.model(nodes, {"x": [1, 8]}, {"y": [1, 2]}, stored)

    assert status_of(work, mixture([0, 1]), mixture([1, 0])) is Status.DRIFTED


def suppressing(classes=(0, 1), least=0.5, backwards=False):
    nodes = [
        node("Gather", "x classes", "scores", axis=1),
        node("NonMaxSuppression", "corners scores most overlap least", "found"),
        node("Slice", "found start end first step", "kept"),
        node("Gather", "kept box", "places", axis=1),
        node("Gather", "corners places", "boxes", axis=1),
    ]
    corners = (np.arange(40, dtype=F32)[:, None] * 3 + np.array([0, 0, 1, 1], F32))[None]
    stored = {"corners": corners, "most": [40], "overlap": F32([0.5]), "least": F32([least])}
    stored |= {"classes": list(classes), "first": [0], "box": 2}
    ends = ([-1], [-99], [-1]) if backwards else ([0], [99], [1])
    stored |= dict(zip(["start", "end", "step"], ends, strict=True))
    outputs = {"kept": (I64, ["n", 3]), "boxes": [1, "n", 4]}
    return graphs.model(nodes, {"x": [1, 2, 40]}, outputs, stored)


@pytest.mark.parametrize(
    ("change", "precision", "status"),
    [
        ({"backwards": True}, "f32", Status.OK),
        ({"classes": (1, 0)}, "f32", Status.DRIFTED),
        ({"least": 0.55}, "f32", Status.DRIFTED),
        ({"least": 0.55}, "bf16", Status.UNCHECKED),
    ],
)
def test_detections_may_come_in_any_order_but_whole(work, change, precision, status):
    work.single(suppressing(), keys=f"precision = '{precision}'")
    work.pin()
    work.write("m.onnx", suppressing(**change))
    assert work.outcome().status is status


def test_rows_at_the_cut_may_give_way_to_others_but_not_be_lost(work):
    crowded = (0.5 - np.arange(8) * 1e-4).astype(F32)
    work.single(selecting(crowded), keys="precision = 'bf16'")
    work.pin()
    for change, status in (
        ({"scores": crowded[[0, 1, 2, 3, 6, 7, 5, 4]]}, Status.OK),
        ({"scores": crowded, "order": [0, 1, 2, 3, 4, 4]}, Status.DRIFTED),
    ):
        work.write("m.onnx", selecting(**change))
        assert work.outcome().status is status


def test_rows_that_16_bits_reorder_are_not_taken_for_steps_that_jump(work):
    nodes = [
        node("TopK", "keys k", "best places"),
        node("Gather", "x places", "boxes"),
        node("Floor", "x", "cells"),
    ]
    ports = {"keys": [400], "x": [400, 4]}, {"boxes": [100, 4], "cells": [400, 4]}
    work.single(graphs.model(nodes, *ports, {"k": np.array([100])}))
    work.pin()
    assert work.json("baselines/m/pin.json")["outputs"]["boxes"]["coarse_jumps"] is None
