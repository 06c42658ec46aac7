"""Throughput and latency under load, from the times at which requests began and ended."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inferpace.backends.types import Span


@dataclass(frozen=True)
class SteadyState:
    """A stretch of time in which all the requests were in flight."""

    seconds: float
    inferences: float
    latency: float
    """The median."""

    @property
    def each(self) -> float:
        """The seconds per inference."""
        return self.seconds / self.inferences


def steady_state(spans: Sequence[Span], requests: int) -> SteadyState:
    """The stretch between ramp-up and drain.

    A request that straddles an end of it counts in part. Counting whole completions would be off
    by up to one for each request in flight, which is much for a slow model.
    """
    starts, ends = (np.array(spans, dtype=np.int64) - min(spans)[0]).T / 1e9
    finished = np.sort(ends)
    begin, end = finished[requests - 1], finished[-requests]
    overlap = np.clip(np.minimum(ends, end) - np.maximum(starts, begin), 0, None)
    latencies = ends - starts
    inferences = float(np.sum(overlap / latencies))
    return SteadyState(float(end - begin), inferences, float(np.median(latencies[overlap > 0])))
