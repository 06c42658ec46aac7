"""Whether the drift check can fail: `python -m scripts.planted [MODEL...] [--suite FILE]`.

It plants faults in each FP32 ONNX model and in a 16-bit variant of it, runs them on ONNX Runtime,
and judges them by the model's baseline. A fault is clearly beyond rounding if it moves some output
ten times as far as the worst correct run does. Correct runs are made on each backend, and on each
device that `-d` names. Exits 1 if such a fault passes, or a correct run fails.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from inferpace.cells import Cell, Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.errors import CellFailure
from inferpace.models import onnx_format
from inferpace.models.analysis import PRODUCTS
from inferpace.models.dataflow import KEEPING_VALUES
from inferpace.plan.cells import plan_model
from inferpace.plan.options import parse_options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import Side, make_side
from inferpace.progress import Progress
from inferpace.runner.plans import CellPlan
from inferpace.runner.untimed import UntimedRunner
from inferpace.suite.project import Project
from inferpace.system.scratch import scratch_folder, temporary_folder
from inferpace.tensors import Array

CLEARLY_BEYOND = 10
PLACES = (0, 0.5, 1)
"""Faults go into the first, the middle and the last layer."""


def off_by_a_percent(weights: Array) -> Array:
    return np.asarray(weights * 1.01, weights.dtype)


def channel_zeroed(weights: Array) -> Array:
    return np.concatenate([np.zeros_like(weights[:1]), weights[1:]])


def channels_swapped(weights: Array) -> Array:
    return np.concatenate([weights[1::-1], weights[2:]])


WEIGHT_FAULTS: dict[str, Callable[[Array], Array]] = {
    "one weight tensor 1% off": off_by_a_percent,
    "one channel zeroed": channel_zeroed,
    "two channels swapped": channels_swapped,
}
SLICE_FACTORS = (1.01, 1.1, 0.5)


@dataclass(frozen=True)
class Trial:
    is_caught: bool
    used: float
    distances: dict[str, float]
    """By output, the largest error."""


def faulty(model: onnx.ModelProto, first_output: Array) -> Iterator[tuple[str, onnx.ModelProto]]:
    """The model with one fault after another. It is changed in place, and mended again."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) > 1}
    for node in model.graph.node:
        if node.op_type in KEEPING_VALUES and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    layers = [n for n in model.graph.node if n.op_type in PRODUCTS and n.input[1] in stored]
    for (kind, spoil), place in product(WEIGHT_FAULTS.items(), PLACES):
        layer = layers[round(place * (len(layers) - 1))]
        weights = numpy_helper.to_array(tensor := stored[layer.input[1]])
        spoilt = spoil(weights.T).T if layer.op_type == "MatMul" else spoil(weights)
        tensor.CopyFrom(numpy_helper.from_array(spoilt, tensor.name))
        yield kind, model
        tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    name = model.graph.output[0].name
    for node in model.graph.node:
        for values in (node.input, node.output):
            values[:] = ["unscaled" if value == name else value for value in values]
    model.graph.node.append(helper.make_node("Mul", ["unscaled", "gains"], [name]))
    for factor in SLICE_FACTORS:
        axis = max(
            axis for axis, size in enumerate(first_output.shape) if 1 < size < 10**4 or not axis
        )
        gains = np.ones(first_output.shape[axis], first_output.dtype)
        gains[-1] = factor
        gains = gains.reshape(-1, *[1] * (first_output.ndim - 1 - axis))
        model.graph.initializer.append(numpy_helper.from_array(gains, "gains"))
        yield "one output slice scaled", model
        model.graph.initializer.pop()


