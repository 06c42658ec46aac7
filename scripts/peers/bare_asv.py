"""Bare `asv run` against `inferpace run` on the same three cells."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from time import perf_counter

import onnx

from inferpace.estimates import estimate
from inferpace.results.asv_reader import metric_of
from models.convnet import build
from scripts.peers.lineup import Lineup

_ORDER = ["inferpace", "asv", "inferpace", "asv", "inferpace"]
_COMMANDS = {"inferpace": ["inferpace", "run"], "asv": ["asv", "run", "--record-samples"]}


def compare(lineup: Lineup) -> bool:
    (root := lineup.scratch / "repository").mkdir()
    onnx.save(build(), root / "convnet.onnx")

    def call(*command: str) -> float:
        start, variables = perf_counter(), os.environ | {"INFERPACE_MACHINE": "here"}
        subprocess.run(command, cwd=root, env=variables, capture_output=True, check=True)
        return perf_counter() - start

    call("git", "init")
    call(sys.executable, "-m", "inferpace", "init")
    call("git", "add", "--all")
    call(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "first"
    )
    seconds: dict[str, list[float]] = defaultdict(list)
    samples: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for driver in _ORDER:
        seconds[driver].append(call(sys.executable, "-m", *_COMMANDS[driver]))
        for key, values in _timings(next(root.glob(f"results/here/*-{driver}-py*.json"))).items():
            samples[key][driver] += values
    ratios: dict[str, list[str]] = defaultdict(list)
    apart = 0
    for (name, _), found in samples.items():
        ours, theirs = estimate(found["inferpace"]), estimate(found["asv"])
        assert ours.low and ours.high and theirs.low and theirs.high
        overlap = ours.low <= theirs.high and theirs.low <= ours.high
        apart += not overlap
        ratios[name].append(f"{ours.value / theirs.value:.2f}" + " (apart)" * (not overlap))
    for name, shown in ratios.items():
        print(f"asv, {name}: ours ÷ its, by backend: {', '.join(shown)}")
    print(
        f"asv: the 90% intervals of {len(samples) - apart} of {len(samples)} figures overlap; "
        f"a run takes {median(seconds['asv']):.0f} s, and ours {median(seconds['inferpace']):.0f} s"
    )
    return not apart


def _timings(file: Path) -> dict[tuple[str, int], list[float]]:
    content = json.loads(file.read_bytes())
    column = content["result_columns"].index("samples")
    return {
        (metric.name, cell): values
        for name, row in content["results"].items()
        if (metric := metric_of(name)) and metric.is_timed
        for cell, values in enumerate(row[column])
    }
