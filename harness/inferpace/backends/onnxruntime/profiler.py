"""Reading what ONNX Runtime's profiler writes."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from inferpace.backends.types import Layer

CPU_PROVIDER = "CPUExecutionProvider"
_NODE = "_kernel_time"

Event = dict[str, Any]


class ProfilerTrace:
    """The times of the main graph's nodes in a profile, without the first `warm_up` calls."""

    def __init__(self, path: Path, warm_up: int) -> None:
        events = sorted(json.loads(path.read_bytes()), key=lambda event: event["ts"])
        starts = [event["ts"] for event in events if event["name"] == "model_run"][warm_up:]
        self._nodes: dict[str, Event] = {}
        self._micros: dict[str, list[int]] = defaultdict(lambda: [0] * len(starts))
        for event in _outermost([event for event in events if event["name"].endswith(_NODE)]):
            if (call := bisect_right(starts, event["ts"]) - 1) >= 0:
                self._nodes.setdefault(event["name"], event["args"])
                self._micros[event["name"]][call] += event["dur"]

    def layers(self) -> list[Layer]:
        """Each node with its median time per call, in the order in which they ran."""
        return [
            Layer(name.removesuffix(_NODE), node["op_name"], median(self._micros[name]) / 1e6)
            for name, node in self._nodes.items()
        ]

    def placement(self) -> Counter[str]:
        """How many nodes each provider ran. Copies to and from a device do not count."""
        work = (node for node in self._nodes.values() if not node["op_name"].startswith("Memcpy"))
        return Counter(node["provider"] for node in work)


def _outermost(events: list[Event]) -> list[Event]:
    """The events that lie in no If, Loop or Scan. The time of those includes their bodies'."""
    kept = []
    ends: dict[int, int] = defaultdict(int)
    for event in events:
        if event["ts"] >= ends[event["tid"]]:
            kept.append(event)
            if event["args"]["op_name"] in ("If", "Loop", "Scan"):
                ends[event["tid"]] = event["ts"] + event["dur"]
    return kept
