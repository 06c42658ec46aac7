"""Figures and text as people read them."""

import math


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{digits(seconds / size)} {unit}"
    return f"{digits(seconds / 1e-6)} µs"


def rate(seconds_each: float) -> str:
    per_second = 1 / seconds_each
    return f"{digits(per_second / 1000)}k" if per_second >= 9995 else digits(per_second)


def megabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e10 else f"{size / 1e6:.0f} MB"


def percent(ratio: float) -> str:
    change = 100 * (ratio - 1)
    return f"{change:+.0f}%" if abs(change) >= 9.95 else f"{change:+.1f}%"


def interval(low: float | None, high: float | None) -> str:
    """Of a ratio, to follow its `percent`."""
    return "" if low is None or high is None else f" [{percent(low)}, {percent(high)}]"


def pairs(count: int) -> str:
    return "1 pair" if count == 1 else f"{count} pairs"


def spread(value: float, low: float, high: float) -> str:
    """How far the farther end of an interval lies."""
    return f"±{math.ceil(100 * max(value - low, high - value) / value)}%"


def rate_spread(value: float, low: float, high: float) -> str:
    return spread(1 / value, 1 / high, 1 / low)


def amount(unit: str, value: float) -> str:
    """A value in the form that suits a metric's unit."""
    return {"seconds": duration, "bytes": megabytes, "count": "{:g}".format}.get(unit, error)(value)


def error(value: float) -> str:
    return f"{value:.1e}" if value else "0"


def digits(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def printable(words: str) -> str:
    """Without control characters, which XML cannot hold and a terminal would obey."""
    return "".join(filter(str.isprintable, words))
