"""When a comparison stops, and how it is reported, on made-up outcomes."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from inferpace.cells import Cell
from inferpace.drift.findings import Drift
from inferpace.errors import ExitCode, Status
from inferpace.estimates import Estimate
from inferpace.metrics import METRICS
from inferpace.plan.comparisons import ComparisonPlan
from inferpace.report.junit import to_junit
from inferpace.report.markdown import to_markdown
from inferpace.results.cell import Outcome
from inferpace.results.comparison import ComparisonResult
from inferpace.results.pairing import CellComparison
from inferpace.runner import comparing as duel
from inferpace.runner.cell_run import CellRun, Readings
from inferpace.runner.findings import Finding
from inferpace.verdicts import Change, Verdict

pytestmark = pytest.mark.scripted

CELL = Cell("<img src=x>|*m*\x1b", "opencv", "CPU")


def side(used=0.0):
    trial = CellRun(CELL, drift=Drift(used={"y": used}))
    return Outcome(trial, Status.OK, None, {"drift_max_abs": Estimate(used)}, ())


def test_drift_that_moves_beyond_rounding_is_shown_and_passes():
    still, moved = (CellComparison(CELL, side(), side(used)) for used in (0.05, 0.9))
    assert (still.finding, list(still.remarks())) == (None, [])
    assert (moved.finding, moved.failed) == (Finding.MOVED, False)
    assert "went from 0 to 0.9" in next(moved.remarks())


def scripted_duel(monkeypatch, ratios, budget=60):
    """Rounds that give head ÷ base for each metric in turn from `ratios`, a second each."""
    played = []

    def play(trials, wanted, *_):
        now = {m.name: ratios[m.name][len(played) % len(ratios[m.name])] for m in wanted}
        trials[0].rounds.append(Readings(dict.fromkeys(now, 1e9)))
        trials[1].rounds.append(Readings({name: 1e9 * ratio for name, ratio in now.items()}))
        played.append(now)

    monkeypatch.setattr(duel, "play_round", play)
    monkeypatch.setattr(duel, "monotonic", lambda: len(played))
    monkeypatch.setattr(Outcome, "of", lambda trial: side())
    match = ComparisonPlan(CELL, CellRun(CELL), CellRun(CELL), (), budget)
    pair = duel.duel(match, [METRICS[name] for name in ratios], len(ratios), lambda _: None)
    return pair, played


def test_noisy_compile_times_do_not_keep_a_comparison_going(monkeypatch):
    pair, played = scripted_duel(monkeypatch, {"latency": [1], "compile": [0.5, 1, 1.9]})
    assert (len(played), pair.summary, pair.open_questions) == (6, "same", [])


def test_memory_that_looks_worse_is_followed_to_a_verdict(monkeypatch):
    pair, played = scripted_duel(monkeypatch, {"latency": [1], "memory": [2]})
    assert pair.metrics_that_are(Verdict.WORSE) == ["memory"]
    assert list(played[-1]) == ["memory"]


def test_memory_that_looks_better_is_not_called_the_same(monkeypatch):
    assert scripted_duel(monkeypatch, {"memory": [0.5]})[0].summary == "better"


def test_the_budget_ends_a_comparison_that_stays_unsure(monkeypatch):
    pair, played = scripted_duel(monkeypatch, {"latency": [0.8, 1.25]}, budget=30)
    assert (len(played), pair.open_questions, pair.failed) == (30, ["latency"], False)


@pytest.fixture
def report():
    slower = {"latency": Change(1.05, 1.04, 1.06, Verdict.WORSE, 0.03, 12)}
    pairs = [CellComparison(CELL, side(), side()), CellComparison(CELL, side(), side(), slower)]
    return ComparisonResult("a", "b", pairs, ["n ran on no backend"], "box", Path("record"))


def test_a_failure_wins_over_no_answer(report):
    assert report.exit_code is ExitCode.FAULT


def test_markdown_puts_failures_first_and_keeps_names_as_text(report):
    text = to_markdown(report)
    rows = [line for line in text.splitlines() if line.startswith("|")]
    assert "**worse**" in rows[2] and "+5.0%" in rows[2] and "same" in rows[3]
    assert r"&lt;img src=x&gt;\|\*m\*" in rows[2] and "<img" not in text


def test_junit_counts_failures_and_missing_answers(report):
    (suite,) = ElementTree.fromstring(to_junit(report))
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert suite[1].get("classname") == "<img src=x>|*m*"
    assert "latency is worse: +5.0% [+4.0%, +6.0%]" in suite[1][0].text
