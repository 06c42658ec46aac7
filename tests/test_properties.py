"""What must hold for any shape, any pair of outputs and any timings."""

import json
import math
from dataclasses import asdict
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from inferpace.cells import Precision
from inferpace.drift.findings import Fault
from inferpace.drift.judging import judge
from inferpace.drift.noise import Noise
from inferpace.drift.tolerance import Tolerance, tolerance_for
from inferpace.errors import InputError
from inferpace.estimates import estimate, log_ratio, tails
from inferpace.suite.shapes import format_shapes, parse_shapes
from inferpace.tensors import BLOCK
from inferpace.verdicts import Verdict, judge_change

SHAPES = st.dictionaries(
    st.from_regex(r"[\w:/.]+", fullmatch=True),
    st.lists(st.integers(1, 10**6), max_size=5).map(tuple),
    min_size=1,
)
DTYPES = st.sampled_from(["f2", "f4", "f8", "?", "i1", "u1", "i4", "i8", "u8"])
MODEST = st.floats(-1024, 1024, width=32)
RATIOS = st.lists(st.floats(-0.2, 0.2), min_size=1, max_size=40)
SHIFTED = st.builds(lambda ratios, by: [r / 4 + by for r in ratios], RATIOS, st.floats(-0.1, 0.1))


@st.composite
def pairs(draw, dtypes=DTYPES, elements=None, least=0):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=least, max_side=9))
    each = arrays.arrays(draw(dtypes), shape, elements=elements)
    return draw(each), draw(each)


def drift(expected, actual, tolerance=None):
    pair = {"y": np.asarray(expected)}, {"y": np.asarray(actual)}
    return judge([pair], {"y": tolerance or Tolerance()}, Precision.F32)


def figures(expected, actual):
    return {name: figure.value for name, figure in drift(expected, actual).figures.items()}


def default_tolerance(baseline):
    output = Noise.assumed([{"y": baseline}]).outputs["y"]
    return tolerance_for(output, Precision.F32)


@given(SHAPES, st.sampled_from(["", " ", " \t"]))
def test_shapes_survive_being_written_with_any_spacing(shapes, space):
    text = format_shapes(shapes)
    for mark in "[],":
        text = text.replace(mark, space + mark + space)
    assert parse_shapes(text).shapes == shapes


@given(st.text("x[]=,019 -?.٣²", max_size=14) | st.text())
def test_any_text_is_a_shape_or_is_refused(text):
    try:
        shapes = parse_shapes(text).shapes
    except InputError as error:
        assert text in str(error)
    else:
        assert all(size >= 0 for shape in shapes.values() for size in shape)
        assert not shapes or parse_shapes(format_shapes(shapes)).shapes == shapes


@given(pairs())
def test_any_output_agrees_with_itself(pair):
    found = drift(pair[0], pair[0].copy(), Tolerance(0, 0, 0, 0, nan=True))
    assert (found.mismatches, found.unchecked) == ((), ())
    assert not any(figure.value for figure in found.figures.values())


@pytest.mark.filterwarnings("error")
@given(pairs())
def test_no_difference_passes_a_bound_of_zero_and_every_figure_can_be_stored(pair):
    exact = drift(*pair, Tolerance(max_abs=0, nan=True))
    assert (exact.fault is None) == np.array_equal(*pair, equal_nan=True)
    found = drift(*pair, default_tolerance(pair[0]))
    json.dumps([found.used, [asdict(each) for each in found.figures.values()]], allow_nan=False)


@given(pairs(st.sampled_from(["i8", "u8"]), least=1))
def test_integers_of_any_size_are_compared_exactly(pair):
    gaps = [abs(a - b) for a, b in zip(*(each.ravel().tolist() for each in pair), strict=True)]
    found = figures(*pair)
    assert found["drift_max_abs"] == float(max(gaps))
    assert found["drift_disagreement"] == np.mean([gap > 0 for gap in gaps])


