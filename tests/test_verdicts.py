"""The statistics, on seeded simulations that look after every pair as the real thing does."""

import math

import numpy as np
import pytest

from inferpace import metrics
from inferpace.errors import InputError
from inferpace.suite.thresholds import parse_thresholds, threshold_for
from inferpace.verdicts import FEWEST_PAIRS, Verdict, judge_change

pytestmark = pytest.mark.scripted

MOST_PAIRS = 60
ALARMS = (Verdict.WORSE, Verdict.BETTER)


def two_modes(random, size):
    """Each process is, by chance, 15% slower or not. Trimmed means raise false alarms on this."""
    slow = random.randint(0, 2, (2, size))
    return 0.14 * (slow[0] - slow[1]) + random.normal(0, 0.002, size)


NOISES = {
    "calm": lambda random, size: random.normal(0, 0.01, size),
    "noisy": lambda random, size: random.normal(0, 0.026, size),
    "outliers": lambda random, size: 0.012 * random.standard_cauchy(size),
    "two modes": two_modes,
    "hopeless": lambda random, size: random.normal(0, 0.5, size),
}


def settle(ratios, tests=1):
    for count in range(FEWEST_PAIRS, len(ratios) + 1):
        change = judge_change(ratios[:count], 0.03, tests)
        if change.verdict is not Verdict.UNSURE:
            break
    return change


def simulate(noise, runs, shift=0.0, tests=1):
    random = np.random.RandomState(0)
    series = (math.log1p(shift) + NOISES[noise](random, MOST_PAIRS) for _ in range(runs))
    return [settle(ratios.tolist(), tests) for ratios in series]


def share(changes, *verdicts):
    return np.mean([change.verdict in verdicts for change in changes])


@pytest.mark.parametrize("noise", NOISES)
def test_equal_sides_alarm_in_at_most_one_report_in_a_hundred(noise):
    assert share(simulate(noise, 600), *ALARMS) <= 0.01


@pytest.mark.parametrize("noise", ["outliers", "two modes"])
def test_the_bound_holds_for_a_whole_report_of_200_cells(noise):
    alarms = [change.verdict in ALARMS for change in simulate(noise, 200 * 25, tests=200)]
    assert not any(alarms)


@pytest.mark.parametrize("tests", [1, 3, 200])
def test_the_bound_holds_exactly_under_the_worst_noise(tests):
    """Noise far beyond the threshold makes each ratio a coin toss. Follow every path."""
    chances, alarm = {0: 1.0}, 0.0
    for count in range(1, 150):
        chances = {
            wins: (chances.get(wins, 0) + chances.get(wins - 1, 0)) / 2 for wins in range(count + 1)
        }
        for wins in range(count, count // 2, -1):
            ratios = [1.0] * wins + [-1.0] * (count - wins)
            if judge_change(ratios, 0.03, tests).verdict is not Verdict.WORSE:
                break
            alarm += chances.pop(wins)
    assert 0.002 < 2 * alarm * tests <= 0.01


@pytest.mark.parametrize("noise", ["calm", "noisy", "outliers"])
def test_five_percent_is_found_and_no_change_is_called_the_same(noise):
    assert share(simulate(noise, 300, shift=0.05), Verdict.WORSE) >= 0.95
    assert share(simulate(noise, 300, shift=1 / 1.05 - 1), Verdict.BETTER) >= 0.95
    assert share(simulate(noise, 300), Verdict.SAME) >= 0.99


def test_a_plain_answer_comes_early():
    assert settle([0.001] * 50).pairs == 6
    assert settle([0.7] * 50).pairs == 9
    assert settle([0.7] * 50, tests=1200).pairs <= 20


def test_hopeless_noise_stays_unsure():
    assert share(simulate("hopeless", 100), Verdict.UNSURE) >= 0.95


def test_outliers_move_neither_the_ratio_nor_the_verdict():
    change = settle([5.0, -5.0] + [math.log(1.01)] * 30)
    assert (change.verdict, change.ratio) == (Verdict.SAME, pytest.approx(1.01))


def test_thresholds_have_defaults_floors_and_an_order():
    general, memory = parse_thresholds(["5 %"]), parse_thresholds(["Memory=0.02"])
    assert threshold_for(metrics.LATENCY, 1, []) == 0.03
    assert threshold_for(metrics.LATENCY, 1, [memory, general]) == 0.05
    assert threshold_for(metrics.MEMORY, 1e9, [general]) == 0.1
    assert threshold_for(metrics.MEMORY, 1e9, [memory, general]) == 0.02
    assert threshold_for(metrics.MEMORY, 1e9, [general, {"memory": 0.5}]) == 0.5
    assert threshold_for(metrics.MEMORY, 1e7, []) == 0.5
    assert threshold_for(metrics.COMPILE, 0.005, []) == 2


@pytest.mark.parametrize("text", ["1.1", "0", "-3%", "fast", "nan", "drift=3%"])
def test_an_unclear_threshold_is_refused(text):
    with pytest.raises(InputError):
        parse_thresholds([text])
