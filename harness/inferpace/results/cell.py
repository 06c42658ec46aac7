"""The result of one cell. Its fields are the keys of `--json` and of the records."""

from enum import StrEnum
from typing import Annotated, Any, Self, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType, field

from inferpace.backends.types import GENERATION, SINGLE_CALL, CacheInfo, Concurrency
from inferpace.cells import Cell, Precision, Setting
from inferpace.drift.baseline import Audit, Baseline
from inferpace.drift.findings import Fault
from inferpace.errors import Status
from inferpace.inputs.samples import PromptOrigin
from inferpace.metrics import Metric
from inferpace.quality.paired import PairedScores
from inferpace.results.history_entry import HistoryEntry
from inferpace.worker.workloads import WORKLOADS

Size = Annotated[float, Meta(ge=0)]
C = TypeVar("C", bound="CellResult")


class Finding(StrEnum):
    """What happened to a cell between two sides or commits, speed and memory aside."""

    STOPPED = "stopped running"
    NEW_FAULT = "new fault"
    SHARED_FAULT = "shared fault"
    KNOWN = "known issue"
    MENDED = "mended"
    STARTED = "started running"
    MOVED = "drift moved"
    NOT_RUN = "not run"
    NOT_COMPARED = "not compared"
    ADDED = "added"
    REMOVED = "removed"
    UNCHANGED = "unchanged"


class Figure(Struct, frozen=True, gc=False, kw_only=True, omit_defaults=True):
    """The value of one metric, with its 90% interval if there are processes enough for one."""

    unit: str = ""
    value: Size
    low: Size | None = None
    high: Size | None = None
    samples: tuple[Size, ...] = ()
    """One value for each process."""
    tolerance: Size | None = None
    """For an error, its bound or, where it has none, how large the other bounds let it be."""


class WhatRan(Struct, frozen=True, gc=False):
    """What the runtime reported; see `Effective`. A cell that did not run leaves the rest unset."""

    version: str | None = None
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    emulated: bool | UnsetType = UNSET
    adapter: str | UnsetType | None = UNSET
    software: bool | UnsetType = UNSET
    cpu_share: float | UnsetType | None = UNSET
    hidden_fallback: bool | UnsetType = UNSET
    settings: dict[str, str] | UnsetType = UNSET
    labels: tuple[str, ...] | UnsetType = UNSET
    cache: CacheInfo | UnsetType = UNSET
    adapter_memory: int | UnsetType = UNSET
    cuda_share: float | UnsetType = UNSET
    concurrency: Concurrency | UnsetType | None = field(default=UNSET, name="async")


class DriftSummary(Struct, frozen=True, gc=False):
    """What judging a cell's outputs found, apart from its figures; see `Drift`."""

    fault: Fault | None = None
    precision: Precision = Precision.F32
    tolerance_used: dict[str, float] = {}
    unchecked: tuple[str, ...] = ()
    conclusive: bool = True
    symptom: str | None = None
    answers: str | None = None


class Execution(Struct, frozen=True, gc=False):
    """The kernels that the runtime made of an operator case."""

    kernels: list[str]
    nodes: int
    reorders: int

    @classmethod
    def of(cls, kernels: list[str]) -> Self:
        """Count the kernels, and those among them that only change a tensor's layout."""
        reorders = sum("reorder" in kernel.partition(" ")[0].lower() for kernel in kernels)
        return cls(kernels, len(kernels), reorders)

    def __str__(self) -> str:
        return f"{self.nodes} nodes, {self.reorders} reorders ({', '.join(self.kernels)})"


class BaselineIdentity(Struct, frozen=True, gc=False):
    """Which baseline a cell was judged by."""

    pinned: bool = False
    runtime: str = ""
    model_sha256: str = ""
    inputs_sha256: dict[str, str] = {}
    outputs_sha256: str = ""
    samples: int | None = None
    audit: Audit | None = None
    source: str | None = None
    """`expected` or `pytorch`, if the outputs are not those of the model's own file."""

    @classmethod
    def of(cls, baseline: Baseline) -> Self:
        """Take the hashes from a baseline's manifest."""
        manifest = baseline.manifest
        hashes = manifest.model_sha256, manifest.inputs_sha256, manifest.outputs_sha256
        rest = manifest.samples, manifest.audit, manifest.source.key if manifest.source else None
        return cls(baseline.pinned, manifest.runtime, *hashes, *rest)


class FileInfo(Struct, frozen=True, gc=False):
    """The model file that a cell ran. A PyTorch source has the size of its export."""

    name: str
    bytes: int
    precision: Precision


class Quality(Struct, frozen=True, gc=False):
    """What a cell was scored on. The score itself is the metric `accuracy`."""

    measure: str
    """`accuracy`, `mAP`, or `score` for that of the user's function."""
    items: int
    against_original: PairedScores | None = None
    """For another file or precision, how it stands to its original."""
    top: int | None = None
    """The k of `accuracy_top_k`."""


