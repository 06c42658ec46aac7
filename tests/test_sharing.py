"""Cells on accelerators take turns where they fit, and a lack of memory spoils no other figure."""

from pathlib import Path

import pytest

import graphs
from inferpace.errors import ExitCode, Status
from inferpace.runner.session import WorkerSession
from inferpace.verdicts import Verdict
from scripted import Script, follow

ROOMY = {"device_memory": 8_000_000, "memory_in_use": 3_000_000}
NO_MEMORY = {"failure": Status.CRASHED, "is_out_of_memory": True}


@pytest.fixture
def companies(monkeypatch):
    """For each process that ended well, a token of those that were loaded with it."""
    seen, finish = [], WorkerSession.finish

    def watched(session, company):
        seen.append(company)
        finish(session, company)

    monkeypatch.setattr(WorkerSession, "finish", watched)
    return lambda: [seen.count(one) for one in dict.fromkeys(seen)]


def run_on(work, monkeypatch, script, *devices, only="latency"):
    follow(monkeypatch, lambda _: script)
    work.single(graphs.dense())
    return work.run(backends=["openvino"], devices=devices, only=only)


def compared(work, monkeypatch, base, head, only="latency,throughput"):
    scripts = {"base.onnx": base, "head.onnx": head}
    for name in scripts:
        work.write(name, graphs.dense())
    follow(monkeypatch, lambda plan: scripts[Path(plan.config.model).name])
    return work.compare(*scripts, backends=["openvino"], devices=["GPU"], only=only)


def test_one_accelerator_takes_turns_with_the_cpu_from_the_start(work, monkeypatch, companies):
    run_on(work, monkeypatch, Script(), "CPU", "GPU")
    assert companies() == [2] * 5


def test_two_that_fit_take_turns_after_a_round_alone_which_gives_no_ratio(
    work, monkeypatch, companies
):
    run = run_on(work, monkeypatch, Script(**ROOMY), "GPU", "GPU-f16", only="latency,drift")
    assert companies() == [1, 1] + [2] * 5
    (ratio,) = filter(None, (cell.to_fastest for cell in run.cells))
    assert len(ratio.samples) == 5 and not any("turns" in str(one.notes) for one in run.cells)


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (Script(**ROOMY | {"memory_in_use": 3_500_000}), "they need 7 MB of its device's 8 MB"),
        (Script(), "does not tell how much memory"),
    ],
)
def test_two_that_may_not_fit_stay_apart_and_say_so(work, monkeypatch, companies, script, why):
    run = run_on(work, monkeypatch, script, "GPU", "GPU-f16")
    assert set(companies()) == {1} and all(why in cell.notes[0] for cell in run.cells)


@pytest.mark.parametrize("failure", [NO_MEMORY, {"failure": Status.UNAVAILABLE}])
def test_a_failure_for_want_of_room_parts_them_and_is_no_fault(work, monkeypatch, failure):
    crowded = Script(**ROOMY, **failure, processes=range(1, 2))
    result = compared(work, monkeypatch, Script(**ROOMY), crowded)
    (cell,) = result.cells
    assert (result.exit_code, cell.changes["latency"].verdict) == (ExitCode.OK, Verdict.SAME)
    assert any("took no turns" in remark for remark in cell.remarks)


def test_a_crash_beside_the_other_side_is_still_a_fault(work, monkeypatch):
    crashing = Script(**ROOMY, failure=Status.CRASHED, processes=range(1, 2))
    assert compared(work, monkeypatch, Script(**ROOMY), crashing).exit_code is ExitCode.FAULT


@pytest.mark.parametrize("first", [0, 2])
def test_too_many_requests_leave_latency_and_drift_standing(work, monkeypatch, first):
    script = Script(**NO_MEMORY, command="time_pipeline", processes=range(first, 9))
    run = run_on(work, monkeypatch, script, "GPU", only="latency,throughput,drift")
    (cell,) = run.cells
    assert cell.is_right and len(cell.metrics["latency"].samples) == 5
    assert not {"throughput_async", "latency_loaded"} & cell.metrics.keys()
    assert run.exit_code is ExitCode.NO_ANSWER and "lower `requests`" in run.unanswered[0]


@pytest.mark.parametrize(("base", "code"), [(True, ExitCode.NO_ANSWER), (False, ExitCode.FAULT)])
def test_a_head_that_does_not_fit_under_load_never_passes(work, monkeypatch, base, code):
    overloaded = Script(**NO_MEMORY, command="open_pipeline")
    assert (
        compared(work, monkeypatch, overloaded if base else Script(), overloaded).exit_code is code
    )


@pytest.mark.parametrize(("processes", "code"), [(1, ExitCode.OK), (9, ExitCode.NO_ANSWER)])
def test_a_base_that_does_not_fit_under_load_is_tried_again_and_lets_nothing_pass(
    work, monkeypatch, processes, code
):
    base = Script(**NO_MEMORY, command="open_pipeline", processes=range(processes))
    result = compared(work, monkeypatch, base, Script())
    assert result.exit_code is code
    assert ("throughput_async" in result.cells[0].changes) == (code is ExitCode.OK)


def test_an_accelerator_gets_few_requests_however_many_threads_there_are(work, monkeypatch):
    follow(monkeypatch)
    work.single(graphs.dense(), top="threads = 64")
    run = work.run(backends=["openvino"], devices=["CPU", "GPU"], only="throughput", quick=True)
    assert [cell.effective.concurrency.requests for cell in run.cells] == [64, 4]
