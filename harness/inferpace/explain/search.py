"""Shrinking a list of nodes for as long as it shows a fault: pure functions."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

T = TypeVar("T")

_WINDOW = 20
"""Twice the longest pattern that optimisers are known to fuse wrongly."""
_MOST_WINDOWS = 40


def smallest(
    nodes: tuple[T, ...],
    shows: Callable[[tuple[T, ...]], bool],
    ancestors: Callable[[T], Collection[T]],
) -> tuple[T, ...] | None:
    """A few of `nodes`, which are in topological order, that show the fault. None if none do."""
    found = _shrunk(nodes, shows, ancestors) if shows(nodes) else None
    if found and len(found) <= _WINDOW:
        return found
    # Sensitive nodes after a fault can drown it in their noise, which misleads a bisection.
    for window in _windows(found or nodes):
        if shows(window):
            return _shrunk(window, shows, ancestors)
    return found


def _windows(nodes: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    """Stretches that overlap, and then ever shorter ones that do not."""
    step = max(_WINDOW // 2, len(nodes) // _MOST_WINDOWS)
    for length in (2 * step, step, step // 2, step // 4):
        for start in range(0, len(nodes), min(step, length)):
            yield nodes[start : start + length]


def _shrunk(
    nodes: tuple[T, ...],
    shows: Callable[[tuple[T, ...]], bool],
    ancestors: Callable[[T], Collection[T]],
) -> tuple[T, ...]:
    """Some of `nodes` that show the fault, and no longer do without any one of them.

    `nodes` must show it. Only what was seen to show it is ever kept, so the answer holds even
    where a longer run hides what a shorter one shows.
    """
    last = len(nodes) - 1
    end = bisect_left(range(last), True, key=lambda end: shows(nodes[: end + 1]))
    nodes = nodes[: end + 1]
    feeding = set(ancestors(nodes[-1]))
    if shows(branch := tuple(node for node in nodes if node in feeding)):
        nodes = branch
    last = len(nodes) - 1
    before = bisect_left(range(last), True, key=lambda before: shows(nodes[last - before :]))
    return _thinned(nodes[last - before :], shows)


def _thinned(nodes: tuple[T, ...], shows: Callable[[tuple[T, ...]], bool]) -> tuple[T, ...]:
    """Drop ever shorter stretches, down to single nodes."""
    size = len(nodes) // 2
    while size:
        count = len(nodes)
        for start in reversed(range(0, count, size)):
            if (rest := nodes[:start] + nodes[start + size :]) and shows(rest):
                nodes = rest
        size = size // 2 or int(len(nodes) < count)
    return nodes
