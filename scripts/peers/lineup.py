"""The models on which the tools meet, and how their ratios are put."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from inferpace.cells import Cell, Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.estimates import estimate
from inferpace.models import onnx_format
from inferpace.plan.baselines import compute_baseline
from inferpace.plan.cells import plan_cell
from inferpace.plan.models import PreparedModel
from inferpace.plan.options import parse_options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import make_side
from inferpace.progress import Progress
from inferpace.runner.plans import CellPlan
from inferpace.suite.project import SUITE_FILE, Project
from models.convnet import build

ROOT = Path(__file__).parents[2]
TIMED = ["resnet18", "minilm", "small"]


class Lineup:
    def __init__(self, scratch: Path, files: Sequence[str]) -> None:
        self.scratch = scratch
        onnx.save(build(blocks=2, size=32), small := scratch / "small.onnx")
        options = parse_options(["resnet18", "minilm", *files, small])
        resolved = resolve(Project.load(ROOT / SUITE_FILE), options)
        self.trained = resolved.models[:-1]
        self.side = make_side(resolved, scratch, Progress())

    def plan(self, name: str, backend: str, model: PreparedModel | None = None) -> CellPlan:
        plan = plan_cell(self.side, Cell(name, backend, "CPU"), model)
        assert isinstance(plan, CellPlan), plan
        return plan

    def beside(self, name: str, file: Path) -> Callable[[str], CellPlan]:
        """For each backend, another file on the model's inputs, with a baseline of its own."""
        model, graph = self.side.models.get(name), onnx_format.inspect(file)
        folder = self.side.models.new_folder()
        baseline = compute_baseline(graph, model.main.samples, folder, 120, Progress())
        files, check = (replace(model.main, graph=graph),), AccuracyCheck(baseline, Precision.F32)
        other = replace(model, files=files, accuracy_check=check)
        return lambda backend: self.plan(name, backend, other)


def summary(ratios: Sequence[float]) -> str:
    found = estimate(ratios)
    return f"{found.value:.3f} [{found.low:.3f}, {found.high:.3f}]"
