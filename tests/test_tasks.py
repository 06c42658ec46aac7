"""Drift in the terms of a task."""

import numpy as np
import pytest

import graphs
from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.baseline import Baseline, Manifest
from inferpace.drift.decoders import DECODERS
from inferpace.drift.evidence import weigh
from inferpace.drift.noise import Noise
from inferpace.errors import InputError, Status
from inferpace.suite.checks import Task, ToleranceRule
from inferpace.tensors import write_series

ROWS = np.array(
    [
        [0, 1, 0.9, 0.1, 0.1, 0.4, 0.4],
        [0, 2, 0.8, 0.5, 0.5, 0.9, 0.8],
        [0, 1, 0.52, 0.6, 0.0, 0.7, 0.2],
    ],
    np.float32,
)
END = np.full((1, 7), -1, np.float32)


@pytest.fixture
def expect(tmp_path):
    def make(outputs, precision="f32", **task):
        write_series(path := tmp_path / f"{task['kind']}.npz", [outputs])
        noise = Noise.assumed([outputs]).outputs
        manifest = Manifest(1, "", Precision.F32, "", "", 1, {}, "", noise, "")
        only_the_task = tuple(ToleranceRule(output=name, max_abs=1e9) for name in outputs)
        baseline = Baseline(manifest, path, pinned=False)
        return AccuracyCheck(baseline, Precision(precision), only_the_task, Task(**task))

    return make


def changed(row, column, value):
    rows = ROWS.copy()
    rows[row, column] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "wrong"),
    [
        (ROWS[::-1], None),
        (np.vstack([ROWS, END, ROWS * np.nan]), None),
        (ROWS[:2], None),
        (ROWS[1:], "disagreement"),
        (np.vstack([ROWS, ROWS[:1]]), "disagreement"),
        (changed(0, 3, 0.12), "box"),
        (changed(0, 1, 2), "disagreement"),
        (changed(0, 0, 1), "disagreement"),
        (changed(1, 2, 0.79), "score"),
    ],
    ids=[
        "shuffled",
        "ended",
        "marginal",
        "dropped",
        "doubled",
        "shifted",
        "label",
        "item",
        "score",
    ],
)
def test_detections_are_matched_whatever_their_order(expect, rows, wrong):
    accuracy_check = expect({"y": ROWS}, kind="detection", decoder="rows7")
    drift = accuracy_check.judge([({"y": ROWS}, {"y": rows})])
    assert [mismatch.aspect for mismatch in drift.mismatches] == ([wrong] if wrong else [])


def test_missed_and_extra_are_counted_and_nan_or_no_output_never_passes(expect):
    accuracy_check = expect({"y": ROWS}, kind="detection", decoder="rows7")
    drift = accuracy_check.judge([({"y": ROWS}, {"y": changed(0, 1, 2)})])
    assert [drift.figures[name].value for name in ("drift_missed", "drift_extra")] == [1, 1]
    assert "1 missed, 1 extra" in drift.symptom
    assert accuracy_check.judge([({"y": ROWS}, {"y": changed(2, 2, np.nan)})]).fault
    assert accuracy_check.judge([({"y": ROWS}, {})]).fault


def decode(name, outputs, **keys):
    return DECODERS[name](outputs, Task(kind="detection", decoder=name, **keys))


def test_ssd_reads_only_the_counted_boxes():
    outputs = {
        "detection_boxes:0": ROWS[None, :, [4, 3, 6, 5]],
        "detection_classes:0": ROWS[None, :, 1],
        "detection_scores:0": ROWS[None, :, 2],
        "num_detections:0": np.array([2.0]),
    }
    decoded = decode("ssd", outputs)
    np.testing.assert_equal(decoded.rows, ROWS[:2])
    assert set(decoded.unordered) == set(outputs)


def test_yolov3_follows_its_indices():
    scores = np.zeros((1, 80, 5), np.float32)
    scores[0, 2, 1] = 0.8
    boxes = np.zeros((1, 5, 4), np.float32)
    boxes[0, :3] = ROWS[:, [4, 3, 6, 5]]
    decoded = decode("yolov3", {"b": boxes, "s": scores, "i": np.array([[0, 2, 1], [-1] * 3])})
    np.testing.assert_equal(decoded.rows, ROWS[1:2])
    assert decoded.unordered == ("i",)


def test_yolov2_reads_its_grid():
    grid = np.full((1, 2, 8, 3, 4), -20, np.float32)
    grid[0, 1, :, 2, 1] = [0, 0, 0, np.log(2), 20, 0, 20, 0]
    (row,) = decode("yolov2", {"grid": grid.reshape(1, 16, 3, 4)}, anchors=[[9, 9], [1, 2]]).rows
    np.testing.assert_allclose(row, [0, 1, 1, 1, 0.5, 2, 4.5], atol=1e-6)


