"""The base class of all backends."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from inferpace.backends.decoding import CopiedCache, KvCache
from inferpace.backends.inventory import Adapter, Inventory
from inferpace.backends.threaded import ThreadedPipeline
from inferpace.backends.types import BackendConfig, Call, Effective, Layer, Pipeline
from inferpace.cells import Device
from inferpace.errors import InputError, unavailable, unsupported
from inferpace.tensors import Tensors


class Backend(ABC):
    """One model on one device of one runtime, inside a worker process.

    A subclass writes the four abstract methods. The defaults of the others describe a runtime that
    computes in FP32 on the CPU, has no options, and takes one request at a time. The methods are
    called in the order in which they stand here.
    """

    errors: ClassVar[tuple[type[Exception], ...]] = (RuntimeError,)
    """What the runtime raises when it rejects a model. Any other exception counts as a crash."""
    is_stateful = False
    """Whether the compiled model keeps state from one call to the next, which `reset` clears."""
    compiles_in_calls = False
    """Whether a call on the CPU may compile for long. On an accelerator any may."""

    @staticmethod
    @abstractmethod
    def version() -> str:
        """The release of the runtime."""

    @staticmethod
    def devices() -> Inventory:
        """The devices on which the runtime can run here."""
        return Inventory([Adapter("CPU")])

    def __init__(self, config: BackendConfig) -> None:
        """Start the runtime. Refuse a device that it lacks and an option that it does not know."""
        self.config = config
        name, device = type(self).__name__, Device.parse(config.device)
        adapter = self.devices().find(device, name)
        if device.precision not in (None, *adapter.precisions):
            raise unavailable(f"{name} has no {device} here, only {', '.join(adapter.names())}")
        if config.options:
            raise InputError(f"{name} has no options. Remove them from the suite.")

    def read(self) -> bool:
        """Parse the file, or return False if the runtime does that while compiling."""
        return False

    def reshape(self) -> bool:
        """Fix the model's dynamic shapes, or return False if there is no such step."""
        return False

    @abstractmethod
    def compile(self) -> None:
        """Make the model ready for its first call."""

    def bind(self, feed: Tensors) -> Call:
        """The call that is timed: it hands the runtime these arrays, and takes the outputs back.

        Calls that were bound to different samples are made in turn.
        """
        return partial(self.infer, feed)

    @abstractmethod
    def infer(self, feed: Tensors) -> Tensors:
        """The outputs for these inputs, by name, in arrays that no later call overwrites."""

    def reset(self) -> None:  # noqa: B027 - most models have no state
        """Bring a stateful model back to the state in which it was compiled."""

    @cached_property
    def kv_cache(self) -> KvCache:
        """The way in which a decoder is called. By default its cache goes through `infer`."""
        decoder = self.config.decoder
        if not (decoder and decoder.cache):
            raise unsupported("this backend cannot generate with a stateful model")
        return CopiedCache(decoder, self.infer)

    def own_time(self) -> float | None:
        """The seconds of the last call by the runtime's own clock, if it keeps one."""
        return None

    @abstractmethod
    def effective(self) -> Effective:
        """Read back what really ran. Refuse if that is not the device and precision asked for."""

    def device_memory(self) -> int | None:
        """The bytes in use on the accelerator, if its driver tells. First asked before `read`."""
        return None

    def kernels(self) -> list[str] | None:
        """The nodes that the runtime executes, each with its implementation if that is known."""
        return None

    def profile(self, feed: Tensors, seconds: float) -> list[Layer] | None:
        """Time each layer for about so long, in the order of execution. None without a profiler."""
        return None

    def cached_compile(self, folder: Path) -> Call | None:
        """Fill the runtime's cache in `folder` if need be, and return a compile that uses it.

        The call returns something false if the cache was not used. None: there is no cache. If
        this saves much time, the folder comes back as `config.model_cache`.
        """
        return None

    def pipeline(self) -> Pipeline:
        """Give up the model that was compiled for latency, and set one up for throughput."""
        ran = self.effective()
        return ThreadedPipeline([self], "one request at a time", ran.threads, ran.settings)
