"""Lasting rises and falls in a series: asv's step detection, held to the series' own noise."""

import math
from dataclasses import astuple, dataclass
from itertools import pairwise

import numpy as np
from asv import step_detect

from inferpace.history.series import Points
from inferpace.tensors import Array

_RECENT, _BLOCKS = 20, 40
"""asv needs 30 ms for 500 points. It gets the last ones singly, and the medians of the older."""
_STANDARD_ERRORS = 4
"""asv alone finds a step in a quarter of flat series of two points."""
_INTERVAL_WIDTH = 6
"""Of a 99% interval from a few samples, in standard errors."""
_ENOUGH_FOR_SCATTER = 12
_WIDEST_STRETCH = 20
_SURE = math.log(1000)


@dataclass(frozen=True)
class Step:
    """A lasting change of a series from one level to another."""

    before: int
    after: int
    """The places of the last commit surely at the old level and the first surely at the new."""
    old: float
    new: float
    gradual: bool = False

    @property
    def ratio(self) -> float:
        """The new level divided by the old."""
        return self.new / self.old


@dataclass(frozen=True)
class Steps:
    """The steps of one series, up and down."""

    rises: list[Step]
    """Those that no later fall has undone."""
    falls: list[Step]


def find_steps(points: Points, threshold: float) -> Steps:
    """The steps that are larger than both the threshold and the series' noise."""
    points = Points(*(column[points.values > 0] for column in astuple(points)))
    values = points.values.astype(float)
    if len(values) < 2:
        return Steps([], [])
    found = _steps(points, _segment_ends(values), threshold)
    if len(found.rises) == 1 and (gradual := found.rises[0]).gradual:
        # asv also misses a single step that is only a few times the noise.
        edge = _best_split(values, gradual.old, gradual.new)
        single = _steps(points, sorted({0, edge, len(values)}), threshold)
        if single.rises and not single.rises[-1].gradual:
            return single
    return found


def _steps(points: Points, ends: list[int], threshold: float) -> Steps:
    values = points.values.astype(float)
    levels = [_level(values, start, end) for start, end in pairwise(ends)]
    noise = _noise(points, ends)

    def step(earlier: int, later: int, new: float) -> Step | None:
        (left, middle, old, *_), (start, right, *_) = levels[earlier], levels[later]
        doubt = noise * math.sqrt(1 / (middle - left) + 1 / (right - start))
        if abs(math.log(new / old)) <= max(math.log1p(threshold), _STANDARD_ERRORS * doubt):
            return None
        # How much likelier each point is at the new level than at the old one, as a logarithm.
        rise = math.log(levels[later][2] / old)
        evidence = (np.log(values / old) - rise / 2) * rise / max(noise, 1e-9) ** 2
        before = middle - 1 - _doubtful(-evidence[left + 1 : middle][::-1])
        after = start + _doubtful(evidence[start : right - 1])
        return Step(int(points.places[before]), int(points.places[after]), old, new)

    rises = [
        step(ends.index(last + 1) - 1, ends.index(first), new)
        for last, first, _, new in step_detect.detect_regressions(levels, threshold)[2] or ()
    ]
    falls = [
        step(number, number + 1, later[2])
        for number, (earlier, later) in enumerate(pairwise(levels))
        if later[2] < earlier[2]
    ]
    found = list(filter(None, rises))
    gradual = _gradual_rise(points, noise, threshold, math.prod(one.ratio for one in found))
    return Steps([*found, *filter(None, [gradual])], list(filter(None, falls)))


def _doubtful(evidence: Array) -> int:
    """How many of the points beside a step may as well lie on its other side."""
    sure = np.cumsum(evidence) > _SURE
    return int(sure.argmax()) if sure.any() else len(evidence)


def may_have_risen(points: Points, threshold: float) -> bool:
    """Whether any last stretch tops an earlier one. It spares most series `find_steps`."""
    logs = np.log(points.values[points.values > 0].astype(float))
    if len(logs) < _ENOUGH_FOR_SCATTER:
        return True
    noise, sums = _scatter(np.diff(logs)), np.concatenate([[0], np.cumsum(logs)])
    for width in 2 ** np.arange(int(math.log2(len(logs)))):
        means = (sums[width:] - sums[:-width]) / width
        doubt = _STANDARD_ERRORS * noise * math.sqrt(2 / width)
        if means[-1] - means.min() > 0.8 * max(math.log1p(threshold), doubt):
            return True
    return False


def _gradual_rise(points: Points, noise: float, threshold: float, explained: float) -> Step | None:
    """The rise from the best stretch to the last. asv takes small steps for correlated noise."""
    width = min(_WIDEST_STRETCH, len(points.values) // 4)
    if width < 2:
        return None
    levels = np.median(np.lib.stride_tricks.sliding_window_view(points.values, width), axis=1)
    best = int(levels.argmin())
    ends = int(points.places[best + width // 2]), int(points.places[-1])
    step = Step(*ends, float(levels[best]), float(levels[-1]), gradual=True)
    # The best of many stretches was lucky, and a median is less steady than a mean.
    doubt = 2 * _STANDARD_ERRORS * noise * math.sqrt(2 / width)
    return step if math.log(step.ratio / explained) > max(math.log1p(threshold), doubt) else None


def _level(values: Array, start: int, end: int) -> tuple[int, int, float, float, float]:
    """A stretch as asv describes one: start, end, median, minimum and mean deviation."""
    part = values[start:end]
    typical = float(np.median(part))
    return start, end, typical, float(part.min()), float(np.abs(part - typical).mean())


def _segment_ends(values: Array) -> list[int]:
    count = len(values)
    size = max(1, math.ceil((count - _RECENT) / _BLOCKS))
    blocks = max(0, count - _RECENT) // size
    older = np.median(values[: blocks * size].reshape(blocks, size), axis=1)
    starts = [*range(0, blocks * size, size), *range(blocks * size, count + 1)]
    found = step_detect.detect_steps(
        [*older.tolist(), *values[blocks * size :].tolist()], np.sqrt(np.diff(starts)).tolist()
    )
    ends = [0]
    for (_, edge, old, *_), (_, _, new, *_) in pairwise(found):
        # The very commit lies in one of the two blocks beside the edge.
        low, high = max(starts[edge - 1], ends[-1]), starts[edge + 1]
        ends.append(min(low + _best_split(values[low:high], old, new), count))
    return sorted({*ends, count})


def _best_split(values: Array, old: float, new: float) -> int:
    """How many of the values lie at the old level."""
    return 1 + int(np.cumsum(np.abs(values - old) - np.abs(values - new)).argmin())


def _scatter(moves: Array) -> float:
    """A standard deviation, from the moves between neighbours."""
    trend = np.median(moves) if moves.size > 2 else 0
    return 1.05 * float(np.median(np.abs(moves - trend))) if moves.size else 0.0


def _noise(points: Points, ends: list[int]) -> float:
    """The standard deviation of a point's logarithm."""
    logs = np.log(points.values.astype(float))
    moves = np.delete(np.diff(logs), np.array(ends[1:-1], int) - 1)
    scatter = _scatter(moves)
    widths = ((points.high - points.low) / points.values)[~np.isnan(points.high - points.low)]
    if moves.size >= _ENOUGH_FOR_SCATTER or not widths.size:
        return scatter
    return max(scatter, float(np.median(widths)) / _INTERVAL_WIDTH)
