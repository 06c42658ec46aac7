"""Against MLPerf LoadGen's single stream, over our own backend."""

import re
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import mlperf_loadgen as loadgen

from inferpace import metrics
from inferpace.backends.onnxruntime.session import OnnxRuntime
from inferpace.backends.types import Call
from inferpace.estimates import tails
from inferpace.runner.process import Worker
from inferpace.system import machine
from inferpace.tensors import read_series
from inferpace.units import duration
from inferpace.worker.probe import Probe
from scripts.peers.lineup import TIMED, Lineup, summary

TURNS, CALLS = 12, 70
_SHORTEST_TURN = 0.25


def compare(lineup: Lineup) -> bool:
    met = True
    with machine.exclusively(print):
        for model in TIMED:
            plan = lineup.plan(model, "onnxruntime")
            # A core is left for LoadGen's logging, and no helper thread spins into our turn.
            config = replace(plan.config, threads=1)
            backend = OnnxRuntime(config)
            backend.compile()
            call = backend.bind(next(read_series(plan.inputs)))
            ratios, figures = [], []
            for _ in range(TURNS):
                with Worker(plan.python, "onnxruntime", plan.timeout) as worker:
                    worker.load(config, plan.inputs)
                    figures.append(_their_p90(call, lineup.scratch))
                    ours = [
                        _p90(worker.call(Probe.time_calls, _SHORTEST_TURN, CALLS)) for _ in "ab"
                    ]
                    figures.append(_their_p90(call, lineup.scratch))
                ratios += [a / b for a, b in zip(ours, figures[-2:], strict=True)]
            print(f"LoadGen, {model}: p90 {duration(median(figures))}, ratio {summary(ratios)}")
            met &= abs(median(ratios) - 1) <= 0.05
    return met


def _p90(nanoseconds: list[int]) -> float:
    return tails(nanoseconds)[metrics.LATENCY_P90.name].value / 1e9


def _their_p90(call: Call, folder: Path) -> float:
    def issue(samples: list[Any]) -> None:
        call()
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(samples[0].id, 0, 0)])

    settings, logs = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario = loadgen.TestScenario.SingleStream
    settings.mode = loadgen.TestMode.PerformanceOnly
    settings.min_query_count, settings.min_duration_ms = CALLS, int(_SHORTEST_TURN * 1e3)
    settings.single_stream_expected_latency_ns = 100_000
    logs.log_output.outdir, logs.enable_trace = str(folder), False
    system = loadgen.ConstructSUT(issue, lambda: None)
    library = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None)
    call()
    loadgen.StartTestWithLogSettings(system, library, settings, logs)
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    told = (folder / "mlperf_log_summary.txt").read_text()
    return int(re.findall(r"90\.00 percentile latency \(ns\)\s*: (\d+)", told)[0]) / 1e9
