"""What fails a comparison, and how that is reported, on made-up outcomes."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from inferpace.cells import Cell
from inferpace.drift.findings import Drift, Fault, Flaw
from inferpace.errors import CellFailure, Exit, Status
from inferpace.estimates import Estimate
from inferpace.metrics import METRICS
from inferpace.reports.junit import to_junit
from inferpace.reports.markdown import to_markdown
from inferpace.results.comparison import Comparison
from inferpace.results.outcome import Outcome
from inferpace.results.pairing import Finding, Pair
from inferpace.verdicts import Change, Verdict
from inferpace.workers.trial import Readings, Trial
from inferpace.workflows import duel
from inferpace.workflows.matching import Match

CELL = Cell("<img src=x>|*m*\x1b", "opencv", "CPU")


def side(status="ok", used=0.0, **sizes):
    flaws = tuple(Flaw(name, Fault.VALUES, "max_abs", size, 1e-5) for name, size in sizes.items())
    trial = Trial(CELL, drift=Drift(flaws=flaws, used={"y": used}))
    if status not in ("ok", "drifted"):
        trial.failure = CellFailure(Status(status), "why")
    reason = None if status == "ok" else "why"
    return Outcome(trial, Status(status), reason, {"drift_max_abs": Estimate(used)}, ())


@pytest.mark.parametrize(
    ("base", "head", "finding", "fails"),
    [
        (side(), side(used=0.05), None, False),
        (side(), side(used=0.9), Finding.MOVED, False),
        (side(), side("drifted", y=1), Finding.NEW_FAULT, True),
        (side("drifted", y=1), side(), Finding.MENDED, False),
        (side("drifted", y=1), side("drifted", y=2), Finding.SHARED_FAULT, False),
        (side("drifted", y=1), side("drifted", y=2.1), Finding.NEW_FAULT, True),
        (side("drifted", y=1), side("drifted", y=1, z=0.1), Finding.NEW_FAULT, True),
        (side("crashed"), side("crashed"), Finding.SHARED_FAULT, False),
        (side("crashed"), side("drifted", y=1), Finding.NEW_FAULT, True),
        (side(), side("unsupported"), Finding.STOPPED, True),
        (side("drifted", y=1), side("unavailable"), Finding.STOPPED, True),
        (side("unsupported"), side("unsupported"), Finding.NOT_RUN, False),
        (side("unsupported"), side(), Finding.STARTED, False),
        (side(), side("known"), Finding.KNOWN, False),
        (None, side(), Finding.ADDED, False),
        (None, side("timeout"), Finding.NEW_FAULT, True),
        (side(), None, Finding.REMOVED, False),
    ],
)
def test_what_fails_the_gate(base, head, finding, fails):
    pair = Pair(CELL, base, head)
    assert (pair.finding, pair.failed) == (finding, fails)
    assert bool(list(pair.remarks())) == bool(finding)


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
    match = Match(CELL, Trial(CELL), Trial(CELL), (), budget)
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
    pairs = [Pair(CELL, side(), side()), Pair(CELL, side(), side(), slower)]
    return Comparison("a", "b", pairs, ["n ran on no backend"], "box", Path("record"))


def test_a_failure_wins_over_no_answer(report):
    assert report.exit is Exit.FAULT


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
