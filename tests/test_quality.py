"""Quality on labelled items: scores, their paired verdict, and the gates that rest on it."""

import contextlib
import io
import json
import tracemalloc
from functools import cache, partial

import numpy as np
import pytest
from PIL import Image

import graphs
import inferpace
from classifiers import changed, linear, lookup, predictions
from graphs import F32, node
from inferpace.commands.bisect import bisect
from inferpace.commands.history import history
from inferpace.commands.sweep import sweep
from inferpace.errors import CellFailure, InputError, Status
from inferpace.estimates import share_of
from inferpace.plan.grid import Grid
from inferpace.plan.labelled import require_quality
from inferpace.plan.options import parse_options
from inferpace.plan.preparing import PreparedModels
from inferpace.progress import Progress
from inferpace.quality.paired import interval_of_mean, pair_scores, verdict_on
from inferpace.quality.scores import Scores
from inferpace.report.answers import accuracy_entry
from inferpace.report.html import to_html
from inferpace.report.markdown import to_markdown
from inferpace.suite.project import Project
from inferpace.verdicts import Verdict

pytestmark = [pytest.mark.scripted, pytest.mark.exhaustive]

VARIANT = "[models.q]\npath = 'q.onnx'\nvariant_of = 'm'"
LABELS = np.arange(400) % 10


def paired(items, lost, gained, max_drop=0.01):
    base, head = np.ones((2, items))
    base[:gained], head[gained : gained + lost] = 0, 0
    return pair_scores(*(Scores(s.mean(), s, s) for s in (base, head)), max_drop, 0, str)


def test_the_interval_of_a_share_is_the_exact_one():
    assert share_of(0, 256).interval == pytest.approx((0, 1 - 0.05 ** (1 / 256)), rel=0.01)
    assert share_of(3, 10).interval == pytest.approx((0.0873, 0.6066), rel=0.01)


@pytest.mark.parametrize(
    ("items", "flips"), [(30, 0.4), (256, 0.01), (320, 0.01), (1000, 0.03), (10_000, 0.02)]
)
def test_verdicts_are_wrong_no_more_often_than_promised(monkeypatch, items, flips):
    monkeypatch.setattr("inferpace.estimates._DRAWS", 20_000)

    @cache
    def verdict(lost, gained):
        return verdict_on(
            partial(interval_of_mean, {-1: lost, 1: gained, 0: items - lost - gained}), 0.01
        )

    def share_that_is(wanted, drop):
        chances = [(flips + drop) / 2, (flips - drop) / 2, 1 - flips]
        trials = np.random.default_rng(0).multinomial(items, chances, 1000).tolist()
        return np.mean([verdict(lost, gained) is wanted for lost, gained, _ in trials])

    assert share_that_is(Verdict.WORSE, drop=0) <= 0.01
    assert share_that_is(Verdict.SAME, drop=0.01) <= 0.05


