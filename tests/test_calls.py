"""Which calls are made and counted: of slow models, of models that stall, and of many samples."""

import math
from collections import Counter
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import graphs
import scripted
from inferpace.backends.types import Concurrency
from inferpace.progress import Progress
from inferpace.runner import comparing
from inferpace.runner.rhythm import Rhythm
from inferpace.system import load
from inferpace.verdicts import Verdict, judge_mean_change
from inferpace.worker.probe import Probe
from scripted import ScriptedBackend

pytestmark = pytest.mark.scripted


def lasting(monkeypatch, seconds_of):
    """A process's calls take `seconds_of(nodes, number)`. Returns the count of calls by nodes."""
    calls, clock = Counter(), [0.0]

    def time_calls(self, seconds, at_least, first, lead_in):
        nodes, times = len(self._model.graph.node), []
        while len(times) < at_least + lead_in or sum(times) < seconds:
            calls[nodes] += 1
            self.calls = getattr(self, "calls", 3) + 1
            times.append(seconds_of(nodes, self.calls))
        clock[0] += sum(times)
        return [round(1e9 * one) for one in times[lead_in:]]

    def time_pipeline(self, seconds, waves, first):
        clock[0] += seconds
        return {"seconds": 1, "inferences": 100, "latency": 0.02}

    monkeypatch.setattr(ScriptedBackend, "time_calls", time_calls)
    monkeypatch.setattr(ScriptedBackend, "time_pipeline", time_pipeline)
    monkeypatch.setattr(ScriptedBackend, "hold_samples", lambda *_: seconds_of(1, 1))
    for module in (comparing, scripted.turns):
        monkeypatch.setattr(module, "monotonic", lambda: clock[0])
    return calls


def compared(work, only, **options):
    files = [work.write(f"{nodes}.onnx", graphs.chain(nodes)) for nodes in (1, 2)]
    (cell,) = work.compare(*files, backends="opencv", only=only, **options).cells
    return cell


def test_a_slow_model_gets_few_calls_and_a_budget_that_suits_it(work, monkeypatch):
    calls = lasting(monkeypatch, lambda nodes, _: 10 if nodes == 1 else 12)
    assert compared(work, "latency").summary == "worse"
    assert calls[1] == calls[2] <= 30


def test_a_stated_budget_holds_for_a_slow_model_too(work, monkeypatch):
    lasting(monkeypatch, lambda nodes, _: 10 if nodes == 1 else 12)
    assert compared(work, "latency", budget=120).summary == "unsure"


def test_the_progress_gives_the_time_left(work, monkeypatch):
    said = []
    monkeypatch.setattr(Progress, "detail", lambda _, remark: said.append(remark))
    lasting(monkeypatch, lambda *_: 0.2)
    compared(work, "latency")
    assert "1 pair, at most 296 s left" in said


def test_the_time_left_does_not_grow_when_a_later_call_is_slower(work, monkeypatch):
    said, calls = [], count(1)
    monkeypatch.setattr(Progress, "detail", lambda _, remark: said.append(remark))
    lasting(monkeypatch, lambda *_: 0.2)
    monkeypatch.setattr(ScriptedBackend, "hold_samples", lambda *_: 0.2 + next(calls) / 100)
    compared(work, "latency")
    left = [int(remark.split()[-3]) for remark in said]
    assert len(left) > 2 and left == sorted(left, reverse=True)


@pytest.mark.parametrize(("streams", "verdict"), [((2, 2), Verdict.WORSE), ((2, 3), Verdict.SAME)])
def test_single_waves_count_only_between_sides_that_fill_alike(work, monkeypatch, streams, verdict):
    def nodes(backend):
        return len(backend._model.graph.node)

    def open_pipeline(self):
        return {"method": "scripted", "requests": 3, "streams": streams[nodes(self) - 1]}

    lasting(monkeypatch, lambda *_: 0.2)
    monkeypatch.setattr(ScriptedBackend, "open_pipeline", open_pipeline)
    monkeypatch.setattr(ScriptedBackend, "time_wave", lambda self, _: nodes(self))
    cell = compared(work, "throughput")
    assert cell.changes["throughput_async"].verdict is verdict
    assert cell.head.metrics["throughput_async"].value == pytest.approx(0.01)


@pytest.mark.parametrize(("call", "every"), [(0.001, 20), (0.001, 200), (0.01, 30), (0.2, 20)])
def test_a_stall_in_a_few_calls_is_never_the_same_throughput(work, monkeypatch, call, every):
    def seconds_of(nodes, number):
        return call * (every if nodes == 2 and number % every == 0 else 1)

    lasting(monkeypatch, seconds_of)
    changes = compared(work, "latency,throughput").changes
    assert changes["latency"].verdict is Verdict.SAME
    allowed = [Verdict.WORSE] if call < 0.05 else [Verdict.WORSE, Verdict.UNSURE]
    assert changes["throughput_sync"].verdict in allowed


