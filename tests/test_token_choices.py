"""The verdict on a decoder's choices of tokens, and the pace at which sides take their steps."""

import numpy as np
import pytest

from inferpace.drift.token_choices import Choices, judge_choices
from inferpace.drift.tolerance import Tolerance
from inferpace.estimates import mean_of_groups, share_of_groups
from inferpace.runner.rhythm import StepRhythm

pytestmark = pytest.mark.scripted

BOUNDS = Tolerance(kl=0.05, disagreement=0.1)


def text(shares, other, flips=0):
    """32 positions, at each of which two runs give these probabilities."""
    tokens = np.zeros(32, int)
    expected = {"logits": np.log([shares] * 32) + 7, "top_token": tokens}
    return Choices.of(
        expected, {"logits": np.log([other] * 32), "top_token": np.arange(32) < flips}
    )


def test_the_figures_are_those_of_the_formulas():
    drift = judge_choices([text([0.5, 0.25, 0.25], [0.25, 0.25, 0.5], flips=8)] * 2, BOUNDS)
    values = {name: figure.value for name, figure in drift.figures.items()}
    wanted = {"drift_kl": 0.25 * np.log(2), "drift_disagreement": 0.25, "perplexity": 4}
    assert values == pytest.approx(wanted)
    assert "perplexity 2.00 → 4.00 (+100%)" in drift.answers
    assert [mismatch.aspect for mismatch in drift.mismatches] == ["kl", "disagreement"]


def test_one_prompt_earns_no_pass_and_neither_does_one_bad_prompt_among_good_ones():
    good, bad = text([0.6, 0.3, 0.1], [0.61, 0.29, 0.1]), text([0.6, 0.3, 0.1], [0.3, 0.6, 0.1], 20)
    assert not judge_choices([good] * 8, BOUNDS).unchecked
    for texts in ([good], [good] * 7 + [bad]):
        drift = judge_choices(texts, BOUNDS)
        assert not drift.mismatches and "give more --prompts" in drift.unchecked[0]


def test_intervals_hold_although_the_positions_of_a_prompt_are_alike():
    random, trials, misses = np.random.default_rng(0), 150, np.zeros(2)
    for _ in range(trials):
        difficulty = random.gamma(2, 0.5, (8, 1))
        means = mean_of_groups(list(difficulty * random.exponential(1, (8, 32))))
        shares = share_of_groups(list(random.random((8, 32)) < 0.1 * difficulty))
        misses += [means.high < 1, shares.high < 0.1]
    assert (misses / trials < 0.11).all()


@pytest.mark.parametrize(("quickest", "slowest"), [(1e-4, 2e-4), (1e-4, 1), (0.02, 0.03), (1, 2)])
def test_no_burst_of_steps_ends_by_the_clock_and_the_turns_cover_a_pass(quickest, slowest):
    rhythm = StepRhythm(quickest, slowest, 31)
    turn, windows = rhythm.turn(0), [rhythm.window(0.1, call) for call in (quickest, slowest)]
    assert not any(burst.seconds for burst in (turn, *windows)) and not rhythm.warm_up(1)
    assert [window.at_least % 31 for window in windows] == [0, 0]
    assert rhythm.turns_for(2) * (turn.at_least + turn.lead_in) >= 31
