"""What judging a cell's outputs found."""

import json
import math
from dataclasses import dataclass, field, replace
from enum import StrEnum

from inferpace.cells import Precision

TASK = "(task)"
"""The name under which a task's errors stand beside the outputs'."""


class Fault(StrEnum):
    MISSING = "missing output"
    SHAPE = "wrong shape"
    NOT_FINITE = "not finite"
    VALUES = "wrong values"
    LEAK = "leak between batch items"
    PARITY = "differs from another backend"


@dataclass(frozen=True)
class ErrorFigure:
    value: float
    harmless: float
    """How far the value may move without any output leaving its tolerance."""

    @classmethod
    def within(cls, share: float, bound: float | None) -> "ErrorFigure":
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
        if self.fault is Fault.VALUES:
            detail = f" ({self.detail})" if self.detail else ""
            return f"has {self.aspect} {self.size:.2g}, beyond {self.bound:.2g}{detail}"
        return self.detail or self.aspect

    @property
    def gravity(self) -> tuple[bool, float]:
        return self.fault is not Fault.VALUES, self.size / self.bound if self.bound else math.inf


@dataclass(frozen=True)
class Drift:
    precision: Precision = Precision.F32
    mismatches: tuple[Mismatch, ...] = ()
    """The gravest first."""
    figures: dict[str, ErrorFigure] = field(default_factory=dict)
    """By metric name. Empty if the outputs cannot all be compared number by number."""
    used: dict[str, float] = field(default_factory=dict)
    """For each output, the largest ratio of an error to a bound that is not zero."""
    unchecked: tuple[str, ...] = ()
    """Which of the checks asked for could not be made, and why."""
    notes: tuple[str, ...] = ()
    conclusive: bool = True
    """False if the baseline can show a result to be wrong, but not to be right."""

    @property
    def is_malformed(self) -> bool:
        return any(mismatch.fault is not Fault.VALUES for mismatch in self.mismatches)

    def mismatches_as(self, fault: Fault, reference: str) -> tuple[Mismatch, ...]:
        """The mismatches, as ones against another reference than the baseline."""
        return tuple(
            replace(mismatch, fault=fault, detail=f"{mismatch.words}, against {reference}")
            for mismatch in self.mismatches
        )

    def joined(self, other: "Drift") -> "Drift":
        return replace(
            self,
            mismatches=self.mismatches + other.mismatches,
            figures=larger(self.figures, other.figures),
            unchecked=self.unchecked + other.unchecked,
            notes=self.notes + other.notes,
        )

    @property
    def fault(self) -> Fault | None:
        return self.mismatches[0].fault if self.mismatches else None

    @property
    def symptom(self) -> str | None:
        """The gravest mismatch in words."""
        if not self.mismatches:
            return None
        worst, others = self.mismatches[0], len({one.output for one in self.mismatches}) - 1
        more = f" (and {others} more outputs are wrong)" if others else ""
        return f"'{worst.output}' {worst.words}{more}"

    @property
    def reason(self) -> str | None:
        """The symptom and, for wrong values, the tolerance with which they would pass."""
        if self.fault is not Fault.VALUES:
            return self.symptom
        output = self.mismatches[0].output
        # Raised by enough to stay above the error when rounded to two digits.
        bounds = [
            f"{one.aspect} = {one.size * 1.06:.2g}"
            for one in self.mismatches
            if (one.output, one.fault) == (output, Fault.VALUES)
        ]
        return (
            f'{self.symptom}; it would pass with tolerance = {{ precision = "{self.precision}", '
            f"output = {json.dumps(output, ensure_ascii=False)}, {', '.join(bounds)} }}"
        )


def larger(ours: dict[str, ErrorFigure], theirs: dict[str, ErrorFigure]) -> dict[str, ErrorFigure]:
    return ours | {
        name: max(figure, ours.get(name, figure), key=lambda one: one.value)
        for name, figure in theirs.items()
    }
