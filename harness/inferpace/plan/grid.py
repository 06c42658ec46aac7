"""The settings that a sweep tries."""

import re
from dataclasses import dataclass
from itertools import product
from typing import Self

from inferpace.cells import Device, Setting, Threads, parse_threads
from inferpace.errors import InputError
from inferpace.plan.options import Counts, parse_counts
from inferpace.runner.plans import CellPlan
from inferpace.system import cores, machine

_BATCHES = (1, 4, 16)
_LONGEST_DEFAULT_CALL = 1.0
_DURATION = re.compile(r"\s*(\d*\.?\d+)\s*(s|ms|us|µs)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """The thread counts, batches and requests to try. An empty list is chosen for the device."""

    threads: tuple[Threads, ...] = ()
    batches: tuple[int, ...] = ()
    requests: tuple[int, ...] = ()
    max_latency: float | None = None

    @classmethod
    def parse(
        cls, threads: str | None, batches: Counts, requests: Counts, latency: str | None
    ) -> Self:
        """The grid that the options of `sweep` describe."""
        return cls(
            _thread_choices(threads),
            parse_counts(batches, "--batch"),
            parse_counts(requests, "--requests"),
            None if latency is None else _seconds(latency),
        )

    def arguments(self) -> list[str]:
        """The options that describe this grid."""
        lists = {"threads": self.threads, "batch": self.batches, "requests": self.requests}
        typed = [f"--{name}={','.join(map(str, sizes))}" for name, sizes in lists.items() if sizes]
        return typed + ([f"--max-latency={1e6 * self.max_latency:f}us"] if self.max_latency else [])

    def for_latency(self, plan: CellPlan) -> list[Setting]:
        """The settings to try on a cell for the least latency."""
        most = self._most(plan)
        if not Device.parse(plan.cell.device).is_cpu:
            return [Setting(most)]
        usual: list[Threads] = [*sorted({max(1, most // part) for part in (1, 2, 4, most)}), "auto"]
        if cores.performance_cpus():
            usual.append("performance")
        return [Setting(threads) for threads in self.threads or usual]

    def for_throughput(self, plan: CellPlan, latency: float) -> list[Setting]:
        """The settings to try on a cell of that latency for the most throughput."""
        most, is_cpu = self._most(plan), Device.parse(plan.cell.device).is_cpu
        usual = {1, max(1, most // 4), max(1, most // 2), most} if is_cpu else {1, 2, 4}
        requests = self.requests or sorted(usual)
        short = [size for size in _BATCHES if size == 1 or size * latency < _LONGEST_DEFAULT_CALL]
        pairs = list(product(requests, self.batches or short))
        choices = [one for one in self.threads if one == most or isinstance(one, str)] or [most]
        settings = [Setting(threads, *pair) for threads in choices for pair in pairs]
        if is_cpu and not self.threads:
            settings.append(Setting("auto", max(requests), min(self.batches or short)))
        return settings

    def _most(self, plan: CellPlan) -> int:
        counts = (threads for threads in self.threads if isinstance(threads, int))
        return max(counts, default=plan.config.threads or machine.usable_cores())


def _thread_choices(typed: str | None) -> tuple[Threads, ...]:
    """The counts in rising order, then the words."""
    words = [] if typed is None else typed.split(",")
    named = [parse_threads(word) for word in words if word.strip().isalpha()]
    counts = [word for word in words if not word.strip().isalpha()]
    return *parse_counts(",".join(counts) if counts else None, "--threads"), *dict.fromkeys(named)


def _seconds(typed: str) -> float:
    match = _DURATION.fullmatch(typed)
    if not match or not float(match[1]):
        raise InputError(f"Write --max-latency with its unit, like 20ms, not '{typed}'.")
    return float(match[1]) * {"s": 1, "ms": 1e-3}.get(match[2].lower(), 1e-6)