@given(pairs(st.just("f4"), MODEST, least=1), st.integers(-20, 20))
def test_errors_are_symmetric_ordered_and_follow_the_scale(pair, power):
    there, back = figures(*pair), figures(*pair[::-1])
    scaled = figures(*(each.astype(np.float64) * 2.0**power for each in pair))
    for name in ("drift_max_abs", "drift_mean_abs"):
        assert there[name] == back[name] == scaled[name] / 2.0**power
    assert there["drift_mean_abs"] <= there["drift_max_abs"]
    assert 0 <= there["drift_cosine"] == scaled["drift_cosine"] <= 2 + 1e-12


@given(pairs(st.just("f4"), MODEST, least=1))
def test_the_verdict_turns_exactly_at_the_largest_error(pair):
    assume(largest := figures(*pair)["drift_max_abs"])
    assert drift(*pair, Tolerance(max_abs=largest)).fault is None
    assert drift(*pair, Tolerance(max_abs=math.nextafter(largest, 0))).fault is Fault.VALUES


@pytest.mark.parametrize("shape", [(2 * BLOCK + 5,), (3, BLOCK + 7), (BLOCK // 4, 9)])
def test_figures_in_blocks_are_those_of_the_whole(shape):
    a, b = np.random.RandomState(0).normal(size=(2, *shape))
    x, y = (each.reshape(-1, shape[-1]) for each in (a, b))
    cosines = (x * y).sum(1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)
    gaps = np.abs(a - b)
    assert list(figures(a, b).values()) == pytest.approx(
        [gaps.max(), gaps.mean(), 1 - min(cosines)]
    )


@given(st.lists(st.floats(1e-6, 1e3), min_size=1, max_size=60), st.randoms())
def test_an_estimate_ignores_order_and_its_interval_covers_nine_in_ten(samples, random):
    found, count = estimate(samples), len(samples)
    shuffled = estimate(random.sample(samples, count))
    assert (found.value, found.low, found.high) == (shuffled.value, shuffled.low, shuffled.high)
    assert (found.low is None) == (count < 5)
    if count >= 5:
        assert found.low <= found.value <= found.high
        ranks = estimate(range(count))
        covered = sum(math.comb(count, below) for below in range(ranks.low + 1, ranks.high + 1))
        assert Fraction(covered, 2**count) >= Fraction(9, 10)


@given(arrays.arrays("f8", st.integers(662, 700), elements=st.floats(1e-6, 1)))
def test_tails_rise_from_the_median_to_the_slowest_call(calls):
    steps = [np.median(calls), *(each.value for each in tails(list(calls)).values()), calls.max()]
    assert len(steps) == 5 and steps == sorted(steps)


@given(st.lists(st.tuples(*[st.floats(1e-3, 1e3)] * 3), min_size=1))
def test_a_ratio_ignores_what_slows_both_sides_of_a_turn(turns):
    a, b, load = np.array(turns).T
    assert log_ratio(a * load, b * load) == pytest.approx(-log_ratio(b, a), abs=1e-9)


@given(SHIFTED, st.integers(1, 100))
def test_swapping_the_sides_mirrors_the_verdict(ratios, tests):
    there, back = (judge_change([sign * r for r in ratios], 0.03, tests) for sign in (1, -1))
    mirror = {Verdict.WORSE: Verdict.BETTER, Verdict.BETTER: Verdict.WORSE}
    assert back.verdict is mirror.get(there.verdict, there.verdict)
    assert there.ratio * back.ratio == pytest.approx(1)


@given(SHIFTED, st.floats(0, 1))
def test_worse_survives_a_further_slowdown_and_needs_more_in_a_larger_report(ratios, more):
    if judge_change(ratios, 0.03, 50).verdict is Verdict.WORSE:
        assert judge_change([r + more for r in ratios], 0.03, 1).verdict is Verdict.WORSE
    if (change := judge_change(ratios, 0.03, 1)).verdict is Verdict.SAME:
        assert 1 / 1.03 - 1e-12 <= change.low <= change.ratio <= change.high <= 1.03 + 1e-12
