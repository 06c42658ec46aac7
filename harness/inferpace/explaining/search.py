"""Shrinking a list of nodes for as long as it shows a fault: pure functions."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from typing import TypeVar

T = TypeVar("T")


def shrink(
    nodes: tuple[T, ...],
    shows: Callable[[tuple[T, ...]], bool],
    ancestry: Callable[[T], Collection[T]],
) -> tuple[T, ...]:
    """Some of `nodes` that show the fault, and no longer do without any one of them.

    `nodes` must show it and be in topological order. Only what was seen to show it is ever kept,
    so the answer holds even where a longer run hides what a shorter one shows.
    """
    last = len(nodes) - 1
    end = bisect_left(range(last), True, key=lambda end: shows(nodes[: end + 1]))
    nodes = nodes[: end + 1]
    feeding = set(ancestry(nodes[-1]))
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
