"""Throughput and latency under load, from the times at which requests began and ended."""

from collections.abc import Sequence

import numpy as np

from inferpace.backends.types import Span

WAVES = 4
"""Calls for each request in flight that leave a steady stretch between ramp-up and drain."""


def steady_state(spans: Sequence[Span], requests: int) -> tuple[float, float]:
    """Seconds per inference and median latency, while all the requests were in flight.

    A request that straddles an end of that stretch counts in part. Counting whole completions
    would be off by up to one for each request in flight, which is much for a slow model.
    """
    starts, ends = (np.array(spans, dtype=np.int64) - min(spans)[0]).T / 1e9
    finished = np.sort(ends)
    begin, end = finished[requests - 1], finished[-requests]
    overlap = np.clip(np.minimum(ends, end) - np.maximum(starts, begin), 0, None)
    latencies = ends - starts
    completions = np.sum(overlap / latencies)
    return float((end - begin) / completions), float(np.median(latencies[overlap > 0]))
