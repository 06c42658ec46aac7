"""Figures and text as people read them."""

import math
from collections.abc import Sequence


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


def file_size(size: float) -> str:
    """A number of bytes to three digits, such as `67.4 MB` or `26.5 kB`."""
    return f"{digits(size / 1e3)} kB" if size < 9.995e5 else f"{digits(size / 1e6)} MB"


def percent(ratio: float) -> str:
    """A ratio as a signed change, such as `+5.0%` for 1.05."""
    change = 100 * (ratio - 1)
    if abs(change) < 0.05:
        return "0.0%"
    return f"{change:+.0f}%" if abs(change) >= 9.95 else f"{change:+.1f}%"


def interval(low: float | None, high: float | None) -> str:
    """The interval of a ratio, to follow its `percent`. Empty if there is none."""
    return "" if low is None or high is None else f" [{percent(low)}, {percent(high)}]"


def change(unit: str, ratio: float, low: float | None = None, high: float | None = None) -> str:
    """A ratio of two times or sizes in words, such as `12% slower [10%, 14%]` or `1.56× faster`."""
    is_time, has_fallen = unit == "seconds", ratio < 1

    def size(end: float) -> str:
        if has_fallen and is_time:
            return f"{digits(1 / end)}×"
        if ratio >= 1.5:
            return f"{digits(end)}×"
        return percent(2 - end if has_fallen else end).removeprefix("+")

    more, less = ("slower", "faster") if is_time else ("larger", "smaller")
    word = less if has_fallen else more
    if low is None or high is None:
        return f"{size(ratio)} {word}"
    first, last = (high, low) if has_fallen else (low, high)
    return f"{size(ratio)} {word} [{size(first)}, {size(last)}]"


def share(value: float) -> str:
    """A share as a percentage, such as `86.7%`. Only none and all read as 0% and 100%."""
    if value in (0, 1):
        return f"{value:.0%}"
    return f"{100 * min(value, 0.999):.1f}%" if value >= 0.001 else f"{100 * value:.1g}%"


def share_interval(value: float, low: float | None, high: float | None) -> str:
    """A share with its interval, such as `2.3% [1.0%, 4.6%]`."""
    return share(value) + ("" if low is None or high is None else f" [{share(low)}, {share(high)}]")


def points(difference: float) -> str:
    """A difference of two shares in percentage points, with its sign, such as `-1.5`."""
    if abs(difference) < 0.00005:
        return f"{100 * difference:+.1g}" if difference else "0"
    return f"{100 * difference:+.{1 if abs(difference) >= 0.01 else 2}f}"


def count(number: int, noun: str) -> str:
    """A number with its noun, such as `1 pair` or `1,200 pairs`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def some_of(number: int, total: int, noun: str) -> str:
    """A part of a number, such as `2 of 3 cells`, or `1 cell` if there is only that."""
    return count(total, noun) if number == total == 1 else f"{number} of {count(total, noun)}"


def spread(value: float, low: float, high: float) -> str:
    """The distance from a value to the farther end of its interval, such as `±3%`."""
    return f"±{math.ceil(100 * max(value - low, high - value) / value)}%"


def rate_spread(value: float, low: float, high: float) -> str:
    """The `spread` of a rate, given the time of one inference and its interval."""
    return spread(1 / value, 1 / high, 1 / low)


def amount(unit: str, value: float) -> str:
    """A value in the form that suits a metric's unit."""
    forms = {"seconds": duration, "bytes": megabytes, "count": "{:g}".format, "share": share}
    forms |= {"ratio": digits, "nats": "{:.2g}".format}
    return forms.get(unit, error)(value)


def error(value: float) -> str:
    """A numerical error, such as `1.2e-05`."""
    return f"{value:.1e}" if value else "0"


def digits(value: float) -> str:
    """A number to three significant digits, or with all those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def printable(words: str) -> str:
    """The text without control characters, which XML cannot hold and a terminal would obey."""
    return "".join(filter(str.isprintable, words))
