"""When a comparison stops, and how it is reported, on made-up outcomes."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from inferpace.cells import Cell
from inferpace.drift.findings import TASK, Drift, ErrorFigure
from inferpace.errors import ExitCode
from inferpace.metrics import METRICS
from inferpace.progress import Progress
from inferpace.report.junit import to_junit
from inferpace.report.markdown import to_markdown
from inferpace.results.cell import Finding
from inferpace.results.comparison import ComparisonResult
from inferpace.runner import comparing
from inferpace.runner.cell_run import Readings
from inferpace.runner.concluding import conclude
from inferpace.runner.findings import find
from inferpace.runner.plans import ComparisonPlan
from inferpace.verdicts import Change, Verdict
from scripted import made_up

pytestmark = pytest.mark.scripted

CELL = Cell("<img src=x>|*m*\x1b", "opencv", "CPU")


def side(used=0.0):
    return made_up(CELL, Drift(figures={"drift_max_abs": ErrorFigure(used, 1)}, used={"y": used}))


def compared(base, head, **changes):
    plan = ComparisonPlan(CELL, base.run.plan, head.run.plan, (), 60)
    return conclude(plan, base, head, changes, find(base, head, shares_drift=False, obstacle=None))


def test_drift_that_moves_beyond_rounding_is_shown_and_passes():
    still, moved = (compared(side(), side(used)) for used in (0.05, 0.9))
    assert (still.finding, still.remarks) == (None, ())
    assert (moved.finding, moved.failed) == (Finding.MOVED, False)
    assert "went from 0 to 0.9" in moved.remarks[0]


def test_drift_that_moves_is_shown_by_a_figure_that_both_sides_have():
    def detector(used, *figures):
        errors = dict.fromkeys(figures, ErrorFigure(used, 1))
        return made_up(CELL, Drift(figures=errors, used={TASK: used}))

    # Only the head has an output that is judged element by element.
    head = detector(0.9, "drift_score", "drift_max_abs")
    assert "went from 0 to 0.9" in compared(detector(0, "drift_score"), head).remarks[0]
    assert compared(detector(0), head).finding is None


def scripted_comparison(monkeypatch, ratios, budget=60):
    """Rounds that give head ÷ base for each metric in turn from `ratios`, a second each."""
    played, like = [], side().run

    def play(runs, wanted, *_, cold):
        now = {m.name: ratios[m.name][len(played) % len(ratios[m.name])] for m in wanted}
        runs[0].rounds.append(Readings(dict.fromkeys(now, 1e9)))
        runs[1].rounds.append(Readings({name: 1e9 * ratio for name, ratio in now.items()}))
        runs[0].effective = runs[1].effective = like.effective
        played.append(now)

    monkeypatch.setattr(comparing, "play_round", play)
    monkeypatch.setattr(comparing, "monotonic", lambda: len(played))
    plan, wanted = (
        ComparisonPlan(CELL, like.plan, like.plan, (), budget),
        [*map(METRICS.get, ratios)],
    )
    return comparing.compare_cell(plan, wanted, len(ratios), Progress(), "box").result, played


def test_noisy_compile_times_do_not_keep_a_comparison_going(monkeypatch):
    pair, played = scripted_comparison(monkeypatch, {"latency": [1], "compile": [0.5, 1, 1.9]})
    assert (len(played), pair.summary, pair.open_questions) == (6, "same", [])


def test_memory_that_looks_worse_is_followed_to_a_verdict(monkeypatch):
    pair, played = scripted_comparison(monkeypatch, {"latency": [1], "memory": [2]})
    assert pair.metrics_that_are(Verdict.WORSE) == ["memory"]
    assert list(played[-1]) == ["memory"]


def test_memory_that_looks_better_is_not_called_the_same(monkeypatch):
    assert scripted_comparison(monkeypatch, {"memory": [0.5]})[0].summary == "better"


def test_the_budget_ends_a_comparison_that_stays_unsure(monkeypatch):
    pair, played = scripted_comparison(monkeypatch, {"latency": [0.8, 1.25]}, budget=30)
    assert (len(played), pair.open_questions, pair.failed) == (30, ["latency"], False)


@pytest.fixture
def report():
    slower = {"latency": Change(1.05, 1.04, 1.06, Verdict.WORSE, 0.03, 12)}
    pairs = [compared(side(), side()), compared(side(), side(), **slower)]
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
    assert "latency is worse: 5.0% slower [4.0%, 6.0%]" in suite[1][0].text
