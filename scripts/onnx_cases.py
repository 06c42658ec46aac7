"""ONNX's own operator cases through the drift check: `python -m scripts.onnx_cases [PATTERN...]`.

Each verdict is set against the case's expected outputs, at the case's own tolerance plus 16 FP32
units of the largest value. Exits 1 if the harness raised, or left a cell without a reason.
Needs Linux.
"""

import argparse
import json
import os
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from inferpace.backends.onnxruntime.session import OnnxRuntime
from inferpace.backends.registry import DEFAULT_BACKENDS
from inferpace.errors import CellFailure, InputError, Status
from inferpace.plan.cells import plan_model
from inferpace.plan.options import parse_options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import make_side
from inferpace.progress import Progress
from inferpace.runner import checking, session, untimed
from inferpace.runner.measuring import measure
from inferpace.runner.process import Worker
from inferpace.suite.project import Project
from inferpace.suite.schema import Suite
from inferpace.system.environments import Interpreter
from inferpace.tensors import Tensors, read_series

OLDEST_OPSET = 16
"""Below it, some operators meant something else by the same signature."""
REDEFINED = {"HammingWindow"}
"""Their newest versions have other constants, so an older opset would give other results."""
CASES_FOR_A_WORKER = 25
"""OpenVINO leaves threads behind with each model."""
REFUSED, RAISED = "input refused", "harness raised"


@dataclass(frozen=True)
class Row:
    case: str
    backend: str
    status: str
    reason: str | None
    correct: bool | None = None
    """By the case's expected outputs. None if there are no results, or no baseline."""
    reference_correct: bool | None = None


class KeptWorker(Worker):
    """Serves case after case until it crashes: a new interpreter for each would take hours."""

    ended = False

    def __exit__(self, *_: object) -> None: ...

    def end(self) -> None:
        self.ended = True
        super().__exit__()

    def _exchange(self, name: str, arguments: object, timeout: float) -> Any:
        try:
            return super()._exchange(name, arguments, timeout)
        except CellFailure as failure:
            if failure.status.is_fault:
                self.end()
            raise


@contextmanager
def kept_workers() -> Iterator[None]:
    kept: dict[str, KeptWorker] = {}

    def worker(python: Interpreter, backend: str, timeout: float) -> Worker:
        if backend not in kept or kept[backend].ended:
            kept[backend] = KeptWorker(python, backend, timeout)
        return kept[backend]

    try:
        with ExitStack() as patches:
            for module in (untimed, session):
                patches.enter_context(patch.object(module, "Worker", worker))
            yield
    finally:
        for each in kept.values():
            each.end()


def lowered(model: onnx.ModelProto) -> onnx.ModelProto:
    """At the newest opset that the reference runtime takes and whose definitions fit the model."""
    if any(node.op_type in REDEFINED for node in model.graph.node):
        return model
    older = onnx.ModelProto()
    older.CopyFrom(model)
    for opset in (each for each in older.opset_import if not each.domain):
        while opset.version >= OLDEST_OPSET and knows_its_words(older, opset.version):
            try:
                onnx.checker.check_model(older, full_check=True)
                load_in_reference(older)
            except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
                break
            except OnnxRuntime.errors:
                opset.version -= 1
            else:
                return older
    return model


def knows_its_words(model: onnx.ModelProto, opset: int) -> bool:
    """The checker takes any word for a mode, and ONNX Runtime ignores one that it does not know."""
    for node in model.graph.node:
        if not node.domain and onnx.defs.has(node.op_type, opset):
            older = onnx.defs.get_schema(node.op_type, opset).attributes
            newest = onnx.defs.get_schema(node.op_type).attributes
            for each in node.attribute:
                if (word := each.s.decode()) and each.name in older.keys() & newest.keys():
                    then, now = (word in known[each.name].description for known in (older, newest))
                    if now and not then:
                        return False
    return True


def load_in_reference(model: onnx.ModelProto) -> None:
    import onnxruntime as ort  # Only once inferpace has turned its telemetry off.

    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    ort.InferenceSession(model.SerializeToString(), options)


def arrays(ports: Any, values: Any) -> Tensors:
    """Those that are plain numbers. The harness must refuse the others by their declared type."""
    found = {}
    for port, value in zip(ports, values, strict=False):
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.isbuiltin == 1:
            found[port.name] = np.asarray(value)
    return {name: array for name, array in found.items() if array.dtype.kind in "biuf"}


