"""Without labels, a lower precision is judged by what it does to the model's answers."""

import numpy as np
import pytest

import graphs
from classifiers import changed, linear, lookup
from inferpace.drift.classification import class_rows
from inferpace.drift.recognising import recognise, with_defaults
from inferpace.errors import InputError, Status
from inferpace.report.answers import accuracy_entry
from inferpace.report.markdown import to_markdown
from inferpace.suite.checks import Task

pytestmark = [pytest.mark.scripted, pytest.mark.exhaustive]

VARIANT = "[models.q]\npath = 'q.onnx'\nvariant_of = 'm'"


def variant(work, count, flips, classes=10, keys="", **more):
    """The cell of an 8-bit file that gives so many of its samples another answer."""
    answers = np.arange(count) % classes
    np.save("x.npy", np.eye(count, dtype=np.float32)[:, np.newaxis])
    work.single(lookup(answers, classes, **more), keys=f"data = 'x.npy'\n{keys}\n{VARIANT}")
    work.write("q.onnx", lookup(changed(answers, flips, classes), classes, quantised=True, **more))
    return work.outcome("q")


@pytest.mark.parametrize(
    ("count", "flips", "classes", "status"),
    [
        (16, 0, 10, Status.OK),
        (16, 1, 10, Status.OK),
        (16, 1, 2, Status.OK),
        (10, 3, 10, Status.DRIFTED),
        (16, 8, 2, Status.DRIFTED),
        (3, 1, 10, Status.UNCHECKED),
    ],
)
def test_few_flips_pass_many_fail_and_few_samples_cannot_tell(work, count, flips, classes, status):
    cell = variant(work, count, flips, classes)
    figure = cell.metrics["flips"]
    assert cell.status is status and figure.value == flips / count
    assert figure.low <= figure.value < figure.high and figure.high > 0.15
    assert cell.drift.answers.startswith(f"{flips} of {count} answers changed: ")
    assert any("assumed class scores in 'logits'" in note for note in cell.notes)


def test_scores_that_move_far_fail_although_no_answer_changes(work):
    variant(work, 16, 0)
    work.write("q.onnx", lookup(np.arange(16) % 10, sureness=2, quantised=True))
    cell = work.outcome("q")
    assert cell.status is Status.DRIFTED and "the divergence may be 0.1 at most" in cell.reason
    assert cell.metrics["flips"].value == 0 and cell.metrics["drift_kl"].value > 0.5


def test_a_guess_from_the_shape_adds_flips_and_keeps_the_other_bounds(work):
    assert variant(work, 10, 3, output="y").status is Status.DRIFTED
    work.write("q.onnx", lookup(np.arange(10), sureness=16, quantised=True, output="y"))
    assert "has length" in work.outcome("q").reason
    assert work.outcome("q", task="classification").is_right


def test_every_position_of_a_sequence_counts_and_padding_does_not(work):
    def decoder(answers, **keys):
        model = lookup(answers, 50, shape=(1, 24), **keys)
        model.graph.input.extend(graphs.model([], {"attention_mask": [1, 24]}, {}).graph.input)
        return model

    answers = np.arange(24)
    np.savez("x.npz", x=np.eye(24)[np.newaxis], attention_mask=[answers < 19])
    keys = f"data = 'x.npz'\ntask = {{ kind = 'classification', top = 1 }}\n{VARIANT}"
    work.single(decoder(answers), keys=keys)
    work.write("q.onnx", decoder(changed(answers, 12, 50, start=12), quantised=True))
    cell = work.outcome("q")
    assert cell.status is Status.DRIFTED and "7 of 19 positions' answers changed" in cell.reason
    assert cell.metrics["drift_disagreement"].value == 7 / 19


def test_one_sample_cannot_pass_a_file_that_has_lost_its_certainty(work):
    variant(work, 1, 0)
    work.write("q.onnx", lookup([0], sureness=1.1, quantised=True))
    cell = work.outcome("q", task="classification")
    assert cell.status is Status.UNCHECKED and "so few cannot tell" in cell.reason


def test_logits_that_all_shift_fail_unless_they_are_stated_to_exclude_each_other(work):
    variant(work, 16, 0)
    shifted = 8 * np.eye(10)[np.arange(16) % 10] + 12 + graphs.weights(16, 10)
    work.write("q.onnx", linear(shifted, quantised=True))
    assert "has length" in work.outcome("q").reason
    assert work.outcome("q", task="classification").is_right
    work.write("config.json", '{"problem_type": "multi_label_classification"}')
    assert "flips" not in work.outcome("q").metrics


