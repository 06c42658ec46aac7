"""The suites of the examples, on generated models with the signatures of the real ones."""

import shutil

import numpy as np
import onnx
import openvino as ov

import decoders
import graphs
from conftest import ROOT
from graphs import F32, U8
from inferpace.errors import ExitCode
from inferpace.suite.project import Project

BOX = np.array([0.125, 0.25, 0.5, 0.75], F32)


def scores(*shape):
    return graphs.weights(*shape, seed=3)


def detector(height, width):
    outputs = {"boxes": np.array([[*BOX, 0.875]], F32), "labels": np.array([1])}
    return {"image": [1, 3, height, width]}, outputs


SIGNATURES = {
    "squeezenet": ({"data_0": [1, 3, 224, 224]}, {"softmaxout_1": scores(1, 1000, 1, 1)}),
    "emotion-ferplus": ({"Input3": [1, 1, 64, 64]}, {"Plus692_Output_0": scores(1, 8)}),
    "tiny-yolov2": ({"image": ["None", 3, 416, 416]}, {"grid": 3 * scores(1, 125, 13, 13)}),
    "ssd-mobilenet": (
        {"image_tensor:0": (U8, ["unk__1", "unk__2", "unk__3", 3])},
        {
            "detection_boxes:0": BOX.reshape(1, 1, 4),
            "detection_classes:0": np.ones((1, 1), F32),
            "detection_scores:0": np.full((1, 1), 0.9, F32),
            "num_detections:0": np.ones(1, F32),
        },
    ),
    "yolov3": (
        {"input_1": ["unk__1", 3, 416, 416], "image_shape": ["unk__2", 2]},
        {"boxes": scores(1, 9, 4), "scores": scores(1, 80, 9) + 2, "picks": np.int32([[0, 5, 2]])},
    ),
    "age-gender-recognition-retail-0013": (
        {"data": [1, 3, 62, 62]},
        {"age_conv3": np.full((1, 1, 1, 1), 0.375, F32), "prob": F32([[[[0.75]], [[0.25]]]])},
    ),
    "person-detection-retail-0013": (
        {"data": [1, 3, 320, 544]},
        {"detection_out": np.array([[[[0, 1, 0.875, *BOX], [-1] * 7]]], F32)},
    ),
    "face-detection-0105": detector(416, 416),
    "face-detection-0106": detector(640, 640),
    "person-vehicle-bike-detection-2004": detector(256, 448),
}


def test_the_zoo_suite_finds_feeds_and_judges_its_models(work, monkeypatch):
    for name in ("inferpace.toml", "decoders.py"):
        shutil.copy(ROOT / "examples/zoo" / name, work.root)
    monkeypatch.setenv("OPENCV_GAPI_ONNX_MODEL_PATH", str(work.root / "onnx"))
    monkeypatch.setenv("OPENCV_DNN_TEST_DATA_PATH", str(work.root / "data"))
    models = Project.find().suite.models
    for name, spec in models.items():
        model = graphs.reciting(*SIGNATURES[spec.variant_of or name])
        if spec.path.endswith(".onnx"):
            work.write(f"onnx/vision/{spec.path}", model)
        else:
            onnx.save(model, "draft.onnx")
            path = work.write(f"data/omz_intel_models/{spec.path}", "")
            ov.save_model(ov.Core().read_model("draft.onnx"), path, bool(spec.variant_of))
    run = work.run(backends=["openvino"])
    assert [outcome.reason for outcome in run.cells] == [None] * 15
    assert all("drift_score" in outcome.metrics for outcome in run.cells)
    assert not [note for o in run.cells for note in o.notes if "no detections" in note]
    assert run.exit_code is ExitCode.OK


def test_the_language_models_suite_gates_its_quantised_file(work):
    shutil.copy(ROOT / "examples/smollm2/inferpace.toml", work.root)
    decoders.export(work, "smollm2")
    decoders.export(work, "smollm2-int8", decoders.rounded(decoders.plain(), 8))
    work.track()
    assert "Not in the suite" not in work.cli("init").stdout
    options = {"models": ["smollm2-int8"], "backends": ["openvino"]}
    assert work.continuous("HEAD", None, **options).exit_code is ExitCode.OK
    decoders.export(work, "smollm2-int8", decoders.rounded(decoders.plain(), 3))
    assert work.continuous("HEAD", None, **options).cells[0].summary == "drifted"