def agrees(case: TestCase, truth: Tensors, results: Path) -> bool:
    def close(expected: Any, actual: Any) -> bool:
        if actual is None or actual.shape != expected.shape:
            return False
        if expected.dtype.kind != "f":
            return bool(expected.tolist() == actual.tolist())
        # ONNX's bound is finer than one unit of a 16-bit float.
        rtol = max(case.rtol, 4 * float(np.finfo(expected.dtype).eps))
        # And near zero it allows for no cancellation, which a Fourier transform is full of.
        atol = case.atol + 2**-19 * np.abs(expected[np.isfinite(expected)]).max(initial=0).item()
        return np.allclose(np.float64(actual), np.float64(expected), rtol, atol, True)

    return all(close(a, one.get(n)) for one in read_series(results) for n, a in truth.items())


def judged(case: TestCase, folder: Path) -> list[Row]:
    assert case.model and case.data_sets
    (inputs, outputs), graph = case.data_sets[0], case.model.graph
    truth = arrays(graph.output, outputs)
    nan_is_right = any(np.isnan(array).any() for array in truth.values())
    keys = {"path": "model.onnx", "tolerance": {"nan": nan_is_right}}
    onnx.save(lowered(case.model), folder / "model.onnx")
    if feed := arrays(graph.input, inputs):
        np.savez(folder / "inputs.npz", allow_pickle=False, **feed)
        keys["data"] = "inputs.npz"
    suite = Suite.model_validate({"threads": 1, "timeout": 60, "models": {case.name: keys}})
    options = parse_options(only="drift")
    side = make_side(resolve(Project(folder, suite), options), folder, Progress())
    correct: dict[str, bool] = {}

    def check(plan: Any, accuracy_check: Any, outputs: list[Path]) -> Any:
        correct[plan.cell.backend] = all(agrees(case, truth, file) for file in outputs)
        correct["reference"] = agrees(case, truth, accuracy_check.baseline.outputs)
        return checking.check_outputs(plan, accuracy_check, outputs)

    with patch.object(session, "check_outputs", check):
        measured = measure(plan_model(side, case.name), options.wanted, Progress())
    rows = []
    for one in measured:
        result, drift = one.result, one.run.drift
        reason = (drift and drift.symptom) or result.reason
        truths = correct.get(result.backend), correct.get("reference")
        rows.append(Row(case.name, result.backend, result.status, reason, *truths))
    return rows


def rows_of(case: TestCase) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        try:
            return judged(case, Path(folder))
        except InputError as error:
            status, reason = REFUSED, str(error)
        except Exception:  # noqa: BLE001 - these are what is counted
            status, reason = RAISED, traceback.format_exc(limit=-2)
    return [Row(case.name, backend, status, reason) for backend in DEFAULT_BACKENDS]


def report(rows: list[Row]) -> bool:
    counts = Counter((row.status, row.backend) for row in rows)
    print(
        f"{len(rows) // len(DEFAULT_BACKENDS)} cases".ljust(16),
        *(f"{b:>12}" for b in DEFAULT_BACKENDS),
    )
    for status in sorted({row.status for row in rows}):
        print(f"{status:16}", *(f"{counts[status, backend]:12}" for backend in DEFAULT_BACKENDS))
    raised = [row for row in rows if row.status == RAISED]
    silent = [row for row in rows if row.status != Status.OK and not row.reason]
    alarms = [row for row in rows if row.status == Status.DRIFTED and row.correct]
    misses = [row for row in rows if row.status == Status.OK and row.correct is False]
    for title, found in {
        "Exceptions in the harness": raised,
        "Statuses without a reason": silent,
        "Correct results called drifted": [row for row in alarms if row.reference_correct],
        "The same, where the reference is wrong": [r for r in alarms if not r.reference_correct],
        "Wrong results called ok": [row for row in misses if row.reference_correct],
        "The same, where the reference is wrong too": [
            row for row in misses if not row.reference_correct
        ],
    }.items():
        print(f"\n{title}: {len(found)}")
        for row in found:
            reason = row.reason or ""
            print(f"  {row.case} / {row.backend}  {reason}".rstrip())
    return not (raised or silent)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="as in 'test_conv*'")
    parser.add_argument("--rows", type=Path, help="a JSON Lines file for every cell's result")
    options = parser.parse_args()
    os.nice(2)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with np.errstate(all="ignore"):
        cases = load_model_tests(kind="node")
    rows: list[Row] = []
    chosen = [c for c in cases if any(fnmatchcase(c.name, each) for each in options.patterns)]
    with ExitStack() as files:
        log = options.rows and files.enter_context(options.rows.open("w", encoding="utf-8"))
        for start in range(0, len(chosen), CASES_FOR_A_WORKER):
            with kept_workers():
                found = [r for c in chosen[start:][:CASES_FOR_A_WORKER] for r in rows_of(c)]
            rows += found
            if log:
                print(*(json.dumps(asdict(row)) for row in found), sep="\n", file=log, flush=True)
    return report(rows)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
