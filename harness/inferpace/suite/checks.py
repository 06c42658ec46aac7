"""The suite's keys that say what counts as right: tolerances, tasks, parity and known issues."""

from collections.abc import Hashable, Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self, get_args

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, Field, FiniteFloat, StrictInt, model_validator

from inferpace.cells import Cell, Precision
from inferpace.errors import suggest
from inferpace.suite.sources import Function
from inferpace.suite.tables import BackendName, Bound, Count, DeviceName, Listed, Lowered, Table
from inferpace.system import machine

Share = Annotated[FiniteFloat, Field(gt=0, le=1)]
DecoderName = Literal["rows7", "ssd", "boxes", "yolov3", "yolov2"]
_DECODERS = get_args(DecoderName)
_TINY_YOLOV2_ANCHORS = [(1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52)]


class Condition(Table):
    """Where a rule applies. What is left out matches everything."""

    backend: Annotated[list[BackendName], Listed] = []
    device: Annotated[list[DeviceName], Listed] = []
    version: Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))] = ""
    cpu: Annotated[list[str], Listed] = []

    @property
    def condition(self) -> Hashable:
        """A key that is equal for two rules that apply in the same places."""
        return frozenset(self.backend), frozenset(self.device), self.version, frozenset(self.cpu)

    def holds(self, cell: Cell, version: str) -> bool:
        """Whether the rule applies to this cell, at this runtime version, on this machine's CPU."""
        return (
            cell.backend in (self.backend or [cell.backend])
            and cell.device in (self.device or [cell.device])
            and (not self.version or SpecifierSet(self.version).contains(version, prereleases=True))
            and all(
                (feature.lstrip("!").lower() in machine.cpu_features()) != feature.startswith("!")
                for feature in self.cpu
            )
        )


class ToleranceRule(Condition):
    """A `tolerance` entry: bounds that replace the defaults."""

    precision: Annotated[Precision | None, Lowered] = None
    output: str | None = None
    max_abs: Bound | None = None
    cosine: Bound | None = None
    length: Bound | None = None
    disagreement: Bound | None = None
    score: Bound | None = None
    box: Bound | None = None
    flips: Bound | None = None
    kl: Bound | None = None
    nan: bool | None = None
    """Whether NaN in the baseline is a right answer."""
    factor: Annotated[FiniteFloat, Field(gt=0, le=1e6)] = 1
    """Multiplies the bounds, so that each element keeps one of its own scale."""

    def is_for(self, output: str, precision: Precision) -> bool:
        """Whether the rule is about this output at this precision."""
        return self.precision in (None, precision) and self.output in (None, output)


class KnownIssue(Condition):
    """A `[[known]]` entry: a failure that is expected of some models in some places."""

    model: Annotated[list[str], Field(min_length=1), Listed]
    reason: Annotated[str, Field(min_length=1)]
    run: bool = True
    max_abs: Bound | None = None
    """If given, the issue is only wrong values up to this size."""

    def covers(self, other: "KnownIssue") -> bool:
        """Whether this issue excuses, for one model, all that the other does."""
        places = (self.backend, other.backend), (self.device, other.device)
        is_as_large = self.max_abs is None or (
            other.max_abs is not None and other.max_abs <= self.max_abs
        )
        return (
            all(not ours or (theirs and set(theirs) <= set(ours)) for ours, theirs in places)
            and self.version in ("", other.version)
            and set(self.cpu) <= set(other.cpu)
            and (not self.run or (other.run and is_as_large))
        )

    def concerns(self, model: str) -> bool:
        """Whether a pattern matches the model. It covers the shapes and operator cases below it."""
        patterns = (pattern + tail for pattern in self.model for tail in ("", "@*", "/*"))
        return model in self.model or any(fnmatchcase(model, pattern) for pattern in patterns)


class Parity(Table):
    """A `parity` entry: two backends whose outputs must agree with each other."""

    base: BackendName
    head: BackendName
    max_abs: Bound | dict[str, Bound] | None = None

    def bound_of(self, output: str) -> float | None:
        """The stated bound on an output's difference, or None for the default."""
        bounds = self.max_abs
        return bounds.get(output, bounds.get("")) if isinstance(bounds, dict) else bounds

    def is_as_strict_as(self, other: "Parity", outputs: Iterable[str]) -> bool:
        """Whether no bound is looser than the other's. A stated and a default one never compare."""
        if (self.base, self.head) != (other.base, other.head):
            return False
        bounds = ((self.bound_of(name), other.bound_of(name)) for name in outputs)
        return all(a == b if a is None or b is None else a <= b for a, b in bounds)


class Task(Table):
    """A model's `task`: what its outputs mean, so that they can be judged in those terms."""

    kind: Annotated[Literal["classification", "detection", "embedding", "custom"], Lowered]
    output: str | None = None
    axis: StrictInt | None = None
    """The axis of the classes. None: told by the output's shape."""
    top: Count = 5
    decoder: DecoderName | Function | None = None
    threshold: Share = 0.5
    margin: Bound = 0.05
    iou: Share = 0.5
    anchors: list[tuple[Bound, Bound]] = _TINY_YOLOV2_ANCHORS
    unordered: Annotated[list[str], Listed] = []
    score: Function | None = None
    """For a custom task, the function that scores an item's outputs against its label."""

    @property
    def lowest_score(self) -> float:
        """The score from which a detection is matched at all."""
        return self.threshold - self.margin

    @property
    def sure_score(self) -> float:
        """The score from which a detection counts as missed or extra if it has no match."""
        return self.threshold + self.margin

    @property
    def function(self) -> Function | None:
        """The user's function that it calls: its decoder or its score."""
        return self.decoder if isinstance(self.decoder, Function) else self.score

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, value: object) -> object:
        decoder = value.get("decoder") if isinstance(value, dict) else None
        if isinstance(decoder, str) and ":" not in decoder and decoder not in _DECODERS:
            raise ValueError(f"there is no decoder '{decoder}'. {suggest(decoder, _DECODERS)}")
        if isinstance(value, dict) and "score" in value:
            return {"kind": "custom"} | value
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        if self.decoder and self.kind != "detection":
            raise ValueError('a decoder is for kind = "detection"')
        if (self.kind == "custom") != (self.score is not None):
            raise ValueError('a custom task, and only it, needs score = "FILE.py:NAME"')
        if self.unordered and not isinstance(self.decoder, Function):
            raise ValueError("unordered is for decoder functions; the built-in ones know their own")
        return self
