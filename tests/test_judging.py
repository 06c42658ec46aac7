"""The pure side of drift: noise, tolerances and errors."""

from functools import partial

import numpy as np
import onnx
import pytest

import graphs
from inferpace.cells import Precision
from inferpace.drift.findings import Fault
from inferpace.drift.judging import judge
from inferpace.drift.noise import Jumps, OutputNoise
from inferpace.drift.padding import without_padding
from inferpace.drift.perturbing import perturbed
from inferpace.drift.tolerance import Tolerance, overridden, tolerance_for
from inferpace.models.onnx_rewriting import rewrite_weights
from inferpace.suite.checks import ToleranceRule

pytestmark = pytest.mark.scripted


def verdict(expected, actual, **bounds):
    pair = {"y": np.array(expected)}, {"y": np.array(actual)}
    return judge([pair], {"y": Tolerance(**bounds)}, Precision.F32)


def bound(noise, low, high, precision=Precision.F32, rules=()):
    return overridden(
        tolerance_for(OutputNoise("float32", noise, low, high), precision), "y", precision, rules
    )


def test_figures_are_the_textbook_ones():
    figures = verdict([3.0, 4.0], [4.0, 3.5], max_abs=2).figures
    assert figures["drift_max_abs"].value == 1
    assert figures["drift_mean_abs"].value == 0.75
    assert figures["drift_cosine"].value == pytest.approx(1 - 26 / (5 * np.hypot(4, 3.5)))


def test_one_wrong_item_is_not_hidden_by_its_batch():
    expected = np.random.RandomState(0).normal(size=(200, 16))
    actual = expected.copy()
    actual[7] *= -1
    assert verdict(expected, actual, cosine=0.05).fault is Fault.VALUES


@pytest.mark.parametrize(
    ("expected", "actual", "fault"),
    [
        ([1, -np.inf], [1, -np.inf], None),
        ([1, -np.inf], [1, np.inf], Fault.NOT_FINITE),
        ([1, 2.0], [1, np.inf], Fault.NOT_FINITE),
        ([1, np.nan], [np.nan, np.nan], Fault.NOT_FINITE),
        ([[1.0, 2]], [1.0, 2], Fault.SHAPE),
        ([], [], None),
    ],
)
def test_shapes_and_finiteness_come_before_any_tolerance(expected, actual, fault):
    assert verdict(expected, actual, max_abs=1e30).fault is fault


def test_large_integers_must_be_equal():
    assert verdict([2**60], [2**60 + 1], disagreement=0).fault is Fault.VALUES


def test_the_tolerance_is_32_times_the_noise_and_at_least_32_units():
    assert bound(1e-6, -1, 1).max_abs == 32e-6
    assert bound(0, -1, 1).max_abs == 32 * 2**-23


def test_no_noise_excuses_an_error_of_the_values_own_size():
    expected, wide = np.linspace(1, 2, 16), bound(0.1, 1, 2)
    for factor, fault in ((1.005, None), (1.02, Fault.VALUES)):
        pair = {"y": expected}, {"y": expected * factor}
        assert judge([pair], {"y": wide}, Precision.F32).fault is fault


def test_a_rule_for_one_precision_leaves_the_others_alone():
    rules = [ToleranceRule(precision="bf16", max_abs=5)]
    assert bound(1e-6, -1, 1, Precision.BF16, rules).max_abs == 5
    assert bound(1e-6, -1, 1, Precision.F32, rules).max_abs == 32e-6


def test_a_nudge_moves_fractions_by_two_units_and_spares_whole_numbers():
    random = np.random.RandomState(0)
    fractions = np.full(100, 1.5, np.float32)
    runs = [perturbed(fractions, 2, np.random.RandomState(0), run) for run in range(4)]
    assert np.array_equal(np.mean(runs, axis=0, dtype=np.float64), fractions)
    assert set(perturbed(fractions, 2, random) - fractions) == {-(2**-22), 2**-22}
    whole = np.array([0, 1, -10000], np.float32)
    assert np.array_equal(perturbed(whole, 2, random), whole)


def test_the_scale_of_an_8_bit_input_is_nudged_in_its_place(tmp_path):
    onnx.save(graphs.pixels(), tmp_path / "pixels.onnx")
    nudge = partial(perturbed, ulps=2, random=np.random.RandomState(0))
    moved = onnx.load(rewrite_weights(tmp_path / "pixels.onnx", nudge, tmp_path))
    (top,) = (onnx.numpy_helper.to_array(t) for t in moved.graph.initializer if t.name == "top")
    assert 0 < abs(top - 255) < 1e-4


@pytest.mark.parametrize(("mask", "left"), [("attention_mask", 0), ("padding_mask", 9)])
def test_only_a_conventional_mask_hides_padding(mask, left):
    outputs = {"y": np.array([[[1.0], [9.0]]])}
    ((expected, _),) = without_padding([(outputs, outputs)], [{mask: np.array([[1, 0]])}])
    assert expected["y"].ravel().tolist() == [1, left]


def test_larger_jumps_make_a_wider_tolerance():
    small, large = (Tolerance(max_abs=1e-3, jumps=Jumps(0.01, size)) for size in (1, 50))
    assert small.is_within(large) and large.is_within(small, slack=100)
    assert not large.is_within(small, slack=10)
