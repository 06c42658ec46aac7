"""The timed loops."""

from collections.abc import Callable
from time import perf_counter_ns


def stamp_calls(call: Callable[[], object], seconds: float, at_least: int) -> list[int]:
    """Call without a pause, and return the clock before the first call and after each.

    One reading ends a call and starts the next, so no time goes uncounted.
    """
    clock = perf_counter_ns
    now = clock()
    deadline = now + int(seconds * 1e9)
    stamps = [now]
    while now < deadline or len(stamps) <= at_least:
        call()
        now = clock()
        stamps.append(now)
    return stamps


def time_apart(
    call: Callable[[], object], between: Callable[[], object], seconds: float, at_least: int
) -> list[int]:
    """The nanoseconds of each of a run of calls, with `between` before each and off the clock."""
    deadline = perf_counter_ns() + int(seconds * 1e9)
    times: list[int] = []
    while perf_counter_ns() < deadline or len(times) < at_least:
        between()
        start = perf_counter_ns()
        call()
        times.append(perf_counter_ns() - start)
    return times
