import json
from functools import partial

import numpy as np
import pytest

import graphs
from graphs import MASKS, detector, framed, masked
from inferpace.commands.baseline import status
from inferpace.errors import InputError
from inferpace.inputs.given import Recipe
from inferpace.plan import originals
from inferpace.results.maintenance import PinState
from inferpace.suite.project import Project

pytestmark = pytest.mark.scripted

GENERATOR = """
    import numpy as np

    def make():
        yield {"x": np.linspace(-1, 1, 32)[None] + float(open("offset").read())}
"""


def state():
    return status(Project.find(), []).pins[0].state


def test_status_follows_the_model_and_its_inputs(work):
    work.single(graphs.dense())
    assert state() is PinState.MISSING
    work.pin()
    assert state() is PinState.PINNED
    work.single(graphs.dense(seed=1))
    assert state() is PinState.MODEL_CHANGED
    assert "beyond the old pin's tolerance" in work.pin()[0].details[-1]
    assert len(list(work.root.glob("baselines/m/*"))) == 3
    work.single(graphs.dense(seed=1), keys="seed = 1")
    assert state() is PinState.INVALID


def test_pinning_again_changes_no_byte(work):
    work.single(graphs.dense())
    work.pin()
    before = work.contents()
    work.pin()
    assert work.contents() == before


def test_a_run_without_a_pin_says_so_and_writes_none(work):
    work.single(graphs.dense())
    assert "inferpace baseline pin m" in work.outcome().notes[0]
    assert not (work.root / "baselines").exists()


def test_stored_inputs_cover_another_machines_rounding_but_no_real_change(work):
    work.write("inputs.py", GENERATOR)
    work.write("offset", "0")
    work.single(graphs.dense(), keys="generate = 'inputs.py:make'")
    work.pin()
    work.write("offset", "0.004")
    assert work.outcome().is_right
    work.write("offset", "0.5")
    with pytest.raises(InputError, match="'x' no longer matches its pin"):
        work.outcome()


def test_other_inputs_on_the_command_line_get_a_baseline_of_their_own(work):
    work.single(graphs.dense())
    work.pin()
    np.save("x.npy", np.full((1, 32), 0.5))
    outcome = work.outcome("m", inputs=work.root / "x.npy")
    assert outcome.is_right
    assert not outcome.baseline.pinned


def test_a_damaged_or_newer_pin_is_refused(work):
    work.single(graphs.dense())
    work.pin()
    (outputs,) = work.root.glob("baselines/m/outputs-*")
    outputs.write_bytes(outputs.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        work.outcome()
    manifest = work.json("baselines/m/pin.json")
    work.write("baselines/m/pin.json", json.dumps(manifest | {"format": 2}))
    with pytest.raises(InputError, match="Upgrade inferpace"):
        work.outcome()


def test_a_mistake_in_one_model_pins_none(work):
    work.write("cut.onnx", graphs.dense().SerializeToString()[:999])
    work.single(graphs.dense(), keys="[models.cut]\npath = 'cut.onnx'")
    with pytest.raises(InputError, match="truncated"):
        work.pin()
    assert not (work.root / "baselines").exists()


def as_first_pinned(work, made_up_by_type=False):
    """Pin `m`, and leave of the pin what the first format had."""
    with pytest.MonkeyPatch.context() as patch:
        if made_up_by_type:
            patch.setattr(originals, "Recipe", partial(Recipe, by_role=False))
        work.pin()
    manifest = work.json("baselines/m/pin.json")
    for key in ("noise_sha256", "orderings", "keys_sha256", "audit", "warnings", "made_up"):
        del manifest[key]
    for output in manifest["outputs"].values():
        for key in ("peak", "dispute", "scatter", "size_varies", "coarse_jumps"):
            del output[key]
    work.write("baselines/m/pin.json", json.dumps(manifest))
    next(work.root.glob("baselines/m/noise-*")).unlink()


def test_an_old_pin_of_an_unchanged_model_gets_what_it_lacks_and_stays_as_it_is(work):
    work.write("v.onnx", detector(1.0002))
    work.single(detector(), keys="[models.v]\npath = 'v.onnx'\nvariant_of = 'm'")
    as_first_pinned(work)
    pinned = {path: text for path, text in work.contents().items() if "baselines" in path.parts}
    outcome = work.outcome("m")
    assert outcome.is_right and outcome.baseline.pinned and outcome.baseline.audit.witnesses
    assert "renew it with `inferpace baseline pin m`" in outcome.notes[0]
    assert work.outcome("v").status == "drifted"
    assert pinned.items() <= work.contents().items()


@pytest.mark.parametrize(
    ("before", "after", "keys"),
    [
        (masked(0, MASKS["one value"]), masked(1, MASKS["one value"]), ""),
        (detector(), detector(0), "precision = 'bf16'"),
    ],
)
def test_an_old_pin_of_a_changed_model_is_helped_by_its_outputs(work, before, after, keys):
    work.single(before, keys=keys)
    as_first_pinned(work)
    work.write("m.onnx", after)
    assert work.outcome().status == "drifted"


def test_an_old_pin_keeps_its_inputs_and_says_that_they_are_weak(work):
    work.single(framed())
    as_first_pinned(work, made_up_by_type=True)
    outcome = work.outcome()
    assert outcome.is_right and "may not exercise the model" in outcome.notes[0]
    assert state() is PinState.PINNED
