"""The arithmetic of timing, on made-up timings."""

import numpy as np
import pytest

from inferpace.cells import Cell
from inferpace.clock import stamp_calls
from inferpace.errors import Status
from inferpace.estimates import Turn, estimate, tails
from inferpace.runner.cell_run import Readings
from inferpace.runner.ranking import ranked
from inferpace.worker.rates import steady_state
from scripted import made_up

pytestmark = pytest.mark.scripted

MS = 1_000_000


def test_the_loop_stamps_every_call_and_makes_the_fewest_asked():
    calls = []
    stamps = stamp_calls(lambda: calls.append(1), seconds=0, at_least=3)
    assert (len(calls), len(stamps)) == (3, 4)


@pytest.mark.parametrize("offset", [0, 1, 5])
def test_throughput_leaves_out_ramp_up_and_drain(offset):
    spans = []
    for lane in range(2):
        ends = [(50 + lane * offset + 10 * n) * MS for n in range(4)]
        spans += zip([0, *ends], ends, strict=False)
    steady = steady_state(spans, requests=2)
    assert (steady.each, steady.latency) == pytest.approx((0.005, 0.010))


def test_requests_that_only_queue_gain_nothing():
    spans = [(max(0, n - 3) * 10 * MS, (n + 1) * 10 * MS) for n in range(40)]
    steady = steady_state(spans, requests=4)
    assert (steady.each, steady.latency) == pytest.approx((0.010, 0.040), rel=0.02)


@pytest.mark.parametrize(
    ("count", "shown"), [(63, 0), (64, 1), (129, 1), (130, 2), (661, 2), (662, 3)]
)
def test_a_tail_needs_enough_calls(count, shown):
    assert len(tails([1.0] * count)) == shown


@pytest.mark.parametrize("count", [5, 9, 20])
def test_the_interval_holds_the_true_median_nine_times_in_ten(count):
    draws = np.random.RandomState(0).standard_cauchy((2000, count))
    held = np.mean([e.low <= 0 <= e.high for e in map(estimate, draws.tolist())])
    assert 0.9 <= held < 0.98


def test_few_processes_give_no_interval():
    assert estimate([1, 2, 3, 4]).low is None


def measured(latencies, status=Status.OK):
    rounds = [Readings({"latency": v}, turns={"latency": [Turn(v, 3)] * 2}) for v in latencies]
    return made_up(Cell("m", str(latencies), "CPU"), rounds=rounds).changed(status=status)


def test_the_fastest_must_be_right_and_a_close_one_is_tied():
    marks = ranked(
        [
            measured([1] * 5, Status.DRIFTED),
            measured([2, 2, 2, 2, 2.2]),
            measured([2.1] * 5),
            measured([2.3] * 5),
        ]
    )
    assert [(o.result.fastest, o.result.tied) for o in marks] == [(0, 0), (1, 0), (0, 1), (0, 0)]
    ratios = [o.result.to_fastest for o in marks]
    assert [one and one.value for one in ratios] == pytest.approx([0.5, None, 1.05, 1.15])
    assert (ratios[3].low, ratios[3].high) == pytest.approx((2.3 / 2.2, 1.15))
