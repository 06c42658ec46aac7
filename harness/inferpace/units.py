"""Figures and text as people read them."""

import math


def duration(seconds: float) -> str:
    """A time in s, ms or µs, such as `1.25 ms`."""
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{digits(seconds / size)} {unit}"
    return f"{digits(seconds / 1e-6)} µs"


def rate(seconds_each: float) -> str:
    """How many fit into a second at this time each, such as `800` or `12.5k`."""
    per_second = 1 / seconds_each
    return f"{digits(per_second / 1000)}k" if per_second >= 9995 else digits(per_second)


def megabytes(size: float) -> str:
    """A number of bytes in MB, or in GB from 10 GB on."""
    return f"{size / 1e9:.1f} GB" if size >= 1e10 else f"{size / 1e6:.0f} MB"


def percent(ratio: float) -> str:
    """A ratio as a signed change, such as `+5.0%` for 1.05."""
    change = 100 * (ratio - 1)
    return f"{change:+.0f}%" if abs(change) >= 9.95 else f"{change:+.1f}%"


def interval(low: float | None, high: float | None) -> str:
    """The interval of a ratio, to follow its `percent`. Empty if there is none."""
    return "" if low is None or high is None else f" [{percent(low)}, {percent(high)}]"


def pairs(count: int) -> str:
    """A number of pairs in words, such as `1 pair`."""
    return "1 pair" if count == 1 else f"{count} pairs"


def spread(value: float, low: float, high: float) -> str:
    """The distance from a value to the farther end of its interval, such as `±3%`."""
    return f"±{math.ceil(100 * max(value - low, high - value) / value)}%"


def rate_spread(value: float, low: float, high: float) -> str:
    """The `spread` of a rate, given the time of one inference and its interval."""
    return spread(1 / value, 1 / high, 1 / low)


def amount(unit: str, value: float) -> str:
    """A value in the form that suits a metric's unit."""
    return {"seconds": duration, "bytes": megabytes, "count": "{:g}".format}.get(unit, error)(value)


def error(value: float) -> str:
    """A numerical error, such as `1.2e-05`."""
    return f"{value:.1e}" if value else "0"


def digits(value: float) -> str:
    """A number to three significant digits, or with all those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def printable(words: str) -> str:
    """The text without control characters, which XML cannot hold and a terminal would obey."""
    return "".join(filter(str.isprintable, words))
