"""Every reading that can be taken from one cell in one process. Both drivers use only these."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from inferpace import metrics
from inferpace.backends.base import Backend
from inferpace.backends.inventory import Inventory
from inferpace.backends.types import BackendConfig, Call, Concurrency, Effective, Layer
from inferpace.clock import stamp_calls, time_apart
from inferpace.errors import unsupported
from inferpace.metrics import Metric
from inferpace.tensors import Tensors, endless_series, read_series, series_length, write_series
from inferpace.worker.memory import PeakMemory
from inferpace.worker.rates import WAVES, steady_state
from inferpace.worker.workloads import WORKLOADS
from inferpace.worker.workloads.base import NotApplicable

_CALLS_IN_MEMORY = 3


class Probe:
    """Takes readings from a backend. Its public methods are what the parent can call."""

    def __init__(self, backend_class: type[Backend]) -> None:
        self._class = backend_class
        self._unit: Call | None = None

    def version(self) -> str:
        """The release of the runtime."""
        return self._class.version()

    def devices(self) -> Inventory:
        """The devices on which the runtime can run here."""
        return self._class.devices()

    def load(self, config: BackendConfig, inputs: Path) -> dict[str, int | float]:
        """Go from the file to the first results, cold, and return the metrics of that by name.

        It must come before all the methods that follow.
        """
        self._inputs = inputs
        self._feed = next(read_series(inputs))
        self._workload = WORKLOADS[config.workload]
        self._unit = None
        self._backend = backend = self._class(config)
        values: dict[str, int | float] = {}
        memory = PeakMemory()
        start = perf_counter()
        if backend.read():
            values[metrics.READ.name] = perf_counter() - start
        read = perf_counter()
        if backend.reshape():
            values[metrics.RESHAPE.name] = perf_counter() - read
        backend.compile()
        values[metrics.COMPILE.name] = perf_counter() - start
        call = self._workload.unit(backend, self._feed, inputs.parent)
        call()
        values[metrics.FIRST_RESULT.name] = perf_counter() - start
        for _ in range(_CALLS_IN_MEMORY - 1):
            backend.reset()
            call()
        if (added := memory.added()) is not None:
            values[metrics.MEMORY.name] = added
        return values

    def compile(self, config: BackendConfig) -> None:
        """Go as far as `load` does before it needs any inputs."""
        backend = self._class(config)
        backend.read()
        backend.reshape()
        backend.compile()

    def effective(self) -> Effective:
        """What really ran."""
        return self._backend.effective()

    def kernels(self) -> list[str] | None:
        """The nodes that the runtime executes, if it tells."""
        return self._backend.kernels()

    def profile(self, seconds: float) -> list[Layer] | None:
        """The time of each layer, if the runtime has a profiler."""
        return self._backend.profile(self._feed, seconds)

    def select_workload(self, name: str, folder: Path) -> str | None:
        """Make `time_calls` time this workload. If it cannot, returns what it needs."""
        try:
            self._unit = WORKLOADS[name].unit(self._backend, self._feed, folder)
        except NotApplicable as lack:
            return str(lack)
        return None

    def time_calls(self, seconds: float, at_least: int) -> list[int]:
        """The nanoseconds of each of a run of calls, with the first left out as warm-up."""
        call = self._unit or self._backend.bind(self._feed)
        with _without_gc():
            if self._backend.is_stateful:
                return time_apart(call, self._backend.reset, seconds, at_least + 1)[1:]
            call()
            stamps = stamp_calls(call, seconds, at_least)
        return [end - start for start, end in pairwise(stamps)]

    def own_share(self, seconds: float) -> float | None:
        """How much of a call the runtime's own clock covers. Reading it would slow timed calls."""
        call, end = self._backend.bind(self._feed), perf_counter() + seconds
        shares: list[float] = []
        while self._backend.own_time() and (not shares or perf_counter() < end):
            self._backend.reset()
            start = perf_counter()
            call()
            whole = perf_counter() - start
            shares.append((self._backend.own_time() or 0) / whole)
        return median(shares) if shares else None

    def save_outputs(self, path: Path) -> None:
        """Write the outputs of every sample, one request at a time."""

        def outputs(sample: Tensors) -> Tensors:
            self._backend.reset()
            return _numeric(self._workload.outputs(self._backend, sample))

        write_series(path, map(outputs, read_series(self._inputs)))

    def time_cached_compile(self, folder: Path) -> float | None:
        """The seconds of a compile from the runtime's cache, if it has one."""
        cache = folder / "compiled"
        cache.mkdir(exist_ok=True)
        try:
            compile_cached = self._backend.cached_compile(cache)
            if compile_cached is None:
                return None
            start = perf_counter()
            model = compile_cached()
        except self._class.errors:
            return None  # A model that runs well may still be one that cannot be cached.
        return perf_counter() - start if model else None

    def open_pipeline(self) -> Concurrency:
        """Switch to several requests in flight, for good."""
        self._unit = None
        self._pipeline = self._backend.pipeline()
        return self._pipeline.concurrency

    def time_pipeline(self, seconds: float) -> tuple[float, float]:
        """The seconds per inference and the median latency, with all requests in flight."""
        with _without_gc():
            spans = self._pipeline.saturate(self._feed, seconds, WAVES)
        return steady_state(spans, self._pipeline.concurrency.requests)

    def save_loaded_outputs(self, path: Path) -> None:
        """Write the outputs of samples in flight together, until each request has had two."""
        at_once = 2 * self._pipeline.concurrency.requests
        feeds = islice(endless_series(self._inputs), max(series_length(self._inputs), at_once))
        groups = iter(lambda: list(islice(feeds, at_once)), [])
        write_series(path, (one for group in groups for one in self._pipeline.infer_all(group)))


READINGS: dict[Metric, Callable[[Probe, Path], float | None]] = {
    metrics.COMPILE_CACHED: Probe.time_cached_compile,
}
"""The metrics that are read once in each process, after its timed calls.

Each method gets a folder that lasts for all the processes of the cell.
"""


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
