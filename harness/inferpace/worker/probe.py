"""Every reading that can be taken from one cell in one process. Both drivers use only these."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice, pairwise
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import TypeVar

import numpy as np

from inferpace import metrics
from inferpace.backends.base import Backend
from inferpace.backends.inventory import Inventory
from inferpace.backends.types import BackendConfig, Call, Concurrency, Effective, Layer
from inferpace.cells import Device
from inferpace.clock import stamp_calls, time_apart
from inferpace.errors import unsupported
from inferpace.metrics import Metric
from inferpace.tensors import (
    Tensors,
    endless_series,
    read_series,
    series_length,
    stacked,
    unstacked,
    write_series,
)
from inferpace.worker.memory import DeviceMemory, DeviceUse, PeakMemory
from inferpace.worker.rates import SteadyState, steady_state
from inferpace.worker.workloads import WORKLOADS
from inferpace.worker.workloads.base import NotApplicable, Units

T = TypeVar("T")

_CALLS_IN_MEMORY = 3


class Probe:
    """Takes readings from a backend. Its public methods are what the parent can call."""

    def __init__(self, backend_class: type[Backend]) -> None:
        self._class = backend_class
        self._units: Units | None = None

    def version(self) -> str:
        """The release of the runtime."""
        return self._class.version()

    def devices(self) -> Inventory:
        """The devices on which the runtime can run here."""
        return self._class.devices()

    def compile(self, config: BackendConfig, inputs: Path) -> bool:
        """Go from the file to a compiled model. Returns whether its calls may compile too.

        It and then `first_calls` must come before all the methods that follow.
        """
        self._inputs = inputs
        self._feeds = [next(read_series(inputs))]
        self._workload = WORKLOADS[config.workload]
        self._units = None
        self._backend = backend = self._opened(config)
        self._start: dict[str, int | float] = {}
        is_cpu = Device.parse(config.device).is_cpu
        self._on_device = DeviceMemory((lambda: None) if is_cpu else backend.device_memory)
        self._on_host = PeakMemory()
        start = perf_counter()
        if backend.read():
            self._start[metrics.READ.name] = perf_counter() - start
        read = perf_counter()
        if backend.reshape():
            self._start[metrics.RESHAPE.name] = perf_counter() - read
        backend.compile()
        self._start[metrics.COMPILE.name] = perf_counter() - start
        return backend.compiles_in_calls or not is_cpu

    def first_calls(self) -> dict[str, int | float]:
        """Go on to the first results, and return the metrics of the whole start by name."""
        backend, values = self._backend, self._start
        start = perf_counter()
        (call,), before_each = self._workload.units(backend, self._feeds, self._inputs.parent)
        prepare = before_each or (lambda: None)
        prepare()
        call()
        values[metrics.FIRST_RESULT.name] = values[metrics.COMPILE.name] + perf_counter() - start
        self._call_seconds = min(time_apart(call, prepare, 0, _CALLS_IN_MEMORY - 1)) / 1e9
        self._workload.fill_memory(backend, self._feeds[0])
        if (added := self._on_host.added()) is not None:
            values[metrics.MEMORY.name] = added
        if use := self._on_device.read():
            values[metrics.DEVICE_MEMORY.name] = use.added
        return values

    def seconds_compiling(self) -> float:
        """How much longer the first result took than a later one, from the file on."""
        return self._start[metrics.FIRST_RESULT.name] - self._call_seconds

    def device_use(self) -> DeviceUse | None:
        """The memory on the accelerator so far, if its driver tells."""
        return self._on_device.read()

    def effective(self) -> Effective:
        """What really ran."""
        effective = self._backend.effective()
        if self._backend.config.decoder:
            return replace(effective, cache=self._backend.kv_cache.info)
        return effective

    def kernels(self) -> list[str] | None:
        """The nodes that the runtime executes, if it tells."""
        return self._backend.kernels()

    def profile(self, seconds: float) -> list[Layer] | None:
        """The time of each layer, if the runtime has a profiler."""
        return self._backend.profile(self._feeds[0], seconds)

    def hold_samples(self, numbers: Sequence[int]) -> float:
        """Make the timed calls go through these samples. Returns the seconds of an early call."""
        self._feeds = list(read_series(self._inputs, numbers))
        return self._call_seconds

    def select_workload(self, name: str, folder: Path) -> str | None:
        """Make `time_calls` time this workload. If it cannot, returns what it needs."""
        try:
            self._units = WORKLOADS[name].units(self._backend, self._feeds, folder)
        except NotApplicable as lack:
            return str(lack)
        return None

    def time_calls(
        self, seconds: float, at_least: int, first: int = 0, lead_in: bool = True
    ) -> list[int]:
        """The nanoseconds of each of a run of calls; see `runner.rhythm.Burst`."""
        units = self._units or self._workload.units(self._backend, self._feeds, self._inputs.parent)
        call = _one_after_another(_starting_at(first - lead_in, units.calls))
        with _without_gc():
            if units.before_each:
                return time_apart(call, units.before_each, seconds, at_least + lead_in)[lead_in:]
            if lead_in:
                call()
            stamps = stamp_calls(call, seconds, at_least)
        return [end - start for start, end in pairwise(stamps)]

    def own_share(self, seconds: float) -> float | None:
        """How much of a call the runtime's own clock covers. Reading it would slow timed calls."""
        call = _one_after_another([self._backend.bind(feed) for feed in self._feeds])
        shares: list[float] = []
        end = perf_counter() + seconds
        while self._backend.own_time() and (not shares or perf_counter() < end):
            self._backend.reset()
            start = perf_counter()
            call()
            whole = perf_counter() - start
            shares.append((self._backend.own_time() or 0) / whole)
        return median(shares) if shares else None

    def save_outputs(self, path: Path) -> None:
        """Write the outputs of every sample, one request at a time."""
        write_series(path, map(_numeric, map(self._outputs, read_series(self._inputs))))

    def save_stacked_outputs(self, inputs: Path, path: Path) -> None:
        """Write the outputs of the samples in another file. Both files hold stacks."""
        outputs = map(self._outputs, unstacked(read_series(inputs)))
        write_series(path, map(_numeric, stacked(outputs)))

    def time_cached_compile(self, folder: Path) -> float | None:
        """The seconds of a compile from the runtime's cache, if it has one."""
        try:
            compile_cached = self._backend.cached_compile(folder)
            if compile_cached is None:
                return None
            start = perf_counter()
            model = compile_cached()
        except self._class.errors:
            return None  # A model that runs well may still be one that cannot be cached.
        return perf_counter() - start if model else None

    def use_model_cache(self, folder: Path) -> None:
        """Let later compiles go through the cache that `time_cached_compile` has filled."""
        self._backend.config = replace(self._backend.config, model_cache=str(folder))

    def open_pipeline(self) -> Concurrency:
        """Switch to several requests in flight, for good."""
        self._units = None
        self._pipeline = self._backend.pipeline()
        return self._pipeline.concurrency

    def time_pipeline(self, seconds: float, waves: int, first: int = 0) -> SteadyState:
        """Keep all requests in flight for so long and so many calls each, from that sample on."""
        with _without_gc():
            spans = self._pipeline.saturate(_starting_at(first, self._feeds), seconds, waves)
        return steady_state(spans, self._pipeline.concurrency.requests)

    def time_wave(self, number: int) -> float:
        """The seconds in which every request makes one call. Each wave takes the next samples."""
        requests = self._pipeline.concurrency.requests
        feeds = list(islice(cycle(_starting_at(number * requests, self._feeds)), requests))
        with _without_gc():
            start = perf_counter()
            self._pipeline.infer_all(feeds)
            return perf_counter() - start

    def save_loaded_outputs(self, path: Path) -> None:
        """Write the outputs of samples in flight together: whole passes, and two for a request."""
        at_once, samples = 2 * self._pipeline.concurrency.requests, series_length(self._inputs)
        feeds = islice(endless_series(self._inputs), samples * math.ceil(at_once / samples))
        groups = iter(lambda: list(islice(feeds, at_once)), [])
        write_series(path, (one for group in groups for one in self._pipeline.infer_all(group)))

    def _outputs(self, sample: Tensors) -> Tensors:
        return self._workload.outputs(self._backend, sample)

    def _opened(self, config: BackendConfig) -> Backend:
        """A new backend. A decoder's gets the shapes of its inputs, not those of its texts."""
        shapes = config.decoder.shapes if config.decoder else config.shapes
        return self._class(replace(config, shapes=shapes))


READINGS: dict[Metric, Callable[[Probe, Path], float | None]] = {
    metrics.COMPILE_CACHED: Probe.time_cached_compile,
}
"""The metrics that are read once in each process, after its timed calls.

Each method gets the folder of the runtime's cache, which lasts for all the processes of the cell.
"""


def _starting_at(first: int, items: list[T]) -> list[T]:
    first %= len(items)
    return items[first:] + items[:first]


def _one_after_another(calls: list[Call]) -> Call:
    if len(calls) == 1:
        return calls[0]  # Nothing of ours is added to what is timed.
    upcoming = cycle(calls)
    return lambda: next(upcoming)()


def _numeric(results: Tensors) -> Tensors:
    for name, value in results.items():
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
            raise unsupported(f"its output '{name}' is no tensor of numbers")
    return results


@contextmanager
def _without_gc() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
