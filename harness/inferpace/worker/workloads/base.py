"""What a workload is, and the plainest one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from inferpace import metrics
from inferpace.backends.base import Backend
from inferpace.backends.types import SINGLE_CALL, Call
from inferpace.metrics import Metric
from inferpace.tensors import Array, Tensors

if TYPE_CHECKING:
    from inferpace.worker.preprocessing import Preprocessing, Region

Statistics = Mapping[Metric, Callable[[Sequence[float]], float]]


class NotApplicable(Exception):
    """A model or an interpreter lacks what a workload needs. The message says what that is."""


class ImageInput(Protocol):
    """An input that is fed with images."""

    @property
    def name(self) -> str:
        """The name of the model's input."""

    @property
    def preprocessing(self) -> "Preprocessing":
        """The steps from an image to this input."""

    def items(self) -> Iterator[tuple[Array, "Region | None"]]:
        """Each decoded image, with the region of it to use, if any."""


class Inputs(Protocol):
    """What a model's samples were made from."""

    @property
    def shapes(self) -> dict[str, list[int]]:
        """The shape of each input, by name."""

    @property
    def timed(self) -> tuple[int, ...]:
        """The numbers of the samples that are timed."""

    @property
    def images(self) -> Sequence[ImageInput]:
        """The inputs that are fed with images."""


class Units(NamedTuple):
    """The calls that each do one unit of a workload. They are made in turn."""

    calls: list[Call]
    before_each: Call | None = None
    """What must come before each call, off the clock."""

    @classmethod
    def on(cls, backend: Backend, calls: list[Call]) -> "Units":
        """Calls that each start from the state in which the model was compiled."""
        return cls(calls, backend.reset if backend.is_stateful else None)


class Workload(ABC):
    """One unit of work that is timed, the outputs by which it is judged, and its metrics."""

    name: ClassVar[str]
    statistics: ClassVar[Statistics]
    """Its metrics, each with the function that makes it from the seconds of many units."""
    other_metrics: ClassVar[tuple[Metric, ...]] = ()
    """Those that are measured in other ways, and have no meaning without this workload."""
    companions: ClassVar[tuple["Workload", ...]] = ()
    """The workloads that are timed wherever this one is."""
    speed: ClassVar[Metric] = metrics.LATENCY
    """As a model's main workload, the metric by which its cells are ranked."""

    @property
    def takes_requests(self) -> bool:
        """Whether it is also run with several requests in flight."""
        return metrics.THROUGHPUT_ASYNC in self.other_metrics

    @property
    def metrics(self) -> list[Metric]:
        """All the metrics that a model has by having this workload."""
        inherited = (metric for companion in self.companions for metric in companion.metrics)
        return [*self.statistics, *self.other_metrics, *inherited]

    def stage(self, inputs: Inputs, folder: Path) -> None:  # noqa: B027 - most need nothing
        """In the parent, write what `units` will need. May raise NotApplicable."""

    def steps(self, shapes: Mapping[str, Sequence[int]]) -> int:
        """If each unit builds on the last, after how many they start anew on such samples."""
        return 0

    @abstractmethod
    def units(self, backend: Backend, feeds: Sequence[Tensors], folder: Path) -> Units:
        """In the worker, the calls that each do one unit of the work. May raise NotApplicable."""

    def fill_memory(self, backend: Backend, feed: Tensors) -> None:  # noqa: B027
        """Do whatever takes more memory than a few units do."""

    def outputs(self, backend: Backend, feed: Tensors) -> Tensors:
        """What is stored as the baseline of one sample, and what is compared with that."""
        backend.reset()
        return backend.infer(feed)


class SingleCall(Workload):
    """One inference on tensors that are ready."""

    name = SINGLE_CALL
    statistics: ClassVar[Statistics] = {metrics.LATENCY: median, metrics.THROUGHPUT_SYNC: fmean}
    other_metrics = (metrics.LATENCY_RUNTIME, metrics.THROUGHPUT_ASYNC, metrics.LATENCY_LOADED)

    def units(self, backend: Backend, feeds: Sequence[Tensors], folder: Path) -> Units:
        return Units.on(backend, [backend.bind(feed) for feed in feeds])
