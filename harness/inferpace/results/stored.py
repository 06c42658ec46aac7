"""A record's line as it is read back: checked, and with only the keys that something reads."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Raw, Struct

from inferpace.cells import Cell, Precision, Setting
from inferpace.errors import Status
from inferpace.metrics import METRICS, THROUGHPUT_ASYNC, MetricGroup
from inferpace.system.hardware import Hardware
from inferpace.verdicts import Change

Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}\Z")]
Size = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(gt=0)]


class Figure(Struct, gc=False):
    value: Size
    low: Size | None = None
    high: Size | None = None
    samples: tuple[Size, ...] = ()
    tolerance: Size | None = None


class Loaded(Struct, gc=False):
    """How several requests were kept in flight."""

    method: str
    requests: Count
    settings: dict[str, str] = {}


class WhatRan(Struct, gc=False):
    version: str | None = None
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    labels: tuple[str, ...] = ()
    adapter: str | None = None
    settings: dict[str, str] = {}
    loaded: Loaded | None = msgspec.field(default=None, name="async")


class Judgement(Struct, gc=False):
    fault: str | None = None
    unchecked: tuple[str, ...] = ()
    precision: Precision = Precision.F32


class Reference(Struct, gc=False):
    outputs_sha256: str


class StoredCell(Struct, kw_only=True, gc=False):
    """A cell of `--json`."""

    model: str
    backend: str
    device: str
    machine: str
    status: Status
    reason: str | None = None
    notes: tuple[str, ...] = ()
    fastest: bool = False
    tied: bool = False
    effective: WhatRan = msgspec.field(default_factory=WhatRan)
    metrics: dict[str, Figure] = {}
    drift: Judgement | None = None
    options: dict[str, Any] | None = None
    shapes: dict[str, list[int]] | None = None
    model_sha256: str | None = None
    baseline: Reference | None = None
    setting: Setting | None = None
    recommended: tuple[str, ...] = ()
    changes: dict[str, Change] = {}
    finding: str | None = None
    summary: str | None = None
    failed: bool = False
    remarks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.status is Status.OK and self.drift and self.drift.unchecked:
            # As records were written before there was a status for it.
            self.status, self.reason = Status.UNCHECKED, self.drift.unchecked[0]
        for name, figure in self.metrics.items():
            if not figure.value and name in METRICS and METRICS[name].is_timed:
                raise ValueError(f"{name} is zero")
        for name, change in self.changes.items():
            if (
                min(size for size in (change.ratio, change.low, change.high) if size is not None)
                <= 0
            ):
                raise ValueError(f"the change of {name} is no ratio")

    @classmethod
    def of(cls, cell: dict[str, Any]) -> Self:
        return msgspec.json.decode(msgspec.json.encode(cell), type=cls)

    @property
    def cell(self) -> Cell:
        return Cell(self.model, self.backend, self.device)

    @property
    def ran(self) -> bool:
        return self.effective.device is not None

    @property
    def is_right(self) -> bool:
        """Judged, and found within tolerance."""
        return self.status is Status.OK and self.drift is not None

    @property
    def is_held_by_element(self) -> bool:
        """A quantised model is not: its largest error is shown, and no bound of it."""
        return not self.drift or self.drift.precision is not Precision.INT8

    @property
    def is_telling(self) -> bool:
        """Whether it says if the cell is right. One that was only timed does not."""
        return self.drift is not None or not self.ran

    @property
    def seconds_an_item(self) -> float | None:
        """With several requests in flight."""
        each = self.value(THROUGHPUT_ASYNC.name)
        return each and each / (self.setting.batch if self.setting else 1)

    def runtime_settings(self, aim: str) -> str:
        """What to tell the runtime in order to get this latency or throughput."""
        ran, loaded = (
            self.effective,
            self.effective.loaded if aim == MetricGroup.THROUGHPUT else None,
        )
        words = " ".join(f"{key}={value}" for key, value in (loaded or ran).settings.items())
        return f"{words}; {loaded.requests} in flight by {loaded.method}" if loaded else words

    def value(self, metric: str) -> float | None:
        return self.metrics[metric].value if metric in self.metrics else None


class StoredRun(Struct, gc=False):
    id: Annotated[str, Meta(pattern=r"^\d{8}T\d{6}Z-[0-9a-f]{6}\Z")]
    started: Annotated[datetime, Meta(tz=True)]
    machine: dict[str, str]
    command: str
    inferpace: str | None = None
    hardware: Hardware | None = None
    quick: bool = False
    arguments: tuple[str, ...] = ()
    """The options that made it differ from the suite."""
    files: dict[str, str] = {}
    """For the models that were named as files, those files."""
    sweep: str | None = None
    target: str | None = None
    """The host or feature, as a sweep was told it."""


class StoredSide(Struct, gc=False):
    label: str
    commit: Hash | None = None


class Sides(Struct, gc=False):
    base: StoredSide
    head: StoredSide


class _Process(Struct):
    calls: list[Size]


class Line(StoredCell, kw_only=True, gc=False):
    format: Literal[1]
    run: StoredRun
    together: int = 1
    """How many lines were written at once with this one."""
    commit: Hash | None = None
    sides: Sides | None = None
    processes: Raw = Raw()
    """Most of a line, and needed for few."""

    def calls(self) -> list[float]:
        try:
            processes = msgspec.json.decode(self.processes, type=list[_Process])
        except msgspec.DecodeError:
            return []
        return [call for process in processes for call in process.calls]


_DECODER = msgspec.json.Decoder(Line)
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def parse_line(text: bytes) -> Line:
    """Raises one of UNREADABLE."""
    return _DECODER.decode(text)


def read_lines(path: Path, on_damage: Callable[[str], object]) -> Iterator[tuple[Line, bytes]]:
    """Each whole line, with its text. `on_damage` hears once of those that are not."""
    damaged = []
    try:
        stream = path.open("rb", buffering=2**20)
    except OSError as error:
        on_damage(str(error.strerror))
        return
    with stream:
        for number, text in enumerate(stream, 1):
            try:
                if not text.isspace():
                    yield parse_line(text), text
            except UNREADABLE as error:
                damaged.append(f"line {number}: {error}")
    if damaged:
        on_damage(damaged[0] + f", and {len(damaged) - 1} more lines" * (len(damaged) > 1))