@pytest.mark.parametrize("content", ["// mine", "[1]", '{"id2label": ["a"]}'])
def test_another_programs_config_is_passed_over(work, content):
    work.write("config.json", content)
    assert variant(work, 16, 0).is_right


def test_a_task_that_takes_an_output_from_the_cosine_narrows_the_checks(work):
    variant(work, 16, 0, classes=64, output="y")
    work.track()
    variant(work, 16, 0, classes=64, output="y", keys="task = 'classification'")
    cells = work.continuous("HEAD", None, backends="onnxruntime").cells
    assert [cell.narrowings for cell in cells] == [
        (),
        ("the head judges 'y' by its answers alone",),
    ]


@pytest.mark.parametrize(
    "shape", [(1, 24, 16, 16), (1, 24, 30, 40), (1, 30, 40, 24), (1, 9, 9, 24), (2, 24, 1, 1)]
)
def test_the_classes_of_an_image_are_found_on_either_side(shape):
    assert class_rows(np.zeros(shape)).shape[1] == 24


def test_made_up_inputs_have_no_answers_to_judge(work):
    work.single(linear(graphs.weights(32, 10)), keys=VARIANT)
    work.write("q.onnx", linear(graphs.weights(32, 10), quantised=True))
    cell = work.outcome("q")
    assert cell.is_right and "flips" not in cell.metrics and accuracy_entry(cell) == "cosine 1.000"


def test_a_file_is_not_said_to_agree_with_itself(work):
    variant(work, 16, 8)
    cell = work.outcome("q.onnx", inputs="x.npy")
    assert cell.is_right and not accuracy_entry(cell)


def test_a_summary_says_what_changed_and_how_many_answers_agree(work):
    variant(work, 50, 1)
    comparison = work.compare("m", "q", backends="onnxruntime", only="drift,latency")
    summary = to_markdown(comparison)
    assert (
        "- File of q: m.onnx (2.11 kB, f32) → q.onnx (0.6" in summary
        and "kB, quantised)" in summary
    )
    assert "| latency | accuracy | verdict |" in summary and "| 98% agree |" in summary
    assert "latency 75" in summary and "µs → 15" in summary
    assert "1 of 50 answers changed: 2.0% \\[0.1%, 9." in summary


def test_a_new_pin_says_how_the_answers_moved(work):
    variant(work, 16, 8)
    work.suite("backends = 'onnxruntime'\n[models.m]\npath = 'm.onnx'\ndata = 'x.npy'")
    work.track()
    work.write("m.onnx", (work.root / "q.onnx").read_bytes())
    assert "8 of 16 answers changed" in work.pin()[0].details[-1]
    (cell,) = work.continuous("HEAD", None, accept=True).cells
    assert accuracy_entry(cell) == "50% agree"
    assert any("8 of 16 answers changed: 50.0%" in remark for remark in cell.remarks)


def floats(*shape):
    return graphs.weights(*shape) * 9


BOXES = {"boxes": floats(3, 4), "labels": np.arange(3), "scores": np.float32([0.9, 0.8, 0.1])}


@pytest.mark.parametrize(
    ("outputs", "classes", "expected"),
    [
        ({"logits": floats(1, 19, 64), "present.0.key": floats(1, 2, 19, 8)}, 0, "logits"),
        ({"y": np.full((2, 32), 1 / 32, np.float32)}, 0, "y"),
        ({"y": floats(1, 80), "features": floats(1, 64)}, 80, "y"),
        ({"last_hidden_state": floats(1, 9, 384)}, 0, "embedding"),
        ({"y": np.eye(2, 100, dtype=np.float32) * -1}, 0, "embedding"),
        (BOXES, 0, "detection"),
        (BOXES | {"scores": np.float32([0.1] * 3)}, 0, None),
        ({"boxes": floats(1, 9, 4), "scores": np.full((1, 9, 2), 0.5, np.float32)}, 0, None),
        ({"y": floats(1, 384)}, 0, None),
        ({"y": floats(1, 3, 9, 9)}, 0, None),
        ({"start_logits": floats(1, 19), "end_logits": floats(1, 19)}, 0, None),
    ],
)
def test_outputs_are_recognised_only_where_they_are_plain(outputs, classes, expected):
    task = (found := recognise(outputs, classes)) and found.task
    assert (task and (task.output if task.kind == "classification" else task.kind)) == expected


def test_a_stated_detection_task_finds_its_decoder_or_asks_for_one():
    assert with_defaults(Task(kind="detection"), BOXES).decoder == "boxes"
    with pytest.raises(InputError, match="give the task a `decoder`"):
        with_defaults(Task(kind="detection"), {"y": floats(1, 84, 100)})
