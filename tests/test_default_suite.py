"""This repository's own suite, with its trained models and committed baselines."""

import shutil

import pytest

from conftest import ROOT
from inferpace.errors import Status
from inferpace.tensors import read_series


@pytest.fixture
def ours(work):
    for folder in ("models", "baselines"):
        shutil.copytree(ROOT / folder, work.root / folder)
    shutil.copy(ROOT / "inferpace.toml", work.root)
    return work


@pytest.mark.parametrize(
    "models", [["convnet"], ["decoder"], ["resnet18"], ["minilm", "minilm-int8"]]
)
def test_every_cell_is_within_its_pin(ours, models):
    outcomes = ours.run(*models).cells
    for outcome in outcomes:
        if outcome.status is Status.UNAVAILABLE and "could not download" in outcome.reason:
            pytest.skip(outcome.reason)
    assert [outcome.reason for outcome in outcomes] == [None] * 3 * len(models)
    assert all(o.is_right and o.baseline.pinned for o in outcomes)


def test_resnet_sees_a_cat_and_an_espresso():
    (outputs,) = ROOT.glob("baselines/resnet18/outputs-*.npz")
    cat, cup, _ = (sample["logits"].argmax() for sample in read_series(outputs))
    assert (cat, cup) == (285, 967)


def test_without_a_network_the_generated_model_still_runs(ours):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(ours.root / "empty")}
    done = ours.cli("run", "--only", "drift", "--json", "r.json", **offline)
    assert done.returncode == 3
    for cell in ours.json("r.json")["cells"]:
        if cell["model"] in ("convnet", "decoder"):
            assert cell["status"] == "ok"
        else:
            assert cell["status"] == "unavailable" and "could not download" in cell["reason"]
