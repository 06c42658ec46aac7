"""The configuration that a backend is given, and the types in which it reports a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from inferpace.tensors import Tensors

SINGLE_CALL, GENERATION = "single_call", "generation"

Option = bool | int | float | str
Call = Callable[[], object]
Settings = dict[str, str]
"""What a runtime was told, in its own words: enough to set it up alike in another program."""
Span = tuple[int, int]
"""When a request was handed over and when its result was there, in nanoseconds."""
CacheKind = Literal["stateful", "shared", "copied"]
"""A KV cache is inside the model, in the runtime's own tensors, or copied out and in again."""


@dataclass(frozen=True)
class Decoder:
    """The inputs through which a language model generates, for one text at a time."""

    shapes: dict[str, list[int]]
    """With -1 along the sequence."""
    dtypes: dict[str, str]
    cache: dict[str, str]
    """For each input of the KV cache, the output that continues it. A stateful model has none."""
    vocabulary: int
    context: int | None = None
    """The most tokens that it takes, if that is known."""
    is_in_place: bool = False
    """Each past and its present may be one buffer."""


@dataclass(frozen=True)
class CacheInfo:
    """How a decoder's KV cache was kept."""

    kind: CacheKind
    precision: str | None
    """Such as `f32` or `u8`. None: the runtime does not tell."""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.kind, self.precision]))


@dataclass(frozen=True)
class BackendConfig:
    """The model file, device and settings with which a backend runs one cell."""

    device: str
    model: str
    """The path of the model file."""
    shapes: dict[str, list[int]]
    """The shape of each input, with -1 where it differs between the samples."""
    outputs: dict[str, int | None]
    """The rank that the graph declares for each output."""
    threads: int | None
    """None leaves the choice to the runtime."""
    requests: int
    options: dict[str, Option]
    workload: str = SINGLE_CALL
    """The workload that gives the first result, and the outputs that are judged."""
    decoder: Decoder | None = None
    """Set if the model generates. Its backend is then given the decoder's `shapes`."""
    driver_cache: str | None = None
    """A folder for whatever is cached without being asked for. A cold start finds it empty."""
    model_cache: str | None = None
    """The folder that `cached_compile` has filled, if every compile may go through it."""


@dataclass(frozen=True)
class ModuleSource:
    """Where a PyTorch module comes from. As JSON, this is the model file of that backend."""

    path: str
    """A .pt2 file, or the Python file that has `function`."""
    function: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    folder: str = ""
    """The folder in which the function runs."""
    pad_id: int | None = None
    """The token with which the model's texts are padded."""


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
    cache: CacheInfo | None = None
    adapter_memory: int | None = None
    """The bytes that the accelerator has."""
    cuda_share: float | None = None
    """The share of the nodes that TensorRT left to CUDA."""

    @property
    def labels(self) -> list[str]:
        """The warnings to show beside figures that might be mistaken for the device's own."""
        flags = {"software": self.software, "emulated": self.emulated}
        labels = [label for label, is_set in flags.items() if is_set]
        if self.cache and self.cache.precision and self.cache.precision[0] in "ui":
            labels.append(f"{self.cache.precision} cache")
        if self.cuda_share:
            labels.append(f"{_percent(self.cuda_share)} on CUDA")
        if self.cpu_share:
            at_least = "≥" if self.hidden_fallback else ""
            labels.append(f"{at_least}{_percent(self.cpu_share)} on CPU")
        elif self.hidden_fallback and not self.software:
            labels.append("CPU share unknown")
        return labels


def _percent(share: float) -> str:
    """A part is never rounded to nothing or to all."""
    return f"{min(99, max(1, round(100 * share)))}%"


@dataclass(frozen=True)
class Concurrency:
    """How several requests were kept in flight."""

    method: str
    requests: int
    threads: int | None = None
    streams: int | None = None
    settings: Settings = field(default_factory=dict)


@dataclass(frozen=True)
class Layer:
    """A node as the runtime executes it, after its fusions, timed by the runtime's profiler."""

    name: str
    """The name of the ONNX node, where the runtime keeps that."""
    op: str
    seconds: float
    """The median per call, after warm-up."""
    kernel: str | None = None


class Pipeline(Protocol):
    """A model set up for several requests at once."""

    concurrency: Concurrency

    def saturate(self, feeds: Sequence[Tensors], seconds: float, waves: int) -> list[Span]:
        """Keep every request busy for so long and for at least so many calls, then stop all.

        Whichever request is free takes the next of the feeds.
        """

    def infer_all(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        """The results of different inputs in flight together, in the order of the inputs."""