@pytest.mark.parametrize(
    ("second_item", "precision", "wrong"),
    [
        ([0.2999, 0.3001, 0.25, 0.15], "f32", []),
        ([0.3001, 0.2999, 0.253, 0.147], "f32", ["score"]),
        ([0.3001, 0.2999, 0.253, 0.147], "f16", []),
        ([0.3001, 0.2999, 0.15, 0.25], "f32", ["disagreement", "score"]),
    ],
)
def test_top_labels_and_scores_are_held_for_each_item(expect, second_item, precision, wrong):
    scores = np.array([[0.7, 0.2, 0.06, 0.04], [0.3001, 0.2999, 0.25, 0.15]], np.float32)
    accuracy_check = expect({"y": scores}, precision, kind="classification", top=3)
    drift = accuracy_check.judge([({"y": scores}, {"y": np.array([scores[0], second_item])})])
    assert [mismatch.aspect for mismatch in drift.mismatches] == wrong


def test_an_embedding_is_held_by_its_direction(expect):
    vectors = graphs.weights(4, 16)
    turned = vectors.copy()
    turned[3, 0] += 0.05
    accuracy_check = expect({"y": vectors}, kind="embedding")
    assert accuracy_check.judge([({"y": vectors}, {"y": vectors * 3})]).fault is None
    assert accuracy_check.judge([({"y": vectors}, {"y": turned})]).mismatches[0].aspect == "cosine"


def test_a_baseline_that_proves_nothing_is_named(expect):
    def notes(check):
        return weigh(check, check.baseline.outputs).notes

    faint = ROWS * np.array([1, 1, 0.1, 1, 1, 1, 1], np.float32)
    assert "no detections" in notes(expect({"y": faint}, kind="detection", decoder="rows7"))[0]
    certain = notes(expect({"y": np.eye(8, dtype=np.float32)}, kind="classification"))
    assert "saturated" in certain[0] and "score of 1" in certain[1]


def test_a_decoder_that_does_not_suit_is_a_mistake(expect):
    with pytest.raises(InputError, match="does not suit the outputs y"):
        expect({"y": ROWS}, kind="detection", decoder="ssd").unordered()


def test_a_decoder_function_gates_real_runs_under_both_drivers(work):
    def detector(rows):
        return graphs.reciting({"x": [1, 4]}, {"found": rows[:, 1:]})

    work.write("decode.py", "def rows(outputs):\n    return outputs['found']")
    task = "task = { kind = 'detection', decoder = 'decode.py:rows', unordered = 'found' }"
    work.single(detector(ROWS), "backends = 'onnxruntime'", task)
    work.track()
    work.write("m.onnx", detector(ROWS[::-1]))
    assert work.outcome().is_right
    work.write("m.onnx", detector(ROWS[1:]))
    assert work.outcome().status is Status.DRIFTED
    work.commit()
    done = work.asv("continuous", "-b", "disagreement", "HEAD~", "HEAD")
    assert done.returncode == 1 and "PERFORMANCE DECREASED" in done.stdout


@pytest.fixture
def detecting(work):
    """Writes a detector that finds the given rows. All of ROWS are pinned."""

    def write(rows):
        work.write("m.onnx", graphs.reciting({"x": [1, 4]}, {"found": rows[:, 1:]}))

    work.write("decode.py", "def rows(outputs):\n    return outputs['found']")
    task = "task = { kind = 'detection', decoder = 'decode.py:rows', unordered = 'found' }"
    work.suite(f"backends = 'onnxruntime'\n[models.m]\npath = 'm.onnx'\n{task}")
    write(ROWS)
    work.track()
    return write


def test_a_decoder_may_be_rewritten_but_not_made_blind(work, detecting):
    work.write("moved.py", "rows = lambda outputs: outputs['found'].copy()")
    work.suite((work.root / "inferpace.toml").read_text().replace("decode.py", "moved.py"))
    assert not work.continuous("HEAD", None).cells[0].failed
    work.write("moved.py", "rows = lambda outputs: []")
    (pair,) = work.continuous("HEAD", None).cells
    assert pair.narrowings == ("the head has another task or decoder",)


def test_a_missed_detection_is_shared_only_if_it_is_the_same_one(work, detecting):
    detecting(ROWS[1:])
    work.commit()
    detecting(ROWS[1:][::-1])
    assert work.continuous("HEAD", None).cells[0].finding == "shared fault"
    detecting(np.delete(ROWS, 1, axis=0))
    assert work.continuous("HEAD", None).cells[0].finding == "new fault"


def test_a_small_box_far_from_the_origin_has_its_true_overlap(expect):
    near, far = (np.array([[0, 1, 0.9, x, 0, x + 8, 8]]) for x in (3800, 3802))
    drift = expect({"y": near}, kind="detection", decoder="rows7").judge(
        [({"y": near}, {"y": far})]
    )
    assert drift.figures["drift_box"].value == pytest.approx(0.4, abs=1e-3)


@pytest.mark.parametrize("scores", [np.int8([[60, 10, -9, -60]]), np.float32([[3]])])
def test_quantised_scores_and_a_single_logit_can_disagree(expect, scores):
    drift = expect({"y": scores}, "int8", kind="classification").judge(
        [({"y": scores}, {"y": -scores})]
    )
    assert drift.figures["drift_disagreement"].value == 1
