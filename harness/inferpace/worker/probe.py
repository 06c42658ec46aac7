"""Every reading that can be taken from one cell in one process. Both drivers use only these."""

import gc
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from inferpace import metrics
from inferpace.backends import load_backend
from inferpace.backends.base import BackendConfig, Call
from inferpace.clock import stamp_calls
from inferpace.errors import unsupported
from inferpace.tensors import Tensors, endless_series, read_series, series_length, write_series
from inferpace.worker.memory import PeakMemory
from inferpace.worker.rates import WAVES, steady_state

_CALLS_IN_MEMORY = 3


class Probe:
    """Its public methods are the worker's commands: they take and return plain JSON values."""

    def __init__(self, backend: str) -> None:
        self._type = load_backend(backend)
        self._end_to_end: Call | None = None

    def version(self) -> str:
        return self._type.version()

    def devices(self) -> dict[str, Any]:
        inventory = self._type.devices()
        named = [(name, adapter) for adapter in inventory.adapters for name in adapter.names()]
        return {
            "devices": {name: adapter.product or "" for name, adapter in named},
            "software": [name for name, adapter in named if adapter.software],
            "missing": inventory.missing,
        }

    def load(self, job: dict[str, Any], inputs: str) -> dict[str, float]:
        """Go from the file to the first results, cold. It must come before all that follows."""
        self._inputs = Path(inputs)
        self._feed = next(read_series(self._inputs))
        self._backend = backend = self._type(BackendConfig(**job))
        values = {}
        memory = PeakMemory()
        start = perf_counter()
        if backend.read():
            values[metrics.READ.name] = perf_counter() - start
        read = perf_counter()
        if backend.reshape():
            values[metrics.RESHAPE.name] = perf_counter() - read
        backend.compile()
        values[metrics.COMPILE.name] = perf_counter() - start
        call = backend.bind(self._feed)
        call()
        values[metrics.FIRST_RESULT.name] = perf_counter() - start
        for _ in range(_CALLS_IN_MEMORY - 1):
            call()
        if (added := memory.added()) is not None:
            values[metrics.MEMORY.name] = added
        return values

    def effective(self) -> dict[str, Any]:
        return asdict(self._backend.effective())

    def kernels(self) -> list[str] | None:
        return self._backend.kernels()

    def profile(self, seconds: float) -> list[dict[str, Any]] | None:
        layers = self._backend.profile(self._feed, seconds)
        return None if layers is None else [asdict(layer) for layer in layers]

    def stage_end_to_end(self, folder: str) -> bool:
        """Make `time_calls` include preprocessing from now on. False if Pillow is missing."""
        if not importlib.util.find_spec("PIL"):
            return False
        from inferpace.worker.end_to_end import end_to_end_call

        self._end_to_end = end_to_end_call(self._backend, self._feed, Path(folder))
        return True

    def time_calls(self, seconds: float, at_least: int) -> list[int]:
        """The nanoseconds of each of a run of calls, with the first left out as warm-up."""
        call = self._end_to_end or self._backend.bind(self._feed)
        with _no_collection():
            call()
            stamps = stamp_calls(call, seconds, at_least)
        return [end - start for start, end in pairwise(stamps)]

    def own_share(self, seconds: float) -> float | None:
        """How much of a call the runtime's own clock covers. Reading it would slow timed calls."""
        call, end = self._backend.bind(self._feed), perf_counter() + seconds
        shares: list[float] = []
        while self._backend.own_time() and (not shares or perf_counter() < end):
            start = perf_counter()
            call()
            whole = perf_counter() - start
            shares.append((self._backend.own_time() or 0) / whole)
        return median(shares) if shares else None

    def save_outputs(self, path: str) -> None:
        results = map(self._backend.infer, read_series(self._inputs))
        write_series(Path(path), map(_numeric, results))

    def time_cached_compile(self, folder: str) -> float | None:
        try:
            compile_cached = self._backend.cached_compile(Path(folder))
            if compile_cached is None:
                return None
            start = perf_counter()
            model = compile_cached()
        except self._type.errors:
            return None  # A model that runs well may still be one that cannot be cached.
        return perf_counter() - start if model else None

    def open_pipeline(self) -> dict[str, Any]:
        """Switch to several requests in flight, for good."""
        self._end_to_end = None
        self._pipeline = self._backend.pipeline()
        return asdict(self._pipeline.concurrency)

    def time_pipeline(self, seconds: float) -> tuple[float, float]:
        with _no_collection():
            spans = self._pipeline.saturate(self._feed, seconds, WAVES)
        return steady_state(spans, self._pipeline.concurrency.requests)

    def save_loaded_outputs(self, path: str) -> None:
        """Results of the samples in flight together, over and over until each request had two."""
        at_once = 2 * self._pipeline.concurrency.requests
        feeds = islice(endless_series(self._inputs), max(series_length(self._inputs), at_once))
        groups = iter(lambda: list(islice(feeds, at_once)), [])
        write_series(Path(path), (r for group in groups for r in self._pipeline.infer_all(group)))


def _numeric(results: Tensors) -> Tensors:
    for name, value in results.items():
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
            raise unsupported(f"its output '{name}' is no tensor of numbers")
    return results


@contextmanager
def _no_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
