"""Large jobs, each against a tenth of itself: `python -m scripts.scale [JOB...]`.

Target: neither time nor memory grows more than 12 times. Exits 1 if one does, or a command fails.
Memory is the peak of all processes together, with shared pages counted once. Needs Linux, 12 GB of
memory and 10 GB in the temporary folder.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

from inferpace.backends.registry import DEFAULT_BACKENDS
from inferpace.units import duration, megabytes

LARGEST_GROWTH = 12
SIDE = 4288
"""Of a square of weights, which then has 74 MB."""
INFERPACE = [sys.executable, "-m", "inferpace"]
PIN, CHECK = ["baseline", "pin"], ["run", "--only", "drift"]
ONE_MODEL = "[models.m]\npath = 'm.onnx'\n"
FIGURES: dict[str, Callable[[float], str]] = {
    "seconds": duration,
    "cpu_seconds": duration,
    "memory": megabytes,
}
Commands = list[list[str]]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    memory: int


def save(
    folder: Path, nodes: list[onnx.NodeProto], x: list[int], y: list[int], held: list[TensorProto]
) -> None:
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("x", x), ("y", y))
    ]
    graph = helper.make_graph(nodes, "scale", ports[0], ports[1], held)
    opset = helper.make_opsetid("", 13)
    onnx.save(helper.make_model(graph, opset_imports=[opset], ir_version=8), folder / "m.onnx")


def weights(rows: int, columns: int, seed: int = 0) -> np.typing.NDArray[np.float32]:
    values = np.random.default_rng(seed).random((rows, columns), np.float32)
    return (values - np.float32(0.5)) * np.float32((12 / rows) ** 0.5)


def product(folder: Path, rows: int, columns: int) -> None:
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    held = numpy_helper.from_array(weights(16, columns), "w")
    save(folder, [node], [rows, 16], [rows, columns], [held])


def heavy_model(folder: Path, tenths: int) -> Commands:
    """2.2 GB of weights in a file of their own: more than an ONNX file can hold."""
    layers = 3 * tenths
    names = ["x", *(f"h{layer}" for layer in range(1, layers)), "y"]
    nodes, held = [], []
    with (folder / "m.data").open("wb") as stream:
        for layer in range(layers):
            tensor = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[SIDE, SIDE])
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "m.data", "offset": stream.tell(), "length": 4 * SIDE**2}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            weights(SIDE, SIDE, layer).tofile(stream)
            held.append(tensor)
            nodes.append(
                helper.make_node("MatMul", [names[layer], tensor.name], [names[layer + 1]])
            )
    save(folder, nodes, [1, SIDE], [1, SIDE], held)
    (folder / "inferpace.toml").write_text(ONE_MODEL)
    return [PIN, CHECK]


def large_output(folder: Path, tenths: int) -> Commands:
    """200 MB for each of three samples."""
    product(folder, 1000 * tenths, 5000)
    (folder / "inferpace.toml").write_text(ONE_MODEL)
    return [PIN, CHECK]


def many_cells(folder: Path, tenths: int) -> Commands:
    """1,002 cells of a tiny model, which enter the history of a commit."""
    product(folder, 1, 16)
    for command in (["git", "init"], [*INFERPACE, "init", "m.onnx"]):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    with (folder / "inferpace.toml").open("a") as suite:
        for number in range(1, -(-100 * tenths // len(DEFAULT_BACKENDS))):
            suite.write(f"[models.m{number}]\npath = 'm.onnx'\n")
            shutil.copytree(folder / "baselines/m", folder / f"baselines/m{number}")
    identity = ["-c", "user.name=scale", "-c", "user.email=scale@example.org"]
    for arguments in (["add", "."], [*identity, "commit", "--no-gpg-sign", "--message", "models"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return [CHECK]


JOBS: dict[str, Callable[[Path, int], Commands]] = {
    "model": heavy_model,
    "output": large_output,
    "cells": many_cells,
}


def cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def cost_of(arguments: list[str], folder: Path) -> Cost:
    start, used, peak = time.monotonic(), cpu_of_children(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*INFERPACE, *arguments], cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            looked = time.monotonic()
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            # Reading the memory of a large process takes a while; spend a tenth of the time on it.
            time.sleep(max(0.05, 9 * (time.monotonic() - looked)))
        if process.returncode:
            log.seek(0)
            sys.exit(f"{log.read()}\ninferpace {' '.join(arguments)} failed.")
    return Cost(time.monotonic() - start, cpu_of_children() - used, peak)


def costs_of(job: str, tenths: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return {
            " ".join(command): cost_of(command, folder) for command in JOBS[job](folder, tenths)
        }


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    jobs, met = parser.parse_args().jobs or list(JOBS), True
    if unknown := set(jobs) - JOBS.keys():
        parser.error(f"there is no job '{min(unknown)}'; choose from {', '.join(JOBS)}")
    for job in jobs:
        tenth, whole = costs_of(job, 1), costs_of(job, 10)
        for command, large in whole.items():
            print(f"{job}: inferpace {command}")
            for field, render in FIGURES.items():
                small, big = getattr(tenth[command], field), getattr(large, field)
                print(f"  {field:12}{render(small):>8} →{render(big):>8}  {big / small:4.1f}×")
                met &= big / small <= LARGEST_GROWTH
    return met


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
