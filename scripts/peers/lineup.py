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
from inferpace.plan.models import PreparedModel
from inferpace.plan.resolving import Options, select
from inferpace.plan.sides import Side
from inferpace.runner.cell_run import CellPlan
from inferpace.suite.project import SUITE_FILE, Project
from models.convnet import build

ROOT = Path(__file__).parents[2]
TIMED = ["resnet18", "minilm", "small"]


class Lineup:
    def __init__(self, scratch: Path, files: Sequence[str]) -> None:
        self.scratch = scratch
        onnx.save(build(blocks=2, size=32), small := scratch / "small.onnx")
        request = Options(["resnet18", "minilm", *files, str(small)])
        selection = select(Project.load(ROOT / SUITE_FILE), request)
        self.trained = selection.models[:-1]
        self.side = Side.of("", selection, scratch, lambda _: None, judged=True)

    def entry(self, model: str, backend: str, subject: PreparedModel | None = None) -> CellPlan:
        trial = self.side.trial(Cell(model, backend, "CPU"), subject)
        assert trial.entry, trial.failure
        return trial.entry

    def beside(self, model: str, file: Path) -> Callable[[str], CellPlan]:
        """For each backend, another file on the model's inputs, with a baseline of its own."""
        subject, graph = self.side.subjects.get(model), onnx_format.inspect(file)
        baseline = compute_baseline(graph, subject.samples, self.side.subjects.new_folder(), 120)
        other = replace(subject, graph=graph, accuracy_check=AccuracyCheck(baseline, Precision.F32))
        return lambda backend: self.entry(model, backend, other)


def summary(ratios: Sequence[float]) -> str:
    found = estimate(ratios)
    return f"{found.value:.3f} [{found.low:.3f}, {found.high:.3f}]"
