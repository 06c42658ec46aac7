"""What judging a cell's outputs found."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from inferpace.cells import Precision

TASK = "(task)"
"""The name under which a task's errors stand beside the outputs'."""
_NEAR_MISS = {Precision.F32: 4}
"""An error up to so many times its bound may be rounding after all. Below FP32, up to twice."""


class Fault(StrEnum):
    """The kind of error in a cell's outputs."""

    MISSING = "missing output"
    SHAPE = "wrong shape"
    NOT_FINITE = "not finite"
    VALUES = "wrong values"
    LEAK = "leak between batch items"
    PARITY = "differs from another backend"
    ANSWERS = "other answers"


@dataclass(frozen=True)
class ErrorFigure:
    """The value of one drift metric."""

    value: float
    harmless: float
    """How far the value may move without any output leaving its tolerance."""
    low: float | None = None
    high: float | None = None
    """The 90% interval of a share of items."""

    @classmethod
    def within(cls, share: float, bound: float | None) -> Self:
        """The figure for a share and its bound. Without a bound, any share is harmless."""
        return cls(share, 1.0 if bound is None else bound)


@dataclass(frozen=True)
class Mismatch:
    """One way in which one output is wrong."""

    output: str
    fault: Fault
    aspect: str
    """For wrong values, the figure that is beyond its bound. Otherwise, what is wrong in words."""
    size: float = 0.0
    bound: float = 0.0
    detail: str = ""

    @property
    def words(self) -> str:
        """The mismatch as the end of a sentence that starts with the output's name."""
        if self.fault is Fault.VALUES:
            detail = f" ({self.detail})" if self.detail else ""
            aspect = self.aspect.replace("_error", " error")
            return f"has {aspect} {self.size:.2g}, beyond {self.bound:.2g}{detail}"
        return self.detail or self.aspect

    @property
    def is_of_direction(self) -> bool:
        """Whether the error is that of a whole vector, as a share of it, and not of an element."""
        return self.aspect in ("cosine", "length", "relative_error")

    @property
    def severity(self) -> tuple[bool, float]:
        """A sort key: any other fault outranks wrong values, which rank by error ÷ bound."""
        return self.fault is not Fault.VALUES, self.size / self.bound if self.bound else math.inf


@dataclass(frozen=True)
class Drift:
    """The result of judging a cell's outputs: mismatches, figures, and what went unchecked."""

    precision: Precision = Precision.F32
    mismatches: tuple[Mismatch, ...] = ()
    """The most severe first."""
    figures: dict[str, ErrorFigure] = field(default_factory=dict)
    """By metric name. Empty if the outputs cannot all be compared number by number."""
    used: dict[str, float] = field(default_factory=dict)
    """For each output, the largest ratio of an error to a bound that is not zero."""
    unchecked: tuple[str, ...] = ()
    """Which of the checks asked for could not be made, and why."""
    notes: tuple[str, ...] = ()
    conclusive: bool = True
    """False if the baseline can show a result to be wrong, but not to be right."""
    answers: str | None = None
    """Below FP32, how many of the answers changed, in words."""
    fails_own_check: bool = False
    """The runtime computes a quantised file wrongly, whatever that file's distance from another."""

    @property
    def is_malformed(self) -> bool:
        """Whether there is a fault other than wrong values, such as a wrong shape."""
        return any(one.fault not in (Fault.VALUES, Fault.ANSWERS) for one in self.mismatches)

    def mismatches_as(self, fault: Fault, reference: str) -> tuple[Mismatch, ...]:
        """The mismatches, relabelled as `fault` against a reference other than the baseline."""
        return tuple(
            replace(mismatch, fault=fault, detail=f"{mismatch.words}, against {reference}")
            for mismatch in self.mismatches
        )

    def joined(self, other: "Drift") -> Self:
        """This drift with the mismatches, figures and notes of a further check added."""
        return replace(
            self,
            mismatches=self.mismatches + other.mismatches,
            figures=larger(self.figures, other.figures),
            used=self.used | {n: max(one, self.used.get(n, one)) for n, one in other.used.items()},
            unchecked=self.unchecked + other.unchecked,
            notes=self.notes + other.notes,
            answers=self.answers or other.answers,
        )

    @property
    def fault(self) -> Fault | None:
        """The kind of the most severe mismatch, if there is one."""
        return self.mismatches[0].fault if self.mismatches else None

    @property
    def symptom(self) -> str | None:
        """The most severe mismatch in words."""
        if not self.mismatches:
            return None
        worst = self.mismatches[0]
        if worst.fault is Fault.ANSWERS:
            return worst.words
        others = len({mismatch.output for mismatch in self.mismatches} - {worst.output, TASK})
        wrong = "1 more output is" if others == 1 else f"{others} more outputs are"
        more = f" (and {wrong} wrong)" if others and worst.output != TASK else ""
        return f"'{worst.output}' {worst.words}{more}"

    @property
    def near_miss(self) -> str | None:
        """If only bounds on elements were missed, and narrowly, the rule with which it passes."""
        for mismatch in self.mismatches:
            is_of_rounding = mismatch.fault is Fault.VALUES and mismatch.aspect == "max_abs"
            if not (is_of_rounding and mismatch.bound):
                return None
        most = max(self.used.values(), default=0)
        if not 1 < most <= _NEAR_MISS.get(self.precision, 2):
            return None
        # With room for the other backends, which round differently.
        return f'{{ precision = "{self.precision}", factor = {math.ceil(1.25 * most)} }}'


def larger(ours: dict[str, ErrorFigure], theirs: dict[str, ErrorFigure]) -> dict[str, ErrorFigure]:
    """Both sets of figures merged, with the larger value for a metric that is in both."""
    return ours | {
        name: max(figure, ours.get(name, figure), key=lambda one: one.value)
        for name, figure in theirs.items()
    }
