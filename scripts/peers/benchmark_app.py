"""Against OpenVINO's benchmark_app, given our very settings and inputs.

It sets itself up as ever. Then its own timed loop takes turns with one of our workers, since
whole runs, seconds apart, would differ by more than the tools do.
"""

import json
import logging
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from inferpace.runner.plans import CellPlan
from inferpace.runner.process import Worker
from inferpace.suite.shapes import format_shapes
from inferpace.system import machine
from inferpace.tensors import read_series
from inferpace.units import duration, rate
from inferpace.worker.probe import Probe
from scripts.peers.lineup import TIMED, Lineup, summary

PROCESSES, TURNS = 5, 8
_SHORTEST_TURN = 0.1
_CALLS_A_TURN = {"sync": 8, "async": 50}
"""Its throughput includes ramp-up and drain, which must not count for much."""


def compare(lineup: Lineup) -> bool:
    met, fresh = True, multiprocessing.get_context("spawn")
    with (
        machine.exclusively(print),
        ProcessPoolExecutor(1, mp_context=fresh, max_tasks_per_child=1) as pool,
    ):
        for model in TIMED:
            plan = lineup.plan(model, "openvino")

            def rounds(api: str, plan: CellPlan = plan) -> list[dict[str, float]]:
                play = (pool.submit(_play, plan, api, lineup.scratch) for _ in range(PROCESSES))
                return [done.result() for done in play]

            sync, loaded = rounds("sync"), rounds("async")
            own, speed = [r["own ÷ theirs"] for r in sync], [1 / r["ours ÷ theirs"] for r in loaded]
            theirs, ours, inner = (median(r[k] for r in sync) for k in ("theirs", "ours", "own"))
            print(
                f"benchmark_app, {model}: latency {duration(theirs)}; the runtime's own in ours "
                f"{duration(inner)}, ratio {summary(own)}; the caller's {duration(ours)}, ratio "
                f"{summary([r['ours ÷ theirs'] for r in sync])}. Async "
                f"{rate(median(r['theirs'] for r in loaded))}/s, ratio {summary(speed)}",
                flush=True,
            )
            met &= abs(median(own) - 1) <= 0.03 and median(speed) >= 0.98
    return met


def _play(plan: CellPlan, api: str, folder: Path) -> dict[str, float]:
    """Seconds for each inference, and their ratios: the medians over one process's turns."""
    from openvino.tools.benchmark import main as app

    turns: list[dict[str, float]] = []
    their_loop = app.Benchmark.main_loop
    with Worker(plan.python, "openvino", plan.timeout) as worker:
        worker.load(plan.config, plan.inputs)
        call = median(worker.call(Probe.time_calls, 0.2, 3)) / 1e9
        seconds = max(_SHORTEST_TURN, _CALLS_A_TURN[api] * call)
        ran = worker.call(Probe.effective) if api == "sync" else worker.call(Probe.open_pipeline)
        settings = ran.settings

        def ours() -> dict[str, float]:
            if api == "async":
                return {"ours": worker.call(Probe.time_pipeline, seconds, 4).each}
            latency = median(worker.call(Probe.time_calls, seconds, 3)) / 1e9
            share = worker.call(Probe.own_share, seconds / 4)
            assert share, "OpenVINO keeps a clock of its own"
            return {"ours": latency, "own": latency * share}

        def take_turns(benchmark: Any, *arguments: Any) -> Any:
            benchmark.duration_seconds = seconds
            for _ in range(TURNS + 1):
                before = their_loop(benchmark, *arguments)
                between = ours(), ours()
                after = their_loop(benchmark, *arguments)
                for (fps, latency, *_), found in zip((before, after), between, strict=True):
                    theirs = latency / 1e3 if api == "sync" else 1 / fps
                    ratios = {f"{key} ÷ theirs": value / theirs for key, value in found.items()}
                    turns.append(found | ratios | {"theirs": theirs})
            return after

        app.Benchmark.main_loop = take_turns
        logging.disable(logging.WARNING)
        sys.stdout = (folder / "benchmark_app.log").open("w")
        sys.argv[1:] = _arguments(plan, api, settings, folder)
        app.main()
    return {key: median(turn[key] for turn in turns[2:]) for key in turns[0]}


def _arguments(plan: CellPlan, api: str, settings: dict[str, str], folder: Path) -> list[str]:
    feed, files = next(read_series(plan.inputs)), []
    for name, array in feed.items():
        np.save(file := folder / f"{name}.npy", array)
        files.append(f"{name}:{file}")
    config = dict(settings)
    (folder / "config.json").write_text(json.dumps({config.pop("device"): config}))
    # Left alone, it would turn an image's floats into bytes.
    floats = ["-ip", "f32"] * all(array.dtype == np.float32 for array in feed.values())
    return [
        *("-m", plan.config.model, "-d", "CPU", "-api", api, "-t", "1", "-i", ",".join(files)),
        *("-shape", format_shapes({name: array.shape for name, array in feed.items()}), *floats),
        *(
            "-load_config",
            str(folder / "config.json"),
            "-hint",
            settings["PERFORMANCE_HINT"].lower(),
        ),
        *("-nireq", "1" if api == "sync" else str(plan.config.requests)),
    ]
