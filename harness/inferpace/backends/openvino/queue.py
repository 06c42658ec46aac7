"""Several requests in flight on OpenVINO."""

from collections.abc import Sequence
from itertools import cycle
from time import perf_counter_ns
from typing import Any

import openvino as ov

from inferpace.backends.openvino.devices import count_of
from inferpace.backends.openvino.ports import by_port, outputs_of
from inferpace.backends.types import BackendConfig, Concurrency, Settings, Span
from inferpace.tensors import Tensors


class Queue:
    """A pipeline on OpenVINO's AsyncInferQueue."""

    def __init__(
        self, compiled: Any, config: BackendConfig, settings: Settings, *, is_stateful: bool
    ) -> None:
        self._compiled, self._config, self._is_stateful = compiled, config, is_stateful
        self._queue = ov.AsyncInferQueue(compiled, config.requests)
        self.concurrency = Concurrency(
            "AsyncInferQueue",
            requests=len(self._queue),
            threads=count_of(compiled, "INFERENCE_NUM_THREADS"),
            streams=count_of(compiled, "NUM_STREAMS"),
            settings=settings,
        )

    def saturate(self, feeds: Sequence[Tensors], seconds: float, waves: int) -> list[Span]:
        # No Python callback: one cost a model of 0.3 ms a seventh of its throughput.
        queue, inputs = self._queue, cycle([by_port(self._compiled, feed) for feed in feeds])
        spans: list[Span] = []
        in_flight: dict[int, int] = {}
        deadline = perf_counter_ns() + seconds * 1e9
        remaining = waves * len(queue)
        while remaining > 0 or perf_counter_ns() < deadline:
            free, now = queue.get_idle_request_id(), perf_counter_ns()
            if start := in_flight.pop(free, None):
                spans.append((start, now))
            if self._is_stateful:
                queue[free].reset_state()
                now = perf_counter_ns()
            # A request goes on reading the arrays that it was given.
            has_them = start and len(feeds) == 1
            queue.start_async(None if has_them else next(inputs), share_inputs=True)
            in_flight[free] = now
            remaining -= 1
        for number, start in in_flight.items():
            queue[number].wait()
            spans.append((start, perf_counter_ns()))
        queue.wait_all()
        return spans

    def infer_all(self, feeds: Sequence[Tensors]) -> list[Tensors]:
        queue = self._queue
        results: dict[int, Tensors] = {}
        in_flight: dict[int, int] = {}
        for index, feed in enumerate(feeds):
            if (free := queue.get_idle_request_id()) in in_flight:
                results[in_flight[free]] = outputs_of(self._compiled, queue[free], self._config)
            if self._is_stateful:
                queue[free].reset_state()
            queue.start_async(by_port(self._compiled, feed), share_inputs=True)
            in_flight[free] = index
        queue.wait_all()
        for number, index in in_flight.items():
            results[index] = outputs_of(self._compiled, queue[number], self._config)
        return [results[index] for index in range(len(feeds))]
