"""What a runtime must offer to be measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from inferpace.backends.inventory import Inventory
from inferpace.tensors import Tensors

Option = bool | int | float | str
Call = Callable[[], object]
Settings = dict[str, str]
"""What a runtime was told, in its own words: enough to set it up alike in another program."""
Span = tuple[int, int]
"""When a request was handed over and when its result was there, in nanoseconds."""


@dataclass(frozen=True)
class BackendConfig:
    """All that a backend is told. It crosses to the worker as JSON."""

    device: str
    model: str
    shapes: dict[str, list[int]]
    """The shape of each input, with -1 where it differs between the samples."""
    outputs: dict[str, int | None]
    """The rank that the graph declares for each output."""
    threads: int
    requests: int
    options: dict[str, Option]


@dataclass(frozen=True)
class Effective:
    """What really ran, as the runtime tells it. None: the runtime has no way to tell."""

    version: str
    device: str
    precision: str | None
    threads: int | None
    emulated: bool = False
    """The device has no instructions for the lower precision."""
    adapter: str | None = None
    """The accelerator's product name."""
    software: bool = False
    """The accelerator is a driver that computes on the CPU."""
    cpu_share: float | None = None
    """The share of the nodes that the device left to the CPU."""
    hidden_fallback: bool = False
    """The device may leave more to the CPU than the runtime tells."""
    settings: Settings = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        """What must stand beside the figures, lest they be taken for the device's own."""
        labels = ["software"] * self.software + ["emulated"] * self.emulated
        if self.cpu_share:
            percent = min(99, max(1, round(100 * self.cpu_share)))
            labels.append(f"{'≥' * self.hidden_fallback}{percent}% on CPU")
        elif self.hidden_fallback and not self.software:
            labels.append("CPU share unknown")
        return labels


@dataclass(frozen=True)
class Concurrency:
    """How several requests were kept in flight."""

    method: str
    requests: int
    threads: int | None
    streams: int | None = None
    settings: Settings = field(default_factory=dict)


@dataclass(frozen=True)
class Layer:
    """A node as the runtime executes it, after its fusions, timed by the runtime's profiler."""

    name: str
    """The ONNX node's, where the runtime keeps that."""
    op: str
    seconds: float
    """The median per call, after warm-up."""
    kernel: str | None = None


class Pipeline(Protocol):
    """A model set up for several requests at once."""

    concurrency: Concurrency

    def saturate(self, feed: Tensors, seconds: float, waves: int) -> list[Span]:
        """Keep every request busy for so long and for at least so many calls, then stop all."""

    def infer_all(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        """The results of different inputs in flight together, in the order of the inputs."""


class Backend(Protocol):
    """One model on one device. The methods are called in the order in which they stand here."""

    errors: ClassVar[tuple[type[Exception], ...]]
    """What the runtime raises when it rejects a model."""

    @staticmethod
    def version() -> str: ...

    @staticmethod
    def devices() -> Inventory: ...

    def __init__(self, job: BackendConfig) -> None:
        """Start the runtime. Refuse a device that it lacks and an option that it does not know."""

    def read(self) -> bool:
        """Parse the file, or return False if the runtime does that while compiling."""

    def reshape(self) -> bool:
        """Fix the model's open shapes, or return False if there is no such step."""

    def compile(self) -> None: ...

    def bind(self, feed: Tensors) -> Call:
        """The runtime's own call for these inputs: host arrays in, the caller's arrays out."""

    def infer(self, feed: Tensors) -> Tensors: ...

    def own_time(self) -> float | None:
        """The seconds of the last call by the runtime's own clock, if it keeps one."""

    def effective(self) -> Effective:
        """Read back what ran. Refuse if that is not the device and precision asked for."""

    def kernels(self) -> list[str] | None:
        """The nodes that the runtime executes, each with its implementation if that is known."""

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        """Time each layer for about so long. In the order of execution; None without a profiler."""

    def cached_compile(self, folder: Path) -> Call | None:
        """Fill the runtime's cache in `folder` if need be, and return a compile that uses it.

        The call returns something false if the cache was not used. None: there is no cache.
        """

    def pipeline(self) -> Pipeline:
        """Give up the model compiled for latency, and set one up for throughput."""
