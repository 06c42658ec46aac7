"""How large a change must be to count, as users write it and as a comparison applies it."""

from collections.abc import Iterable, Mapping

from inferpace.errors import InputError, suggest
from inferpace.metrics import METRICS, Metric

Thresholds = Mapping[str, float]
"""Shares by the name of a part, such as `memory`, or under GENERAL."""

GENERAL = ""
_PARTS = list(dict.fromkeys(metric.group for metric in METRICS.values() if metric.gate))


def parse_thresholds(texts: Iterable[str]) -> dict[str, float]:
    """Each text is `5%`, `0.05` or `memory=20%`."""
    thresholds = {}
    for text in texts:
        part, _, size = (word.strip().lower() for word in text.rpartition("="))
        if part not in (GENERAL, *_PARTS):
            raise InputError(f"There is no threshold for '{part}'. {suggest(part, _PARTS)}")
        thresholds[part] = _share(size)
    return thresholds


def threshold_for(metric: Metric, base_value: float, layers: Iterable[Thresholds]) -> float:
    """The first layer that speaks of the metric wins. A general threshold is one for speed; it
    may raise the coarser ones of compile and memory, but never lowers them."""
    assert metric.gate
    least = metric.gate.floor / base_value
    for layer in layers:
        if metric.group in layer:
            return max(layer[metric.group], least)
        if GENERAL in layer and metric.gate.decisive:
            return max(layer[GENERAL], least)
        least = max(least, layer.get(GENERAL, 0))
    return max(metric.gate.share, least)


def _share(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0
    # A bare 1.1 could be asv's factor, a percentage or a share.
    if not 0 < number < (1e6 if text.endswith("%") else 1):
        raise InputError(f"Write the threshold as a percentage above zero, like 5%, not '{text}'.")
    return number / 100 if text.endswith("%") else number
