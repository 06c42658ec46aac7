"""A folder that shows a runtime's fault to someone who has only that runtime and NumPy."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inferpace.backends.registry import runtime_of
from inferpace.cells import Device
from inferpace.errors import InputError, Status
from inferpace.explain.isolating import FaultySubgraph
from inferpace.models import onnx_format
from inferpace.runner.cell_run import CellRun
from inferpace.runner.plans import CellPlan
from inferpace.system.files import require_writable
from inferpace.tensors import Tensors, write_arrays

SCRIPT = "reproduce.py"
_START_UP_SECONDS = 60


@dataclass(frozen=True)
class Reproducer:
    """A reproducer that was written. Its fields are JSON keys."""

    folder: Path
    reproduces: bool
    """Whether its script showed the fault when it was run under the same interpreter."""


def require_vacant(folder: Path) -> None:
    """Raise InputError unless the folder is new or empty, and can be written."""
    require_writable(folder / SCRIPT)
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Give --reproducer a new or empty folder.")


def write_reproducer(folder: Path, evidence: FaultySubgraph, run: CellRun) -> Reproducer:
    """Write the folder, and try its script. Names and options go into `case.json`, never code."""
    plan = run.plan
    assert plan
    require_vacant(folder)
    folder.mkdir(parents=True, exist_ok=True)
    subgraph = evidence.subgraph
    config, backend = plan.config, plan.cell.backend
    onnx_format.save(subgraph.model, folder)
    write_arrays(folder / "inputs.npz", subgraph.feed)
    write_arrays(folder / "expected.npz", subgraph.expected)
    write_arrays(folder / "bounds.npz", _element_bounds(evidence))
    device = Device.parse(config.device)
    case = {
        "seen_with": f"{backend} {run.version}",
        "symptom": evidence.symptom,
        "nodes": [node.name for node in subgraph.nodes],
        "backend": backend,
        "device": device.kind,
        "hardware": run.effective.device if run.effective else device.hardware,
        "precision": device.precision,
        "threads": config.threads or 0,
        "options": config.options,
        "settings": run.effective.settings if run.effective else {},
        "timeout": plan.timeout,
        "tolerances": {name: one.bounds() for name, one in evidence.tolerances.items()},
    }
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n", encoding="utf-8")
    ending = "plainly" if evidence.status is Status.DRIFTED else "guarded"
    parts = [
        _template(name).read_text("utf-8")
        for name in ("opening", _script_of(backend), "checking", ending)
    ]
    (folder / SCRIPT).write_text("\n\n".join(parts), encoding="utf-8")
    return Reproducer(folder, _fails(folder / SCRIPT, plan))


def has_script(backend: str) -> bool:
    """Whether there is a reproducer script for a backend, or for its runtime."""
    return _template(_script_of(backend)).is_file()


def _element_bounds(evidence: FaultySubgraph) -> Tensors:
    """How far each element of the outputs may be off, where it has a bound."""
    return {
        name: tolerance.element_bounds(array, tuple(map(slice, array.shape)))
        for name, tolerance in evidence.tolerances.items()
        if tolerance.max_abs is not None
        for array in [np.atleast_1d(evidence.subgraph.expected[name])]
    }


def _script_of(backend: str) -> str:
    return backend if _template(backend).is_file() else runtime_of(backend)


def _template(name: str) -> Path:
    return Path(__file__).with_name("scripts") / f"{name}.txt"


def _fails(script: Path, plan: CellPlan) -> bool:
    command = [*plan.python.command, str(script.absolute())]
    try:
        done = subprocess.run(
            command, capture_output=True, check=False, timeout=plan.timeout + _START_UP_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 1 and b"FAULT" in done.stdout
