"""Reading what ONNX Runtime's profiler writes."""

import json
from bisect import bisect_right
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from inferpace.backends.protocol import Layer

CPU_PROVIDER = "CPUExecutionProvider"
_NODE = "_kernel_time"

Event = dict[str, Any]


def read_layers(path: Path, warm_up: int) -> list[Layer]:
    """The main graph's nodes, leaving out the first `warm_up` calls."""
    events = sorted(json.loads(path.read_bytes()), key=lambda event: event["ts"])
    starts = [event["ts"] for event in events if event["name"] == "model_run"][warm_up:]
    nodes: dict[str, Event] = {}
    micros: dict[str, list[int]] = defaultdict(lambda: [0] * len(starts))
    for event in _outermost([event for event in events if event["name"].endswith(_NODE)]):
        if (call := bisect_right(starts, event["ts"]) - 1) >= 0:
            nodes.setdefault(event["name"], event["args"])
            micros[event["name"]][call] += event["dur"]
    return [
        Layer(
            name.removesuffix(_NODE),
            node["op_name"],
            median(micros[name]) / 1e6,
            kernel=None,
            on_cpu=node["provider"] == CPU_PROVIDER,
        )
        for name, node in nodes.items()
    ]


def _outermost(events: list[Event]) -> list[Event]:
    """The time of an If or a Loop includes that of the nodes in its body."""
    kept = []
    ends: dict[int, int] = defaultdict(int)
    for event in events:
        if event["ts"] >= ends[event["tid"]]:
            kept.append(event)
            if event["args"]["op_name"] in ("If", "Loop", "Scan"):
                ends[event["tid"]] = event["ts"] + event["dur"]
    return kept
