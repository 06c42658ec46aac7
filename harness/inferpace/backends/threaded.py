"""Several requests in flight for runtimes whose call blocks but releases the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, pairwise
from threading import Barrier
from time import perf_counter_ns
from typing import Protocol, TypeVar

from inferpace.backends.types import BackendConfig, Call, Concurrency, Settings, Span
from inferpace.clock import stamp_calls
from inferpace.tensors import Tensors

T = TypeVar("T")


class Lane(Protocol):
    """What one thread calls to run the model: a backend, or one instance of the model."""

    def bind(self, feed: Tensors) -> Call:
        """The call that is timed; see `Backend.bind`."""

    def infer(self, feed: Tensors) -> Tensors:
        """The outputs for these inputs; see `Backend.infer`."""


def pool_threads(config: BackendConfig) -> int | None:
    """The thread count to give the runtime so that it and its callers fill the machine.

    Each caller computes too, and a runtime set to N threads keeps N - 1 helpers for all of them.
    """
    return config.threads and max(1, config.threads - config.requests + 1)


class ThreadedPipeline:
    """A pipeline with one thread for each lane, which no other thread touches meanwhile."""

    def __init__(
        self, lanes: Sequence[Lane], method: str, pool: int | None, settings: Settings
    ) -> None:
        self._lanes = lanes
        self._executor = ThreadPoolExecutor(len(lanes))
        threads = pool and len(lanes) + pool - 1
        self.concurrency = Concurrency(method, len(lanes), threads, settings=settings)

    def saturate(self, feeds: Sequence[Tensors], seconds: float, waves: int) -> list[Span]:
        """Keep every lane busy for so long and for at least `waves` calls; return their spans."""
        unfinished, upcoming = set(range(len(self._lanes))), cycle(range(len(feeds)))

        def keep_busy(number: int, lane: Lane) -> list[int]:
            try:
                calls = [lane.bind(feed) for feed in feeds]
                call = calls[0] if len(calls) == 1 else lambda: calls[next(upcoming)]()
                stamps = stamp_calls(call, seconds, waves)
            finally:
                unfinished.remove(number)
            while unfinished:  # Or the slowest lane would have the machine to itself.
                call()
                stamps.append(perf_counter_ns())
            return stamps

        return [span for stamps in self._together(keep_busy) for span in pairwise(stamps)]

    def infer_all(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        """The outputs for inputs that are shared among the lanes, in the order of the inputs."""
        width = len(self._lanes)
        results = self._together(lambda n, lane: [lane.infer(feed) for feed in feeds[n::width]])
        return [results[index % width][index // width] for index in range(len(feeds))]

    def _together(self, work: Callable[[int, Lane], T]) -> list[T]:
        start = Barrier(len(self._lanes))

        def begin(number: int) -> T:
            start.wait()
            return work(number, self._lanes[number])

        return list(self._executor.map(begin, range(len(self._lanes))))