def in_16_bits(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    # The converter leaves the nodes out of order.
    converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
    converted.topological_sort()
    sorted_model: onnx.ModelProto = converted.model
    return sorted_model


def tried(
    model: onnx.ModelProto, plan: CellPlan, check: AccuracyCheck, runner: UntimedRunner
) -> Trial:
    with temporary_folder() as folder:
        config = replace(plan.config, model=str(onnx_format.save(model, folder)))
        runner.run(config, plan.inputs, outputs := folder / "outputs.npz")
        drift = check.judge(check.pairs(outputs, plan.inputs))
        distances: dict[str, float] = {}
        for expected, actual in check.pairs(outputs, plan.inputs):
            for name, array in expected.items():
                same_shape = array.shape == actual[name].shape
                size = np.abs(array - actual[name]).max(initial=0) if same_shape else np.inf
                distances[name] = max(distances.get(name, 0), float(size))
    return Trial(bool(drift.mismatches), max(drift.used.values(), default=0), distances)


def examine(side: Side, name: str, precision: Precision, counts: Counter[tuple[str, ...]]) -> None:
    plans = [one for one in plan_model(side, name) if isinstance(one, CellPlan)]
    plan = next(one for one in plans if one.cell == Cell(name, "onnxruntime", "CPU"))
    assert plan.accuracy_check
    check = replace(plan.accuracy_check, precision=precision)
    model = onnx.load(plan.config.model)
    model = model if precision is Precision.F32 else in_16_bits(model)
    runs: dict[Cell, Trial] = {}
    for one in plans:
        runner = UntimedRunner(one.python, one.cell.backend, one.timeout)
        with runner, suppress(CellFailure):
            runs[one.cell] = tried(model, one, check, runner)
    if plan.cell not in runs:
        print(f"{name} in {precision}: ONNX Runtime does not run it")
        return
    correct = list(runs.values())
    counts[precision, "correct runs", "failed"] += sum(trial.is_caught for trial in correct)
    rounding = {
        output: max(one.distances[output] for one in correct) for output in correct[0].distances
    }
    print(f"{name} in {precision}: correct runs used {max(one.used for one in correct):.2f}")
    ((first, _), *_) = check.pairs(check.baseline.outputs, plan.inputs)
    with UntimedRunner(plan.python, "onnxruntime", plan.timeout) as runner:
        for kind, spoilt in faulty(model, first[model.graph.output[0].name]):
            trial = tried(spoilt, plan, check, runner)
            times = max(size / (rounding[n] or 1e-30) for n, size in trial.distances.items())
            group = "clear" if times >= CLEARLY_BEYOND else "subtle"
            counts[precision, kind, group] += 1
            counts[precision, kind, f"{group} caught"] += trial.is_caught
            if group == "clear" and not trial.is_caught:
                print(f"  missed: {kind}, at {times:.0f} times the rounding; used {trial.used:.2f}")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="files, or names from the suite")
    parser.add_argument("--suite", type=Path)
    parser.add_argument("-d", dest="devices", action="append", default=["CPU"])
    parser.add_argument("--with", dest="runtimes", action="append")
    given = parser.parse_args()
    options = parse_options(
        given.models, only="drift", devices=given.devices, runtimes=given.runtimes
    )
    resolved = resolve(Project.find(given.suite), options)
    names = [name for name in resolved.models if not resolved.project.suite.models[name].variant_of]
    counts: Counter[tuple[str, ...]] = Counter()
    precisions = (Precision.F32, Precision.F16)
    with scratch_folder() as scratch:
        side = make_side(resolved, scratch, Progress())
        for name, precision in product(names, precisions):
            examine(side, name, precision, counts)
    wrong = 0
    print(f"\n{'caught':34}{'clearly beyond rounding':>24}{'subtler':>12}")
    for precision, kind in product(precisions, [*WEIGHT_FAULTS, "one output slice scaled"]):
        clear, subtle = (
            f"{counts[precision, kind, f'{group} caught']} of {counts[precision, kind, group]}"
            for group in ("clear", "subtle")
        )
        print(f"{precision:5}{kind:29}{clear:>24}{subtle:>12}")
        wrong += counts[precision, kind, "clear"] - counts[precision, kind, "clear caught"]
    return not wrong + sum(counts[precision, "correct runs", "failed"] for precision in precisions)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
