"""A folder that shows a runtime's fault to someone who has only that runtime and NumPy."""

import json
import subprocess
import zipfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np

from inferpace.backends import runtime_of
from inferpace.cells import Device
from inferpace.errors import InputError, Status
from inferpace.explain.isolating import Evidence
from inferpace.models import onnx_format
from inferpace.runner.cell_run import CellPlan, CellRun
from inferpace.system.files import require_writable
from inferpace.tensors import Tensors

SCRIPT = "reproduce.py"
_START_UP_SECONDS = 60


@dataclass(frozen=True)
class Reproducer:
    folder: Path
    reproduces: bool
    """Whether its script showed the fault when it was run under the same interpreter."""


def require_vacant(folder: Path) -> None:
    require_writable(folder / SCRIPT)
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Give --reproducer a new or empty folder.")


def write_reproducer(
    folder: Path, evidence: Evidence, trial: CellRun, version: str | None
) -> Reproducer:
    """Names and options go into `case.json`, never into the script's code."""
    entry = trial.entry
    assert entry
    require_vacant(folder)
    folder.mkdir(parents=True, exist_ok=True)
    cut, job, backend = evidence.cut, entry.job, entry.cell.backend
    onnx_format.save(cut.model, folder)
    _save(folder / "inputs.npz", cut.feed)
    _save(folder / "expected.npz", cut.expected)
    device = Device.parse(job.device)
    case = {
        "seen_with": f"{backend} {version}",
        "symptom": evidence.symptom,
        "nodes": [node.name for node in cut.nodes],
        "backend": backend,
        "device": device.kind,
        "index": device.index,
        "precision": device.precision,
        "threads": job.threads,
        "options": job.options,
        "settings": trial.effective.settings if trial.effective else {},
        "timeout": entry.timeout,
        "tolerances": {name: one.bounds() for name, one in evidence.tolerances.items()},
    }
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n", encoding="utf-8")
    runner = backend if backend == "opencv-gapi" else runtime_of(backend)
    ending = "plainly" if evidence.status is Status.DRIFTED else "guarded"
    parts = [_template(name) for name in ("opening", runner, "checking", ending)]
    (folder / SCRIPT).write_text("\n\n".join(parts), encoding="utf-8")
    return Reproducer(folder, _fails(folder / SCRIPT, entry))


def _template(name: str) -> str:
    return (resources.files("inferpace.explain") / "scripts" / f"{name}.txt").read_text("utf-8")


def _save(path: Path, arrays: Tensors) -> None:
    # Not `np.savez`, for which a value called `file` would be an argument.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, array, allow_pickle=False)


def _fails(script: Path, entry: CellPlan) -> bool:
    command = [entry.python.path, "-I" if entry.python.isolated else "-P", str(script.absolute())]
    try:
        done = subprocess.run(
            command, capture_output=True, check=False, timeout=entry.timeout + _START_UP_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 1 and b"FAULT" in done.stdout
