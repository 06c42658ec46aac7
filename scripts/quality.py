"""What labelled data costs, and how often its verdicts are wrong: `python -m scripts.quality`.

It needs Debian's package dataset-fashion-mnist. Targets: an item takes at most twice as long as in
a bare loop; memory does not grow with the items; `worse` is wrong at most 1% of the time when
nothing changed, and `same` at most 5% when the drop equals `max_drop`. Exits 1 if one is missed.
"""

import gzip
import os
import subprocess
import sys
import tempfile
from bisect import bisect_left, bisect_right
from functools import cache, partial
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from inferpace.quality.paired import interval_of_mean, verdict_on
from inferpace.verdicts import Verdict

DATA = Path("/usr/share/datasets/fashion-mnist")
REPEATS = 7
TRIALS = 1_000_000
VERDICTS = [Verdict.SAME, Verdict.UNSURE, Verdict.WORSE]
"""In the order in which they come as more items are lost, so that few need computing."""
MAX_DROP = 0.01
SIMULATED = [(30, 0.4), (256, 0.01), (300, 0.01), (1000, 0.03), (1000, 0.2), (10_000, 0.02)]
"""The number of items, and the share of them that flips."""

BARE_LOOP = """
import gzip, sys, time, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
start = time.perf_counter()
images = np.frombuffer(gzip.open(sys.argv[2]).read(), np.uint8, offset=16).reshape(-1, 1, 1, 28, 28)
labels = np.frombuffer(gzip.open(sys.argv[3]).read(), np.uint8, offset=8)
right = 0
for image, label in zip(images, labels):
    right += session.run(None, {"x": image.astype(np.float32) / 255})[0].argmax() == label
print(time.perf_counter() - start)
"""


def small_convnet() -> onnx.ModelProto:
    """Two convolutions and a dense layer. The smaller the model, the more the harness shows."""
    random = np.random.default_rng(0)
    shapes = {"k1": (16, 1, 3, 3), "k2": (32, 16, 3, 3), "w": (800, 10)}
    weights = [
        numpy_helper.from_array((random.normal(size=shape) / 9).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    nodes, x = [], "x"
    for kernel in ("k1", "k2"):
        nodes += [
            helper.make_node("Conv", [x, kernel], [f"{kernel}c"]),
            helper.make_node("Relu", [f"{kernel}c"], [f"{kernel}r"]),
            helper.make_node(
                "MaxPool", [f"{kernel}r"], [x := f"{kernel}p"], kernel_shape=[2, 2], strides=[2, 2]
            ),
        ]
    nodes += [
        helper.make_node("Flatten", [x], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["logits"]),
    ]
    ports = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", [1, 1, 28, 28]), ("logits", [1, 10]))
    )
    graph = helper.make_graph(nodes, "convnet", next(ports), next(ports), weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def write_first(count: int, folder: Path) -> tuple[Path, Path]:
    """The first images and labels of the test set, for the time that a run takes to start."""
    images, labels = files_of("t10k")
    for source, header, size in ((images, 16, 28 * 28), (labels, 8, 1)):
        content = gzip.decompress(source.read_bytes())[: header + count * size]
        content = content[:4] + count.to_bytes(4) + content[8:]
        (folder / source.name).write_bytes(gzip.compress(content))
    return folder / images.name, folder / labels.name


def files_of(part: str) -> tuple[Path, Path]:
    return DATA / f"{part}-images-idx3-ubyte.gz", DATA / f"{part}-labels-idx1-ubyte.gz"


def score(model: Path, images: Path, labels: Path) -> tuple[float, float]:
    """The seconds that a run takes, and the megabytes of its largest process."""
    options = [f"--inputs={images}", f"--labels={labels}", "--backend=onnxruntime", "--only=drift"]
    command = [sys.executable, "-m", "inferpace", "run", str(model), *options]
    start, silent = perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(command, cwd=model.parent, stdout=silent, stderr=silent) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert not status, f"{' '.join(command)} failed"
    return perf_counter() - start, usage.ru_maxrss / 1e3


def costs_are_met(folder: Path) -> bool:
    onnx.save(small_convnet(), model := folder / "model.onnx")
    few, times = write_first(16, folder), []
    for _ in range(REPEATS):
        bare = subprocess.check_output([sys.executable, "-c", BARE_LOOP, model, *files_of("t10k")])
        times.append((float(bare), score(model, *few)[0], score(model, *files_of("t10k"))[0]))
    bare_loop, start_up, whole = map(median, zip(*times, strict=True))
    ratio = (whole - start_up) / bare_loop
    print(f"10,000 images: {whole:.2f} s, of which {start_up:.2f} s start-up")
    print(f"  the rest is {ratio:.2f} times a bare loop's {bare_loop:.2f} s")
    small, large = (score(model, *files_of(part))[1] for part in ("t10k", "train"))
    print(f"  memory: {small:.0f} MB, and {large:.0f} MB for 60,000")
    return ratio <= 2 and large <= 1.1 * small


@cache
def rank_of_verdict(items: int, gained: int, lost: int) -> int:
    moves = {-1.0: lost, 1.0: gained, 0.0: items - lost - gained}
    return VERDICTS.index(verdict_on(partial(interval_of_mean, moves), MAX_DROP))


def share_of_verdict(wanted: Verdict, items: int, flips: float, drop: float) -> float:
    chances = [(flips + drop) / 2, (flips - drop) / 2, 1 - flips]
    lost, gained, _ = np.random.default_rng(0).multinomial(items, chances, TRIALS).T
    place, count = VERDICTS.index(wanted), 0
    for gains in np.unique(gained).tolist():
        losses, rank = (
            np.sort(lost[gained == gains]).tolist(),
            partial(rank_of_verdict, items, gains),
        )
        count += bisect_right(losses, place, key=rank) - bisect_left(losses, place, key=rank)
    return count / TRIALS


def verdicts_are_sound() -> bool:
    is_sound = True
    for items, flips in SIMULATED:
        alarms = share_of_verdict(Verdict.WORSE, items, flips, drop=0)
        misses = share_of_verdict(Verdict.SAME, items, flips, drop=MAX_DROP)
        print(f"{items} items, {flips:.0%} flips: {alarms:.2%} false alarms, {misses:.2%} misses")
        is_sound &= alarms <= 0.01 and misses <= 0.05
    return is_sound


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        results = [costs_are_met(Path(folder)), verdicts_are_sound()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
