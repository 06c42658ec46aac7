"""The records: for each command a JSON Lines file, with one self-contained line for each cell."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta, Raw, Struct, structs

from inferpace.errors import Status
from inferpace.metrics import METRICS
from inferpace.results.cell import CellResult, Size
from inferpace.results.comparison import CellComparison
from inferpace.results.history_entry import CommitHash
from inferpace.results.identity import RECORDS, Identity
from inferpace.system.files import append_whole, require_writable
from inferpace.system.hardware import Hardware
from inferpace.system.serialising import FORMAT, UNREADABLE, dumps, loads, to_plain

OnDamage = Callable[[Path, str], object]
"""Hears of a file that could not be read whole, and why."""

_CALLS_KEPT = 1000
_MOST_AHEAD = 50
_NO_TIMINGS = Raw(b"[]")
_ADVICE_IN_FORMAT_1 = "; it would pass with"
"""In a record without `drift.symptom`, these words join the symptom and the advice."""


class RunInfo(Struct, frozen=True, gc=False):
    """The command that wrote a record, and the machine that it ran on."""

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
    head: CommitHash | None = None
    """The commit that was checked out, whether or not the run entered its history."""
    ahead: tuple[str, ...] = ()
    """The ids of runs that were stored before it started, and yet are dated later."""

    def is_after(self, other: "RunInfo") -> bool:
        """Whether it was made later than another run, even if that one's clock was ahead."""
        is_dated_later = self.started > other.started and self.id not in other.ahead
        return is_dated_later or other.id in self.ahead


class SideInfo(Struct, frozen=True, gc=False):
    """One side of a stored comparison."""

    label: str
    commit: CommitHash | None = None


class SidesInfo(Struct, frozen=True, gc=False):
    """Both sides of a stored comparison."""

    base: SideInfo
    head: SideInfo


class ProcessTimings(Struct, frozen=True):
    """The seconds of one process's calls and turns."""

    call_count: int = 0
    calls: list[Size] = []
    turns: dict[str, list[Size]] = {}

    @classmethod
    def thinned(cls, calls: list[float], turns: Mapping[str, list[float]]) -> Self:
        """Keep five digits of each, and of a long run of calls an even selection."""

        def short(values: list[float]) -> list[float]:
            step = len(values) // (_CALLS_KEPT + 1) + 1
            return [float(f"{value:.5g}") for value in values[::step]]

        return cls(len(calls), short(calls), {name: short(turns[name]) for name in turns})


class Record(CellComparison, frozen=True, gc=False, kw_only=True):
    """One stored line: a cell's result and its run. With `sides`, it is a comparison too."""

    format: Literal[1]
    run: RunInfo
    together: int = 1
    """How many lines were written at once with this one."""
    commit: CommitHash | None = None
    """The commit in whose history it stands."""
    sides: SidesInfo | None = None
    processes: Raw = _NO_TIMINGS
    """Not parsed until `timings` is called: it is most of a line, and needed for few."""

    def __post_init__(self) -> None:
        if self.status is Status.OK and self.drift and self.drift.unchecked:
            # As records were written before there was a status for it.
            structs.force_setattr(self, "status", Status.UNCHECKED)
            structs.force_setattr(self, "reason", self.drift.unchecked[0])
        for name, figure in self.metrics.items():
            if not figure.value and name in METRICS and METRICS[name].is_timed:
                raise ValueError(f"{name} is zero")
        for change in self.changes.values():
            change.require_ratios()
        if self.effective.concurrency and self.effective.concurrency.requests < 1:
            raise ValueError("no request was in flight")

    @property
    def symptom(self) -> str:
        """Its reason, without any advice."""
        if self.status is Status.DRIFTED and self.drift and self.drift.symptom:
            return self.drift.symptom
        return str(self.reason).partition(_ADVICE_IN_FORMAT_1)[0]

    def without_timings(self) -> Self:
        """The same record, no longer holding on to the text of its line."""
        return structs.replace(self, processes=_NO_TIMINGS)

    def timings(self) -> list[ProcessTimings]:
        """The raw timings of its processes. Empty if they are missing or damaged."""
        try:
            return loads(bytes(self.processes), list[ProcessTimings])
        except UNREADABLE:
            return []


class RecordWriter:
    """Writes one command's record file. `about` are further keys of its `run`."""

    def __init__(self, results: Path, machine: Identity, **about: object) -> None:
        started = datetime.now(UTC)
        run_id = new_id(started)
        self.machine, self.path = machine, record_file(results, run_id)
        require_writable(self.path)
        self._results = results
        self._run = {
            "id": run_id,
            "started": started.isoformat(),
            "inferpace": metadata.version("inferpace"),
            "machine": machine.described,
            "hardware": machine.hardware,
            **about,
        }
        if ahead := [path.stem for path in _record_files(results) if path.stem > run_id]:
            self._run["ahead"] = ahead[-_MOST_AHEAD:]

    def append(self, lines: Sequence[tuple[CellResult, Mapping[str, object]]]) -> None:
        """Write these cells at once, each with the keys that only its line has."""
        start = {"format": FORMAT, "run": self._run, "together": len(lines)}
        text = "".join(dumps({**start, **to_plain(cell), **more}) for cell, more in lines)
        self.machine.claim(self._results)
        append_whole(self.path, text.encode())


def new_id(started: datetime) -> str:
    """A run's id. Ids sort by time: they end in the microsecond and one random digit."""
    return f"{started:%Y%m%dT%H%M%SZ}-{started.microsecond:05x}{secrets.randbelow(16):x}"


def record_file(results: Path, run_id: str) -> Path:
    """Where the record of a run is kept."""
    # Not `.json`: asv takes every such file under its folder for a result.
    return results / RECORDS / f"{run_id}.jsonl"


def read_records(
    results: Path, on_damage: OnDamage = lambda *_: None, since: str = ""
) -> Iterator[Record]:
    """Every whole line in a results folder, in the order of writing. `since` starts a run's id."""
    unread = {path.stem: path for path in _record_files(results) if path.name >= since}

    def read(run_id: str) -> Iterator[Record]:
        if path := unread.pop(run_id, None):
            for record, _ in read_record_file(path, on_damage):
                for earlier in record.run.ahead:
                    yield from read(earlier)
                yield record

    for run_id in list(unread):
        yield from read(run_id)


def _record_files(results: Path) -> list[Path]:
    return sorted((results / RECORDS).glob("*.jsonl"))


def read_record_file(path: Path, on_damage: OnDamage) -> Iterator[tuple[Record, bytes]]:
    """Each whole line of a file, with its text. `on_damage` hears once of those that are not."""
    damaged = []
    try:
        stream = path.open("rb", buffering=2**20)
    except OSError as error:
        on_damage(path, str(error.strerror))
        return
    with stream:
        for number, text in enumerate(stream, 1):
            try:
                if not text.isspace():
                    yield loads(text, Record), text
            except UNREADABLE as error:
                damaged.append(f"line {number}: {error}")
    if damaged:
        more = f", and {len(damaged) - 1} more lines" if len(damaged) > 1 else ""
        on_damage(path, damaged[0] + more)
