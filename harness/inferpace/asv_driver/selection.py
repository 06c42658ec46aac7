"""Which of our benchmarks, and which of their cells, a call of asv has selected."""

import ast
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from inferpace.cells import Cell
from inferpace.metrics import BROKEN, METRICS, Metric


@dataclass(frozen=True)
class Questions:
    """The questions that asv is going to ask at each commit."""

    questions: dict[str, tuple[Metric, Cell]]
    """By the name under which asv runs a benchmark for one combination of its parameters."""

    @classmethod
    def of(cls, benchmarks: Any) -> Self:
        """The selection in asv's `Benchmarks`. Those of the user's own are not part of it."""
        questions = {}
        for name, benchmark in benchmarks.items():
            if metric := METRICS.get(benchmark.get("metric")):
                cells = [Cell(*map(ast.literal_eval, one)) for one in product(*benchmark["params"])]
                for index in benchmarks.benchmark_selection.get(name) or range(len(cells)):
                    questions[f"{name}-{index}"] = metric, cells[index]
        return cls(questions)

    @property
    def cells(self) -> list[Cell]:
        """The cells that any benchmark is run for."""
        return list(dict.fromkeys(cell for _, cell in self.questions.values()))

    @property
    def wanted(self) -> list[Metric]:
        """The metrics to measure."""
        return with_what_they_need([metric for metric, _ in self.questions.values()])


def with_what_they_need(tracked: list[Metric]) -> list[Metric]:
    """These metrics and, with any figure of drift, the judging that gives it."""
    is_judged = any(metric.is_drift for metric in tracked)
    return list(dict.fromkeys([*tracked, BROKEN] if is_judged else tracked))
