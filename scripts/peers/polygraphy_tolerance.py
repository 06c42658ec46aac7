"""Against Polygraphy, on the same two sets of outputs, each tool with its default tolerance."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from polygraphy.comparator import CompareFunc, IterationResult
from polygraphy.logger import G_LOGGER

from inferpace import metrics
from inferpace.backends.registry import DEFAULT_BACKENDS
from inferpace.drift.judging import Pairs
from inferpace.models.onnx_rewriting import rewrite_weights
from inferpace.runner.plans import CellPlan
from inferpace.runner.untimed import UntimedRunner
from inferpace.tensors import Array
from scripts.peers.lineup import Lineup

_FAULTS: dict[str, Callable[[Array], Array]] = {
    "weights rounded to FP16": lambda w: w.astype(np.float16).astype(w.dtype),
    "weights 0.1% too large": lambda w: (w * 1.001).astype(w.dtype),
}
_SMALL = 2.0**-20
"""A power of two changes the unit of the outputs and no digit."""


def compare(lineup: Lineup) -> bool:
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    runs, theirs, ours, widest = Counter[str](), Counter[str](), Counter[str](), 0.0
    for kind, plan in _runs(lineup):
        assert plan.accuracy_check
        results = lineup.scratch / "results.npz"
        with UntimedRunner(plan.python, plan.cell.backend, plan.timeout) as runner:
            runner.run(plan.config, plan.inputs, results)
        pairs = list(plan.accuracy_check.pairs(results, plan.inputs))
        drift = plan.accuracy_check.judge(pairs)
        passed, largest, mean = _their_verdict(pairs)
        for metric, value in ((metrics.DRIFT_MAX_ABS, largest), (metrics.DRIFT_MEAN_ABS, mean)):
            widest = max(widest, abs(drift.figures[metric.name].value - value) / (value or 1))
        right = kind.startswith("correct")
        runs[kind] += 1
        theirs[kind] += passed != right
        ours[kind] += (not drift.fault) != right
    for kind, count in runs.items():
        print(f"Polygraphy, {count} runs, {kind}: it errs in {theirs[kind]}, we in {ours[kind]}")
    print(f"Polygraphy: largest and mean errors differ from ours by at most {widest:.1e} of them")
    return math.isclose(1 + widest, 1, rel_tol=1e-5) and ours.total() <= theirs.total()


def _runs(lineup: Lineup) -> Iterator[tuple[str, CellPlan]]:
    for model in lineup.trained:
        graph = lineup.side.models.get(model).main.graph
        files = {"correct": graph.path} | {
            kind: rewrite_weights(graph.path, fault, lineup.side.models.new_folder())
            for kind, fault in _FAULTS.items()
        }
        small = lineup.beside(model, _scaled(graph.path, lineup))
        for (kind, file), backend in product(files.items(), DEFAULT_BACKENDS):
            for plan, path, remark in (
                (lineup.plan(model, backend), file, ""),
                (small(backend), _scaled(file, lineup), ", small outputs"),
            ):
                yield kind + remark, replace(plan, config=replace(plan.config, model=str(path)))


def _scaled(path: Path, lineup: Lineup) -> Path:
    model = onnx.load(path)
    graph = model.graph
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(_SMALL, np.float32), "unit"))
    for output in graph.output:
        graph.node.append(onnx.helper.make_node("Mul", [output.name, "unit"], [f"{output.name}'"]))
        output.name += "'"
    if model.ir_version < 4:  # Until then, every weight had to be an input too.
        graph.input.append(onnx.helper.make_tensor_value_info("unit", onnx.TensorProto.FLOAT, []))
    onnx.save(model, copy := lineup.side.models.new_folder() / "model.onnx")
    return copy


def _their_verdict(pairs: Pairs) -> tuple[bool, float, float]:
    passed, largest, total, count = True, 0.0, 0.0, 0
    for expected, actual in pairs:
        found = CompareFunc.simple()(IterationResult(actual), IterationResult(expected))
        for name, result in found.items():
            passed &= bool(result)
            largest = max(largest, float(result.max_absdiff))
            total += float(result.mean_absdiff) * expected[name].size
            count += expected[name].size
    return passed, largest, total / count
