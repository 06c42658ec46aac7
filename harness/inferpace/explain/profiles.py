"""From the profiles of several processes to shares and changes: pure functions."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from inferpace.backends.types import Layer
from inferpace.verdicts import Change, Verdict, judge_change

Profile = Sequence[Layer]
LayerTimes = Sequence[Mapping[Hashable, Layer]]
"""For each process, its layers or its operator types."""

THRESHOLD = 0.2
"""A layer's time is noisier than the model's, and a profiler's own cost varies by release."""
_SMALLEST_SHARE = 0.02
"""Of the model's time. What takes less on both sides is not compared."""
_TICK = 1e-6
"""The finest time that the profilers tell."""
_FEWEST_TICKS = 3


@dataclass(frozen=True)
class Cost:
    """The median time of one layer or operator type, and its share of the model's."""

    name: str
    op: str
    kernel: str | None
    seconds: float
    share: float


@dataclass(frozen=True)
class Breakdown:
    """A model's time by layer and by operator type, the costliest first."""

    layers: tuple[Cost, ...]
    ops: tuple[Cost, ...]


@dataclass(frozen=True)
class Shift:
    """The time of one layer or operator type on two sides, and the verdict on its change."""

    name: str
    op: str
    base: float | None
    head: float | None
    """Seconds. None: that side has no such thing."""
    change: Change | None

    @property
    def added(self) -> float:
        """The seconds that the head takes more than the base."""
        return (self.head or 0) - (self.base or 0)

    @property
    def is_open(self) -> bool:
        """Whether it looks changed, though that may still be noise."""
        if not self.change or self.change.verdict is not Verdict.UNSURE:
            return False
        return self.change.looks_worse or self.change.looks_better

    @property
    def is_real(self) -> bool:
        """Whether it surely changed, or exists on one side only."""
        return not self.change or self.change.verdict in (Verdict.WORSE, Verdict.BETTER)


@dataclass(frozen=True)
class Shifts:
    """The layers and operator types whose time changed, or may have, the largest first."""

    layers: tuple[Shift, ...]
    ops: tuple[Shift, ...]
    pairs: int

    @property
    def are_settled(self) -> bool:
        """Whether no change that it lists may still be noise."""
        return not any(shift.is_open for shift in (*self.layers, *self.ops))


def breakdown(profiles: Sequence[Profile]) -> Breakdown:
    """Where a model's time goes, from one profile for each process."""
    return Breakdown(_costs(_by_layer(profiles)), _costs(_by_op(profiles)))


def shifts(base: Sequence[Profile], head: Sequence[Profile]) -> Shifts:
    """What changed in time between two sides, whose processes took turns pair by pair."""
    pairs = len(base)
    every = [*base, *head]
    groups = [(both[:pairs], both[pairs:]) for both in (_by_layer(every), _by_op(every))]
    keys = [_heavy(before) | _heavy(after) for before, after in groups]
    tests = sum(map(len, keys))
    found = []
    for group, heavy in zip(groups, keys, strict=True):
        judged = [_shift(key, *group, tests) for key in heavy]
        judged.sort(key=lambda shift: (-abs(shift.added), shift.name))
        found.append(tuple(shift for shift in judged if shift.is_real or shift.is_open))
    layers, ops = found
    return Shifts(layers, ops, pairs)


def _shift(key: Hashable, base: LayerTimes, head: LayerTimes, tests: int) -> Shift:
    before, after = _typical(base).get(key), _typical(head).get(key)
    change = None
    if before and after:
        ratios = [
            math.log(_seconds(theirs, key) / _seconds(ours, key))
            for ours, theirs in zip(base, head, strict=True)
        ]
        rounding = _FEWEST_TICKS * _TICK / max(min(before.seconds, after.seconds), _TICK)
        change = judge_change(ratios, max(THRESHOLD, rounding), tests)
    named = after or before
    assert named
    was, now = (layer.seconds if layer else None for layer in (before, after))
    return Shift(named.name, named.op, was, now, change)


def _by_layer(profiles: Sequence[Profile]) -> LayerTimes:
    """Each process's layers, under keys that match between processes.

    Names that a runtime makes up change between compiles, so those layers go by their order.
    """
    uses = [Counter(layer.name for layer in profile) for profile in profiles]
    lasting = {name for name in uses[0] if all(use[name] == 1 for use in uses)}
    counts = [Counter(x.op for x in profile if x.name not in lasting) for profile in profiles]
    readings = []
    for profile, count in zip(profiles, counts, strict=True):
        keyed: dict[Hashable, Layer] = {}
        seen = Counter[Hashable]()
        for layer in profile:
            matching = all(other[layer.op] == count[layer.op] for other in counts)
            kind = ("op", layer.op) if matching and layer.name not in lasting else layer.name
            keyed[kind, seen[kind]] = layer
            seen[kind] += 1
        readings.append(keyed)
    return readings


def _by_op(profiles: Sequence[Profile]) -> LayerTimes:
    readings: list[Mapping[Hashable, Layer]] = []
    for profile in profiles:
        totals = defaultdict[str, float](float)
        for layer in profile:
            totals[layer.op] += layer.seconds
        readings.append({op: Layer(op, op, seconds) for op, seconds in totals.items()})
    return readings


def _seconds(reading: Mapping[Hashable, Layer], key: Hashable) -> float:
    """A layer's time. One that reads zero, or that OpenVINO leaves out, took under a tick."""
    return (reading[key].seconds if key in reading else 0) or _TICK / 2


def _typical(readings: LayerTimes) -> dict[Hashable, Layer]:
    every = {key: layer for reading in readings for key, layer in reading.items()}
    return {
        key: replace(layer, seconds=median(one[key].seconds for one in readings if key in one))
        for key, layer in every.items()
    }


def _heavy(readings: LayerTimes) -> set[Hashable]:
    """The keys that are in every process, and take long enough to matter."""
    typical = _typical(readings)
    least = _SMALLEST_SHARE * sum(layer.seconds for layer in typical.values())
    return {
        key
        for key, layer in typical.items()
        if layer.seconds > least and all(key in reading for reading in readings)
    }


def _costs(readings: LayerTimes) -> tuple[Cost, ...]:
    layers = sorted(_typical(readings).values(), key=lambda layer: -layer.seconds)
    total = sum(layer.seconds for layer in layers) or 1
    return tuple(Cost(x.name, x.op, x.kernel, x.seconds, x.seconds / total) for x in layers)
