"""How large a change must be to count, as users write it and as a comparison applies it."""

from collections.abc import Iterable, Mapping

from inferpace.errors import InputError, suggest
from inferpace.metrics import METRICS, Metric

Thresholds = Mapping[str, float]
"""Shares by the name of a metric group, such as `memory`, or under GENERAL."""

GENERAL = ""
_GROUPS = list(dict.fromkeys(metric.group for metric in METRICS.values() if metric.gate))


def parse_thresholds(texts: Iterable[str]) -> dict[str, float]:
    """The thresholds as shares by metric group, from texts like `5%`, `0.05` or `memory=20%`."""
    thresholds = {}
    for text in texts:
        group, _, size = (word.strip().lower() for word in text.rpartition("="))
        if group not in (GENERAL, *_GROUPS):
            raise InputError(f"There is no threshold for '{group}'. {suggest(group, _GROUPS)}")
        thresholds[group] = _share(size)
    return thresholds


def threshold_for(metric: Metric, base_value: float, layers: Iterable[Thresholds]) -> float:
    """A metric's threshold, as a share, from the first layer that speaks of the metric.

    A general one is for speed: it may raise the coarser ones of compile and memory, not lower them.
    """
    assert metric.gate
    least = metric.gate.floor / base_value
    for layer in layers:
        if metric.group in layer:
            return max(layer[metric.group], least)
        if GENERAL in layer and metric.is_decisive:
            return max(layer[GENERAL], least)
        least = max(least, layer.get(GENERAL, 0))
    return max(metric.gate.share, least)


def parse_max_drop(typed: object) -> float:
    """How far accuracy may fall, from `1%` or `0.01`. A bare 0.5 may well mean half a point."""
    return _share(str(typed), "the drop", bare_below=0.1)


def _share(text: str, what: str = "the threshold", bare_below: float = 1) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0
    # A bare 1.1 could be asv's factor, a percentage or a share.
    if not 0 < number < (1e6 if text.endswith("%") else bare_below):
        raise InputError(f"Write {what} as a percentage above zero, like 5%, not '{text}'.")
    return number / 100 if text.endswith("%") else number
