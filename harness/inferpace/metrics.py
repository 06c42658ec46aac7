"""Every metric, declared once. Tables, records and the asv classes all read these."""

from dataclasses import dataclass
from enum import StrEnum


class MetricGroup(StrEnum):
    """A piece of the measuring that can be left out, as `--only` names it."""

    COMPILE = "compile"
    LATENCY = "latency"
    THROUGHPUT = "throughput"
    MEMORY = "memory"
    DRIFT = "drift"
    END_TO_END = "end_to_end"


@dataclass(frozen=True)
class Gate:
    """The change that a comparison lets pass by default: a share, and at least an amount."""

    share: float
    floor: float = 0
    decisive: bool = False
    """Whether a comparison goes on until this metric's verdict is known."""


_SPEED = Gate(0.03, decisive=True)
_START = Gate(0.2, floor=0.01)
_SIZE = Gate(0.1, floor=5e6)


@dataclass(frozen=True)
class Metric:
    """A figure of a cell. Lower is always better, since asv knows no other direction."""

    name: str
    title: str
    unit: str
    group: MetricGroup
    gate: Gate | None = None
    """None: shown, never gated."""
    version: int = 1
    """Raised when the method changes, so that asv never compares across the change."""

    @property
    def is_timed(self) -> bool:
        return self.unit == "seconds"


READ = Metric("read", "Reading the file", "seconds", MetricGroup.COMPILE)
RESHAPE = Metric("reshape", "Fixing the open shapes", "seconds", MetricGroup.COMPILE)
COMPILE = Metric("compile", "From file to compiled model", "seconds", MetricGroup.COMPILE, _START)
FIRST_RESULT = Metric(
    "first_result", "From file to first result", "seconds", MetricGroup.COMPILE, _START
)
COMPILE_CACHED = Metric("compile_cached", "Compile from the cache", "seconds", MetricGroup.COMPILE)

LATENCY = Metric("latency", "Median latency", "seconds", MetricGroup.LATENCY, _SPEED)
LATENCY_RUNTIME = Metric(
    "latency_runtime", "Median latency by the runtime's own clock", "seconds", MetricGroup.LATENCY
)
LATENCY_P90 = Metric("latency_p90", "90th percentile of latency", "seconds", MetricGroup.LATENCY)
LATENCY_P95 = Metric("latency_p95", "95th percentile of latency", "seconds", MetricGroup.LATENCY)
LATENCY_P99 = Metric("latency_p99", "99th percentile of latency", "seconds", MetricGroup.LATENCY)

THROUGHPUT_SYNC = Metric(
    "throughput_sync",
    "Time per inference, one at a time",
    "seconds",
    MetricGroup.THROUGHPUT,
    _SPEED,
)
THROUGHPUT_ASYNC = Metric(
    "throughput_async",
    "Time per inference, several in flight",
    "seconds",
    MetricGroup.THROUGHPUT,
    _SPEED,
)
LATENCY_LOADED = Metric(
    "latency_loaded", "Median latency with several in flight", "seconds", MetricGroup.THROUGHPUT
)

END_TO_END = Metric(
    "end_to_end", "Median of preprocessing and inference", "seconds", MetricGroup.END_TO_END, _SPEED
)

MEMORY = Metric("memory", "Peak memory added", "bytes", MetricGroup.MEMORY, _SIZE)

DRIFT_MAX_ABS = Metric("drift_max_abs", "Largest absolute error", "error", MetricGroup.DRIFT)
DRIFT_MEAN_ABS = Metric("drift_mean_abs", "Mean absolute error", "error", MetricGroup.DRIFT)
DRIFT_COSINE = Metric("drift_cosine", "1 - cosine of the worst item", "distance", MetricGroup.DRIFT)
DRIFT_DISAGREEMENT = Metric(
    "drift_disagreement", "Share of labels or detections that differ", "share", MetricGroup.DRIFT
)
DRIFT_SCORE = Metric("drift_score", "Largest error of a task's score", "error", MetricGroup.DRIFT)
DRIFT_BOX = Metric("drift_box", "1 - IoU of the worst box", "distance", MetricGroup.DRIFT)
DRIFT_MISSED = Metric("drift_missed", "Missed detections", "count", MetricGroup.DRIFT)
DRIFT_EXTRA = Metric("drift_extra", "Extra detections", "count", MetricGroup.DRIFT)
DRIFT_PARITY = Metric(
    "drift_parity", "Largest distance from a peer backend", "error", MetricGroup.DRIFT
)
BROKEN = Metric("broken", "1 if the cell did not run, or drifted", "flag", MetricGroup.DRIFT)

METRICS = {metric.name: metric for metric in list(globals().values()) if isinstance(metric, Metric)}
