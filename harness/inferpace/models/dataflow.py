"""A model as operations and the values between them, whatever its format.

Operations go by ONNX's names, into which the other formats translate theirs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inferpace.tensors import Array

DeclaredShape = tuple[int | str, ...]

KEEPING_VALUES = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Cast"}
_PICKING = {"Expand", "Slice", "Gather", "Split", "Tile", "Clip", "ReduceMax", "CastLike"}
_JOINING = {"Concat", "Min", "Max"}
ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Floor", "Ceil", "Round", "Mod"}


@dataclass(frozen=True, eq=False)
class Operation:
    """One node. A body of an If or a Loop is spread out beside it."""

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, int] = field(default_factory=dict)
    makes_floats: bool = False
    """It is a Cast to a floating-point type."""
    is_nested: bool = False


class Use(NamedTuple):
    """One input of one operation."""

    operation: Operation
    position: int

    @property
    def kind(self) -> str:
        """The kind of the operation."""
        return self.operation.kind

    @property
    def moves_values(self) -> bool:
        """Whether the operation hands on this input's values, or some of them, unchanged."""
        if self.kind == "Where":
            return self.position > 0
        is_data = self.position == 0 and self.kind in KEEPING_VALUES | _PICKING
        return is_data or self.kind in _JOINING


@dataclass(frozen=True)
class Stored:
    """A tensor that the file holds."""

    dtype: str
    """As NumPy names it, or as in `int4` and `bfloat16`."""
    shape: tuple[int, ...]
    read: Callable[[], Array]


class Dataflow:
    """The operations of a model, in the order of their running."""

    def __init__(
        self,
        operations: Iterable[Operation],
        stored: Mapping[str, Stored],
        inferred_shape: Callable[[str], DeclaredShape | None],
    ) -> None:
        self.operations, self.stored = list(operations), stored
        self._inferred_shape = inferred_shape
        self._writers = {name: one for one in self.operations for name in one.outputs}
        self._uses: dict[str, list[Use]] = defaultdict(list)
        self.constants = {"", *stored}
        """The values that depend on no input."""
        for operation in self.operations:
            for position, name in enumerate(operation.inputs):
                self._uses[name].append(Use(operation, position))
            if self.constants.issuperset(operation.inputs):
                self.constants.update(operation.outputs)

    def has(self, kinds: tuple[str, ...]) -> bool:
        """Whether the kind of any operation starts with one of these."""
        return any(operation.kind.startswith(kinds) for operation in self.operations)

    def uses(self, names: Collection[str], through: Callable[[Use], bool]) -> Iterator[Use]:
        """The uses of some values, and of the results of those uses that `through` accepts."""
        pending, seen = list(names), set(names)
        while pending:
            for use in self._uses.get(pending.pop(), ()):
                yield use
                if through(use):
                    results = [name for name in use.operation.outputs if name and name not in seen]
                    seen.update(results)
                    pending += results

    def origin(self, name: str) -> Stored | Operation | None:
        """What made a value, before it was reshaped or sliced. None: an input of the model."""
        seen = set()
        while name not in self.stored and name not in seen:
            seen.add(name)
            writer = self._writers.get(name)
            if not (writer and writer.kind in KEEPING_VALUES | _PICKING):
                return writer
            name = writer.inputs[0]
        return self.stored.get(name)

    def shape_of(self, name: str) -> DeclaredShape | None:
        """The shape of a value, as far as it can be known without running the model."""
        return self.stored[name].shape if name in self.stored else self._inferred_shape(name)