class InputOrigin(Struct, frozen=True, gc=False):
    """Where the values of a cell's inputs came from, by the inputs' names."""

    made_up: tuple[str, ...] = ()
    given: tuple[str, ...] = ()
    timed: int | None = None
    """How many of the samples the timed calls went through."""


class GenerationInfo(Struct, frozen=True, gc=False):
    """What a decoder generated."""

    prompts: PromptOrigin
    prompt_tokens: int
    """The length of the prompt that was timed."""
    new_tokens: int


class CellResult(Struct, frozen=True, gc=False, kw_only=True):
    """What was found for one model on one backend and device, just now or in a stored run."""

    model: str
    backend: str
    device: str
    machine: str
    status: Status
    reason: str | None = None
    """Why the status is not `ok`."""
    notes: tuple[str, ...] = ()
    fastest: bool = False
    """It is the fastest of its model's cells that are right."""
    tied: bool = False
    """It was not shown to be slower than the fastest."""
    to_fastest: Figure | None = None
    """Its `speed` ÷ that of the fastest, from their turns."""
    busy: float | None = None
    """The share of the CPUs that other processes used meanwhile, if enough to disturb it."""
    effective: WhatRan = WhatRan()
    metrics: dict[str, Figure] = {}
    """By metric name. A cell that did not run to the end has none."""
    overload: str | UnsetType = UNSET
    """Why it was neither timed nor judged with several requests in flight."""
    drift: DriftSummary | None = None
    quality: Quality | None = None
    execution: Execution | None = None
    options: dict[str, Any] | None = None
    shapes: dict[str, list[int]] | None = None
    file: FileInfo | None = None
    model_sha256: str | None = None
    baseline: BaselineIdentity | None = None
    inputs: InputOrigin | None = None
    generation: GenerationInfo | None = None
    """None: its model was measured by single calls."""
    setting: Setting | None = None
    """None: it ran at the suite's threads, requests and batch."""
    recommended: tuple[str, ...] = ()
    """The aims for which a sweep found its setting the best."""
    fingerprint: str | None = None
    """A hash of its model, inputs, pin and rules, runtime, options, threads and device."""
    finding: Finding | None = None
    history: HistoryEntry | None = None
    """What it added to the history, if it entered that."""

    @property
    def cell(self) -> Cell:
        """Its model, backend and device."""
        return Cell(self.model, self.backend, self.device)

    @property
    def workload(self) -> str:
        """The name of its model's main workload."""
        return GENERATION if self.generation else SINGLE_CALL

    @property
    def speed(self) -> Metric:
        """The metric by which it is ranked among its model's cells."""
        return WORKLOADS[self.workload].speed

    @property
    def takes_requests(self) -> bool:
        """Whether its workload is ever run with several requests in flight."""
        return WORKLOADS[self.workload].takes_requests

    @property
    def ran(self) -> bool:
        """Whether it ran to the end, with right outputs or wrong ones."""
        return self.effective.device is not None

    @property
    def is_right(self) -> bool:
        """Whether its outputs were judged, and found within tolerance."""
        return self.status is Status.OK and self.drift is not None

    @property
    def is_fault(self) -> bool:
        """Whether it drifted, crashed or hung. A sweep's own batches do not count."""
        return self.status.is_fault and self.batch == 1

    @property
    def tells_if_right(self) -> bool:
        """Whether it says if the cell is right. One that was only timed does not."""
        return self.drift is not None or not self.ran

    @property
    def is_held_by_element(self) -> bool:
        """Whether each output element has a bound. Those of a quantised model have none."""
        return not self.drift or self.drift.precision is not Precision.INT8

    @property
    def labels(self) -> tuple[str, ...]:
        """The warnings that must stand beside its figures, such as `software`."""
        return self.effective.labels or ()

    @property
    def batch(self) -> int:
        """How many of the model's own inputs went into one request."""
        return self.setting.batch if self.setting else 1

    def value(self, metric: Metric) -> float | None:
        """The value of a metric, if it was measured."""
        figure = self.metrics.get(metric.name)
        return figure.value if figure else None

    @property
    def tracked(self) -> set[str]:
        """The names of the metrics that it gives the history a value for."""
        return {*self.metrics, *(self.history.levels if self.history else ())}

    def per_item(self, metric: Metric) -> float:
        """The value of a metric that was measured, shared among the items of a batch."""
        return self.metrics[metric.name].value / self.batch

    def recast(self, kind: type[C], **changes: Any) -> C:
        """A result of that kind with the fields that it shares with this one, and these changes."""
        shared = set(self.__struct_fields__).intersection(kind.__struct_fields__)
        return kind(**{name: getattr(self, name) for name in shared} | changes)


class CommitResult(CellResult, frozen=True, gc=False, kw_only=True):
    """A cell's result, with the commit in whose history it stands."""

    commit: str | None = None
