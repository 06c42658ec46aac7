"""Every metric, declared once. Verdicts, tables, records and asv's benchmarks all read these."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial


class MetricGroup(StrEnum):
    """Metrics that `--only` keeps or leaves out together, in the order of tables."""

    LATENCY = "latency"
    END_TO_END = "end_to_end"
    THROUGHPUT = "throughput"
    COMPILE = "compile"
    MEMORY = "memory"
    DRIFT = "drift"


@dataclass(frozen=True)
class Gate:
    """The change that a comparison lets pass by default: a share, and at least an amount."""

    share: float
    floor: float = 0
    decisive: bool = False


_SPEED = Gate(0.03, decisive=True)
_START = Gate(0.2, floor=0.01)
_SIZE = Gate(0.1, floor=5e6)


@dataclass(frozen=True)
class Column:
    """How a metric stands in tables."""

    heading: str
    wide_heading: str | None = None
    """Its heading in plain words, where there is room for those."""
    legend: str | None = None
    as_rate: bool = False
    """It is shown as so many a second."""
    counted: str | None = None
    """What that rate counts, if its heading does not say."""
    with_spread: bool = False
    """Even a narrow table shows its interval."""
    is_minor: bool = False
    """A narrow table leaves it out when it runs out of room."""


@dataclass(frozen=True)
class Metric:
    """A figure of a cell. Lower is better in all that are tracked: asv knows no other way."""

    name: str
    title: str
    unit: str
    group: MetricGroup
    gate: Gate | None = None
    """None: a comparison does not judge it."""
    column: Column | None = None
    """None: it is in the JSON, the CSV files and the history, and in no table."""
    tracked: bool = True
    """Whether asv has a benchmark for it, and so keeps its history."""
    is_mean: bool = False
    """It is the whole time divided by the number of calls, so that every call counts."""
    is_cold: bool = False
    """It is only measured in a process that starts without any cache."""
    version: int = 1
    """Raised when the method changes, so that asv never compares across the change."""

    @property
    def is_timed(self) -> bool:
        """Whether it is a time."""
        return self.unit == "seconds"

    @property
    def is_drift(self) -> bool:
        """Whether it comes of judging outputs, and not of timing."""
        return self.group is MetricGroup.DRIFT

    @property
    def is_rate(self) -> bool:
        """Whether it is shown as so many a second, so that more is better."""
        return self.column is not None and self.column.as_rate

    @property
    def is_decisive(self) -> bool:
        """Whether a comparison goes on until its verdict is known."""
        return self.gate is not None and self.gate.decisive


_compile = partial(Metric, unit="seconds", group=MetricGroup.COMPILE, is_cold=True)
READ = _compile("read", "Reading the file", tracked=False)
RESHAPE = _compile("reshape", "Fixing the dynamic shapes", tracked=False)
COMPILE = _compile("compile", "From file to compiled model", gate=_START)
FIRST_RESULT = _compile(
    "first_result",
    "From file to first result",
    gate=_START,
    column=Column("first", "cold start", legend="cold start to result"),
)
COMPILE_CACHED = _compile("compile_cached", "Compile from the cache", tracked=False)

_latency = partial(Metric, unit="seconds", group=MetricGroup.LATENCY)
LATENCY = _latency(
    "latency", "Median latency", gate=_SPEED, column=Column("latency", with_spread=True)
)
LATENCY_RUNTIME = _latency(
    "latency_runtime", "Median latency by the runtime's own clock", tracked=False
)
LATENCY_P90 = _latency("latency_p90", "90th percentile of latency", tracked=False)
LATENCY_P95 = _latency(
    "latency_p95",
    "95th percentile of latency",
    column=Column("p95", "95th percentile", is_minor=True),
    tracked=False,
)
LATENCY_P99 = _latency("latency_p99", "99th percentile of latency", tracked=False)
PER_TOKEN = _latency(
    "per_token",
    "Time for each later token",
    gate=_SPEED,
    column=Column("per token", "tokens/s", as_rate=True, counted="tokens", with_spread=True),
    is_mean=True,
)
FIRST_TOKEN = _latency(
    "first_token",
    "Time to first token",
    gate=_SPEED,
    column=Column("ttft", "first token", legend="time to first token", with_spread=True),
)

_throughput = partial(Metric, unit="seconds", group=MetricGroup.THROUGHPUT)
THROUGHPUT_SYNC = _throughput(
    "throughput_sync",
    "Time per inference, one at a time",
    gate=_SPEED,
    column=Column("sync", "inferences/s, one at a time", as_rate=True),
    is_mean=True,
)
THROUGHPUT_ASYNC = _throughput(
    "throughput_async",
    "Time per inference, several in flight",
    gate=_SPEED,
    column=Column("async", "inferences/s, several in flight", as_rate=True, with_spread=True),
    is_mean=True,
)
LATENCY_LOADED = _throughput(
    "latency_loaded", "Median latency with several in flight", tracked=False
)

END_TO_END = Metric(
    "end_to_end",
    "Median of preprocessing and inference",
    "seconds",
    MetricGroup.END_TO_END,
    _SPEED,
    Column("e2e", "with preprocessing"),
)

_memory = partial(Metric, unit="bytes", group=MetricGroup.MEMORY, is_cold=True)
MEMORY = _memory("memory", "Peak memory added", gate=_SIZE, column=Column("memory"))
DEVICE_MEMORY = _memory(
    "device_memory",
    "Memory added on the accelerator",
    column=Column("on device", "memory on the device", is_minor=True),
    tracked=False,
)

_drift = partial(Metric, group=MetricGroup.DRIFT)
DRIFT_MAX_ABS = _drift(
    "drift_max_abs",
    "Largest absolute error",
    "error",
    column=Column("drift", "largest error", legend="largest error"),
)
DRIFT_MEAN_ABS = _drift("drift_mean_abs", "Mean absolute error", "error")
DRIFT_COSINE = _drift("drift_cosine", "Cosine distance of the worst item", "distance")
DRIFT_DISAGREEMENT = _drift("drift_disagreement", "Share of answers that differ", "share")
DRIFT_SCORE = _drift("drift_score", "Largest error of a task's score", "error")
DRIFT_BOX = _drift("drift_box", "Displacement of the worst box", "distance")
DRIFT_MISSED = _drift("drift_missed", "Missed detections", "count", tracked=False)
DRIFT_EXTRA = _drift("drift_extra", "Extra detections", "count", tracked=False)
DRIFT_KL = _drift("drift_kl", "Mean KL divergence", "nats")
DRIFT_PARITY = _drift(
    "drift_parity",
    "Largest distance from a peer backend",
    "error",
    column=Column("parity", "distance from its peer", is_minor=True),
)
ACCURACY = _drift(
    "accuracy", "Score on the labelled items", "share", column=Column("accuracy"), tracked=False
)
ACCURACY_TOP_K = _drift("accuracy_top_k", "Top-k accuracy", "share", tracked=False)
ACCURACY_ERROR = _drift("accuracy_error", "Share of wrong answers", "share")
FLIPS = _drift("flips", "Share of flipped answers", "share", tracked=False)
PERPLEXITY = _drift("perplexity", "Perplexity of the baseline's text", "ratio", tracked=False)
BROKEN = _drift("broken", "Broken: drifted or did not run", "flag")

METRICS = {metric.name: metric for metric in list(globals().values()) if isinstance(metric, Metric)}
IN_TABLE_ORDER = [m for group in MetricGroup for m in METRICS.values() if m.group is group]
"""Speed first, then the start, memory and drift."""
COLUMNS = {metric: metric.column for metric in IN_TABLE_ORDER if metric.column}
"""The metrics that tables show, from left to right."""