def test_stalls_of_the_machine_on_both_sides_give_no_alarm_and_seldom_withhold_a_verdict():
    random, verdicts = np.random.RandomState(0), Counter()
    for _ in range(300):
        typical = random.normal(0, 0.015, 40)
        whole = typical + random.normal(0, 0.12, 40)
        looks = (judge_mean_change(typical[:n], whole[:n], 0.03, 1).verdict for n in range(6, 41))
        verdicts[next((one for one in looks if one is not Verdict.UNSURE), Verdict.UNSURE)] += 1
    assert verdicts[Verdict.WORSE] + verdicts[Verdict.BETTER] <= 3
    assert verdicts[Verdict.SAME] >= 280


def test_stalls_in_a_minority_of_pairs_make_the_ratio_look_worse():
    change = judge_mean_change([0] * 6, [0, 0, 0, 0, math.log(2), math.log(2)], 0.03, 1)
    assert change.verdict is Verdict.UNSURE and change.looks_worse and not change.is_near_one


def test_stalls_that_end_are_better_and_outweigh_a_slower_typical_call():
    change = judge_mean_change([math.log(1.05)] * 20, [math.log(0.5)] * 20, 0.03, 1)
    assert (change.verdict, change.ratio) == (Verdict.BETTER, pytest.approx(0.5))


@pytest.mark.parametrize("call", [1e-5, 0.004, 0.3])
def test_the_turns_go_through_all_samples_and_not_by_the_clock(call):
    rhythm = Rhythm(call, call, samples=7)
    turns = [rhythm.turn(number) for number in range(rhythm.turns_for(2))]
    seen = {(turn.first + offset) % 7 for turn in turns for offset in range(turn.at_least)}
    assert seen == set(range(7)) and not any(turn.seconds for turn in turns)
    assert rhythm.window(0.1, call).at_least % 7 == 0


def rows_of(work, sizes):
    for number, rows in enumerate(sizes):
        work.write(f"data/{number:02}.npy", b"")
        np.save(f"data/{number:02}.npy", graphs.weights(rows, 32, seed=number))
    work.single(graphs.chain(1, rows="n"), keys="data = 'data'")


@pytest.mark.parametrize(("samples", "said"), [(5, "5 samples, all timed"), (40, "16 timed")])
def test_the_table_says_what_was_timed(work, capsys, samples, said):
    from inferpace.report.terminal.run import show_run

    rows_of(work, range(1, samples + 1))
    show_run(work.run(only="latency,drift"))
    printed = " ".join(capsys.readouterr().out.split())
    assert said in printed
    assert "m: latency ÷ that of openvino CPU, in turns: onnxruntime CPU 1.50× [1.50," in printed


def test_of_made_up_samples_one_is_timed(work):
    work.single(graphs.dense())
    assert work.outcome(only="latency").inputs.timed == 1


@pytest.mark.real
@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "opencv"])
def test_a_large_sample_behind_a_small_one_is_timed(work, backend):
    def throughput(sizes):
        rows_of(work, sizes)
        figures = work.outcome(backend=backend, only="throughput", quick=True).metrics
        return np.array([figures[f"throughput_{kind}"].value for kind in ("sync", "async")])

    assert all(throughput([1, 2]) * 3 < throughput([1, 400_000]))


@pytest.mark.real
@pytest.mark.parametrize("backend", ["openvino", "onnxruntime", "opencv"])
def test_every_runtime_takes_waves_after_its_steady_window(work, monkeypatch, backend):
    monkeypatch.setattr(Rhythm, "is_slow", True)
    files = [work.write(name, graphs.chain(1)) for name in ("a.onnx", "b.onnx")]
    work.compare(*files, backends=backend, only="throughput", threads=2, budget=1)
    (record,) = work.root.glob("results/records/*.jsonl")
    turns = work.json(record)["processes"][0]["turns"]["throughput_async"]
    assert len(turns) == 1 + 6 and min(turns) > 0


def test_each_wave_takes_the_next_samples():
    waves = []
    pipeline = SimpleNamespace(concurrency=Concurrency("any", 2), infer_all=waves.append)
    for number in range(3):
        Probe.time_wave(SimpleNamespace(_pipeline=pipeline, _feeds=list("abc")), number)
    assert waves == [["a", "b"], ["c", "a"], ["b", "c"]]


@pytest.mark.real
def test_a_run_says_that_the_machine_was_busy(work, monkeypatch, capsys):
    from inferpace.report.terminal.run import show_run

    monkeypatch.setattr(load, "_others_seconds", count(step=1000).__next__)
    work.single(graphs.dense())
    show_run(work.run(backends="opencv", only="latency", quick=True))
    assert "The machine was busy: other processes used up to 100%" in capsys.readouterr().out
