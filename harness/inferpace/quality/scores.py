"""What a run made of the labelled items, and the base of what scores it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from inferpace.estimates import Estimate, mean_interval, tally
from inferpace.tensors import Array, Tensors


@dataclass(frozen=True)
class Scores:
    """A run's outputs, reduced to a few bytes for each item."""

    value: float
    """From 0 to 1, and higher is better."""
    by_item: Array
    """From 0 to 1. Their mean is `value`, unless there is `without_each_group`."""
    answers: Array
    """A number for each item, which differs between two runs if their answers do."""
    top_k: float | None = None
    without_each_group: Array | None = None
    """For a value that is no mean, such as mAP, what it is with each group of items left out."""

    @property
    def estimate(self) -> Estimate:
        """The value and, if it is a mean, its 90% interval."""
        if self.without_each_group is not None:
            return Estimate(self.value)
        return Estimate(self.value, *mean_interval(tally(self.by_item.tolist()), 0, 1))


class Scorer(ABC):
    """Holds a model's outputs against the labels."""

    measure: str
    """What its value is called."""
    chance: float = 0
    """The value that guessing would reach."""
    top: int | None = None
    """The k of top-k accuracy, if it gives that."""
    notes: tuple[str, ...] = ()

    @abstractmethod
    def score(self, stacks: Iterable[Tensors]) -> Scores:
        """Reduce the outputs of all samples, which come in stacks and in order."""