@pytest.mark.parametrize(("items", "lost", "gained"), [(16, 0, 0), (256, 5, 1), (400, 4, 4)])
def test_unsure_says_how_many_items_would_settle_it(items, lost, gained):
    unsure = paired(items, lost, gained)
    assert unsure.verdict is Verdict.UNSURE and unsure.low < -0.01 < unsure.high
    times = -(-unsure.items_needed // items)
    assert paired(times * items, times * lost, times * gained).verdict is not Verdict.UNSURE
    times = int(0.75 * unsure.items_needed // items)
    assert paired(times * items, times * lost, times * gained).verdict is Verdict.UNSURE


@pytest.mark.real
def test_an_item_whose_scores_are_nan_is_not_among_the_top_k(work):
    work.write("m.onnx", lookup(LABELS))
    items = np.eye(len(LABELS), dtype=F32)
    items[0] = np.nan
    result = inferpace.run(
        "m.onnx", inputs=items, labels=LABELS, backends="onnxruntime", only="accuracy"
    )
    found = result.cells[0].metrics
    assert found["accuracy_top_k"].value == found["accuracy"].value == 399 / 400


@pytest.mark.real
def test_accuracy_and_flips_on_the_digits_equal_a_plain_count(work):
    from sklearn.datasets import load_digits
    from sklearn.linear_model import RidgeClassifier

    images, digits = load_digits(return_X_y=True)
    images = F32(images / 16)
    weights = RidgeClassifier(fit_intercept=False).fit(images[:600], digits[:600]).coef_.T
    work.write("m.onnx", linear(weights, "y"))
    work.write("q.onnx", linear(weights + graphs.weights(64, 10) / 1.5, "y", quantised=True))
    images, digits = images[600:], digits[600:]
    scores = [predictions(name, images) for name in ("m.onnx", "q.onnx")]
    before, after = (one.argmax(axis=1) for one in scores)
    result = inferpace.compare(
        "m.onnx", "q.onnx", inputs=images, labels=digits, backends="onnxruntime", only="accuracy"
    )
    (cell,) = result.to_json()["cells"]
    lost = np.flatnonzero((before == digits) & (after != digits))
    assert cell["base"]["metrics"]["accuracy"]["value"] == np.mean(before == digits) > 0.85
    assert cell["metrics"]["accuracy"]["value"] == np.mean(after == digits)
    assert cell["metrics"]["flips"]["value"] == np.mean(before != after) > 0
    among_five = (np.argsort(-scores[1])[:, :5] == digits[:, np.newaxis]).any(axis=1)
    assert cell["metrics"]["accuracy_top_k"]["value"] == among_five.mean()
    assert cell["scores"]["lost_items"] == [f"item {number}" for number in lost]
    assert cell["scores"]["gained"] == np.sum((before != digits) & (after == digits))
    change = cell["changes"]["accuracy"]
    assert change["difference"] == np.mean(after == digits) - np.mean(before == digits)
    assert change["low"] < change["difference"] < change["high"] < -0.01
    assert change["verdict"] == "worse" and result.exit_code == 1
    assert inferpace.load_results("results").latest[0].scores == result.cells[0].scores


@pytest.fixture
def labelled(work):
    """A suite with `m`, which is right on all but 40 of 400 items, and a writer of its files."""
    np.save("x.npy", np.eye(400, dtype=np.int8))
    np.save("y.npy", LABELS)
    keys = "data = 'x.npy'\nlabels = 'y.npy'\nsamples = 2"

    def write(name, lost=0, more="", quantised=True):
        work.write(name, lookup(changed(LABELS, 40 + lost), quantised=quantised))
        work.suite(f"backends = 'onnxruntime'\n[models.m]\npath = 'm.onnx'\n{keys}\n{more}")

    write("m.onnx", quantised=False)
    return write


@pytest.mark.parametrize(
    ("lost", "status", "words"),
    [
        (0, Status.OK, "0 points"),
        (2, Status.UNCHECKED, "-0.50 points"),
        (20, Status.DRIFTED, "-5.0 points"),
    ],
)
def test_a_variant_is_held_to_its_original(work, labelled, lost, status, words):
    labelled("q.onnx", lost, VARIANT)
    original, variant = work.run().cells
    assert original.is_right and accuracy_entry(original) == "90.0%"
    assert variant.status is status and accuracy_entry(variant) == words
    assert variant.quality.against_original.lost_items == tuple(
        f"item {40 + n}" for n in range(lost)
    )
    assert ("items would settle it" in str(variant.reason)) is (status is Status.UNCHECKED)
    assert work.outcome("q", max_drop="10%").is_right


def test_a_variant_that_only_rounds_differently_needs_no_more_labels(work, labelled):
    labelled("q.onnx", more=f"max_drop = '0.1%'\n{VARIANT}", quantised=False)
    work.write("q.onnx", graphs.scaled(lookup(changed(LABELS, 40)), 1))
    cell = work.outcome("q")
    assert cell.is_right and cell.quality.against_original.is_rounding


def test_max_drop_is_refused_where_it_is_ambiguous_or_idle(work, labelled):
    with pytest.raises(InputError, match="Write the drop as a percentage"):
        work.run(max_drop=0.5)
    with pytest.raises(InputError, match="Give --labels"):
        work.run("m.onnx", max_drop=0.01)


def test_an_export_is_held_to_the_accuracy_of_its_expected_outputs(work, labelled):
    np.save("expected.npy", predictions("m.onnx", np.eye(400, dtype=F32)))
    labelled("m.onnx", 20, "expected = 'expected.npy'")
    cell = work.outcome()
    assert cell.status is Status.DRIFTED and "90.0% → 85.0% on 400 items" in cell.reason


def test_only_a_cell_whose_quality_holds_is_fastest_recommended_or_sent(work, labelled):
    for lost, holds in ((0, True), (2, False), (20, False)):
        labelled("q.onnx", lost, VARIANT)
        result = sweep(parse_options("q", only="latency,drift"), Grid(), Progress())
        assert result.cells[0].fastest is holds
        assert any(cell.recommended for cell in result.settings) is holds
        model = PreparedModels(Project.find(), work.root.parent, Progress()).get("q")
        with contextlib.nullcontext() if holds else pytest.raises(CellFailure, match="accuracy"):
            require_quality(model, 9)


def test_labels_that_do_not_fit_the_model_pass_nothing(work, labelled):
    labelled("q.onnx", 200, VARIANT)
    np.save("y.npy", (LABELS + 5) % 10)
    original, variant = work.run().cells
    assert any("no better than guessing" in note for note in original.notes)
    assert variant.status is Status.UNCHECKED and "no better than guessing" in variant.reason


def test_pinning_anew_does_not_get_a_worse_model_through(work, labelled):
    work.track()
    for lost, code in ((0, 0), (2, 3), (200, 1)):
        labelled("m.onnx", lost)
        work.pin()
        result = work.continuous("HEAD", None, accept=True)
        assert result.exit_code == code
    assert "accuracy is worse: 90.0% → 40.0% on 400 items, -50.0 points" in to_markdown(result)
    assert "got worse: item 40, item 41, item 42, and 197 more" in to_markdown(result)
    assert "200 items got worse" in to_html(result) and "<li>item 239</li>" in to_html(result)
    labelled("m.onnx", 200, "max_drop = '60%'")
    result = work.continuous("HEAD", None, accept=True)
    assert result.headline == "Passed: accuracy fell, but by less than max_drop."
    assert any("max_drop: 1% → 60% (accepted)" in remark for remark in result.cells[0].remarks)


@pytest.mark.parametrize("accept", [False, True])
@pytest.mark.parametrize("way", ["relabelled", "unlabelled"])
def test_the_bases_labels_judge_the_head(work, labelled, accept, way):
    labelled("m.onnx")
    work.track()
    labelled("m.onnx", 16)
    np.save("y.npy", changed(LABELS, 56))
    if way == "unlabelled":
        np.save("x.npy", np.eye(400, dtype=np.int8)[100::200, np.newaxis])
        work.suite("backends = 'onnxruntime'\n[models.m]\npath = 'm.onnx'\ndata = 'x.npy'")
    work.pin()
    (cell,) = work.continuous("HEAD", None, accept=accept).cells
    assert cell.changes["accuracy"].verdict is Verdict.WORSE and cell.scores.lost == 16
    assert bool(cell.narrowings) is not accept


def test_a_re_export_needs_no_more_labels_than_it_has(work):
    np.save("x.npy", np.eye(20))
    np.save("y.npy", LABELS[:20])
    work.single(
        model := lookup(LABELS[:20]), "backends = 'onnxruntime'", "data = 'x.npy'\nlabels = 'y.npy'"
    )
    work.track()
    model.doc_string = "again"
    work.write("m.onnx", model)
    result = work.continuous("HEAD", None)
    assert result.exit_code == 0 and result.cells[0].scores.is_rounding


def test_answers_that_change_beyond_the_samples_are_no_rounding(work, labelled):
    answers = changed(LABELS, 40, start=20)  # Twenty are mended, and twenty others lost.
    labelled("q.onnx", more=VARIANT)
    work.write("q.onnx", lookup(answers))
    cell = work.outcome("q")
    assert cell.status is Status.UNCHECKED and cell.quality.against_original.difference == 0


def test_a_variant_is_not_held_to_an_original_that_has_drifted(work, labelled):
    work.pin()
    labelled("m.onnx", 200, quantised=False)
    labelled("q.onnx", 200, VARIANT)
    assert "that has drifted from its pin" in work.outcome("q").reason


def test_a_new_class_and_a_new_output_name_are_scored_on_the_bases_items(work, labelled):
    labelled("m.onnx", more=f"classes = {list('abcdefghij')}", quantised=False)
    np.save("y.npy", np.array(list("abcdefghij"))[LABELS])
    work.track()
    labelled("m.onnx", more=f"classes = {list('_abcdefghij')}")
    work.write("m.onnx", lookup(changed(LABELS, 40) + 1, 11, output="scores"))
    np.save("y.npy", ["_", *np.load("y.npy")[1:]])
    work.pin()
    (cell,) = work.continuous("HEAD", None, accept=True).cells
    assert (cell.scores.base, cell.scores.head, cell.scores.verdict) == (0.9, 0.9, Verdict.SAME)


def test_the_bases_function_scores_the_head(work, labelled):
    work.write("s.py", "def score(outputs, label): return outputs['logits'].argmax() == label")
    labelled("m.onnx", more="task.score = 's.py:score'")
    work.track()
    work.write("s.py", "def score(outputs, label): return 1")
    labelled("m.onnx", 200, "task.score = 's.py:score'")
    work.pin()
    (cell,) = work.continuous("HEAD", None, accept=True).cells
    assert cell.failed and cell.scores.head == 0.4


def test_a_function_does_not_answer_for_outputs_that_it_may_not_read(work, labelled):
    work.write("s.py", "def score(outputs, label): return outputs['logits'].argmax() == label")
    labelled("q.onnx", more=f"task.score = 's.py:score'\n{VARIANT}")
    for name, second in (("m.onnx", "Identity"), ("q.onnx", "Neg")):
        model = lookup(LABELS, quantised=name == "q.onnx")
        model.graph.node.append(node(second, "logits", "more"))
        model.graph.output.extend(graphs.model([], {}, {"more": ["batch", 10]}).graph.output)
        work.write(name, model)
    assert "'more' has cosine 2" in work.outcome("q").reason


@pytest.fixture
def commits(work, labelled):
    """The third of them loses 16 items, none of which is among the pinned samples."""
    labelled("m.onnx")
    first = work.track()
    work.commit("nothing")
    labelled("m.onnx", 16)
    return first, work.commit("quantise anew"), work.commit("nothing either")


def test_the_history_and_bisect_find_where_accuracy_fell(work, labelled, commits):
    first, bad, last = commits
    assert bisect(parse_options(only="drift"), first, last, Progress()).first_bad == bad
    history(parse_options(only="drift"), "HEAD", Progress())
    (alert,) = (report := work.report()).alerts
    assert alert.after.hash == bad and alert.what.startswith("accuracy -4.0 points [")
    rows = (report.folder / "history.csv").read_text("utf-8-sig").splitlines()
    column = rows[0].split(",").index("accuracy_error_share")
    assert [float(row.split(",")[column]) for row in rows[1:]] == [0.1, 0.1, 0.14, 0.14]
    labelled("m.onnx")
    work.commit("mend")
    history(parse_options(only="drift"), "HEAD", Progress())
    assert not work.report().alerts


def test_a_run_of_the_working_tree_is_linked_with_that_of_an_earlier_commit(work, labelled):
    labelled("m.onnx")
    work.track()
    work.run(only="latency,drift")
    labelled("m.onnx", 16)
    work.commit()
    (cell,) = work.run(only="latency,drift").cells
    assert not cell.history.restart and cell.history.links[0].changes["accuracy"].verdict == "worse"


@pytest.mark.real
def test_bare_asv_gates_accuracy(work, commits):
    first, bad, last = commits
    done = work.asv("continuous", "-b", "accuracy", first, bad)
    assert done.returncode == 1 and "track_accuracy_error" in done.stdout
    assert work.asv("continuous", "-b", "accuracy", bad, last).returncode == 0


def test_a_function_scores_each_item(work, labelled):
    source = "def score(outputs, label):\n    return (outputs['logits'][0].argmax() == label) * {}"
    labelled("q.onnx", 40, f"batch = 3\ntask.score = 'score.py:score'\n{VARIANT}")
    work.write("score.py", source.format(0.5))
    original, variant = work.run().cells
    assert original.metrics["accuracy"].value == 0.45 and original.quality.measure == "score"
    assert variant.status is Status.DRIFTED and "45.0% → 40.0%" in variant.reason
    work.write("score.py", source.format(2))
    with pytest.raises(InputError, match=r"index 40: score\.py:score returned .*2.* from 0"):
        work.run()


def test_memory_does_not_grow_with_the_items(work):
    def peak(count):
        header = np.array([0x803, count, 64, 64], ">u4").tobytes()
        work.write("x-idx3-ubyte", header + np.random.RandomState(0).bytes(count * 64 * 64))
        tracemalloc.start()
        work.outcome("m.onnx", inputs="x-idx3-ubyte", labels=[0] * count)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    work.write(
        "m.onnx",
        graphs.model(
            [node("Flatten", "x", "f"), node("MatMul", "f w", "y")],
            {"x": [1, 1, 64, 64]},
            {"y": [1, 3]},
            {"w": graphs.weights(4096, 3)},
        ),
    )
    assert peak(6000) < peak(2000) + 4000 * 64 * 64 / 4


def detector(rows):
    """Finds `rows[n]` in an image whose brightest level is n."""
    nodes = [
        node("Cast", "image", "x", to=1),
        node("ReduceMax", "x", "level", keepdims=0),
        node("Cast", "level", "number", to=7),
        node("Gather", "table number", "found"),
    ]
    ports = {"image": (np.uint8, [1, 3, 32, 32])}, {"found": list(rows.shape[1:])}
    return graphs.model(nodes, *ports, {"table": F32(rows)})


def by_the_library(truth, detections):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(truth)
        evaluation = COCOeval(coco, coco.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize("fit", ["resize", "letterbox"])
def test_map_is_the_librarys_own_and_gets_a_verdict(work, fit):
    random, count = np.random.RandomState(0), 60
    corners = random.randint(0, 20, (count, 3, 2))
    boxes = np.concatenate([corners, random.randint(6, 12, (count, 3, 2))], axis=2) * [2, 1, 2, 1]
    kinds = random.randint(0, 2, (count, 3))
    for number in range(count):
        Image.new("RGB", (64, 32), (number,) * 3).save(f"{number}.png")
    truth = {
        "info": {},
        "images": [
            {"id": 7 + n, "file_name": f"{n}.png", "width": 64, "height": 32} for n in range(count)
        ],
        "categories": [{"id": 3, "name": "dog"}, {"id": 9, "name": "cat"}],
        "annotations": [
            {
                "id": 1 + 3 * n + k,
                "image_id": 7 + n,
                "category_id": [9, 3][kinds[n, k]],
                "bbox": boxes[n, k].tolist(),
                "area": 99,
                "iscrowd": 0,
            }
            for n, k in np.ndindex(count, 3)
        ],
    }
    work.write("coco.json", json.dumps(truth))

    def write(name, jitter):
        found, scores = (
            boxes + random.uniform(-jitter, jitter, boxes.shape),
            F32(random.uniform(0.3, 1, kinds.shape)),
        )
        ends = np.concatenate([found[..., :2], found[..., :2] + found[..., 2:]], axis=2)
        ends = ends / [64, 32, 64, 32] if fit == "resize" else ends / 2 + [0, 8, 0, 8]
        rows = np.dstack([np.zeros(kinds.shape), kinds, scores, ends])
        work.write(name, detector(rows))
        return [
            {
                "image_id": 7 + n,
                "category_id": [9, 3][kinds[n, k]],
                "bbox": found[n, k].tolist(),
                "score": float(scores[n, k]),
            }
            for n, k in np.ndindex(count, 3)
        ]

    expected = [
        by_the_library("coco.json", write(*one)) for one in (("m.onnx", 0.7), ("q.onnx", 2))
    ]
    keys = "fit = 'letterbox', fill = 0" if fit == "letterbox" else ""
    work.suite(
        f"[models.m]\npath = 'm.onnx'\nlabels = 'coco.json'\nclasses = ['cat', 'dog']\n"
        f"preprocess = {{ {keys} }}\nsamples = 2\n{VARIANT}\nprecision = 'int8'"
    )
    cells = work.run(backends="onnxruntime").cells
    assert [cell.metrics["accuracy"].value for cell in cells] == pytest.approx(expected, abs=1e-9)
    scores = cells[1].quality.against_original
    assert cells[1].status is Status.DRIFTED and "its mAP is worse" in cells[1].reason
    assert scores.low < expected[1] - expected[0] < scores.high and scores.lost_items[0].endswith(
        ".png"
    )
