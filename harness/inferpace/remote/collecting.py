"""Keeping what one remote machine sends back. It is data: checked, and never given a path."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from inferpace.plan.sides import Side
from inferpace.progress import Progress
from inferpace.remote.jobs import Lost, received_record, sanitised
from inferpace.remote.linking import Arrival, FleetLinker, fingerprinted
from inferpace.results.cell import CellResult
from inferpace.results.history_writer import HistoryWriter
from inferpace.results.identity import Identity
from inferpace.results.records import Record, RecordWriter, RunInfo
from inferpace.system.hardware import Hardware

_MACHINE_KEYS = ("os", "arch", "cpu", "num_cpu", "ram")


@dataclass(frozen=True)
class SweepContext:
    """What holds for all the machines of one sweep."""

    side: Side
    models: list[str]
    """The models that could be sent."""
    is_varied: Callable[[CellResult], bool]
    """Whether a cell with this result is measured at other settings too."""
    results: Path
    history: HistoryWriter
    linker: FleetLinker | None
    """None if the sweep enters no history."""
    new_record: Callable[[Identity, str], RecordWriter]
    """Starts the record of a machine, given the host or feature by which it was reached."""


class Collector:
    """Receives and stores the records of one host, or of the nodes with one feature."""

    def __init__(
        self, target: str, context: SweepContext, earlier: list[Record], progress: Progress
    ) -> None:
        """Start from `earlier`, the records that an unfinished attempt has of this target."""
        self.target, self._context, self._progress = target, context, progress
        self.cells: list[CellResult] = [*earlier]
        self._failures: list[str] = []
        self._last_output = ""
        self._arriving: dict[tuple[str, str, bool], list[Record]] = defaultdict(list)
        self._writers: dict[Hardware | None, RecordWriter] = {}
        self._waiting: list[tuple[list[Record], list[Arrival]]] = []

    @property
    def missing(self) -> list[str]:
        """The models whose results have not all come."""
        have = set(map(_group, self.cells))
        varied = {cell.model for cell in self.cells if self._context.is_varied(cell)}
        return [
            model
            for model in self._context.models
            if (model, False) not in have or (model in varied and (model, True) not in have)
        ]

    @property
    def troubles(self) -> list[str]:
        """What went wrong, and what was not measured because of it."""
        if not (missing := self.missing):
            return self._failures
        output = f" ({self._last_output})" if self._last_output else ""
        why = "; ".join(self._failures) or "the command ended early"
        return [f"{why}{output}; not measured: {', '.join(missing)}"]

    def announce(self, activity: str) -> None:
        """Pass on what the machine is doing, with how far it has come."""
        whole = len(self._context.models)
        self._progress.announce(f"{self.target}: {sanitised(activity)}")
        self._progress.detail(f"{whole - len(self.missing)} of {whole} models done")

    def note_output(self, text: str) -> None:
        """Remember the last line that was printed."""
        self._last_output = sanitised(text) or self._last_output

    def fail(self, why: str) -> None:
        """Note that the machine cannot go on."""
        self._failures.append(sanitised(why))
        self.announce(why)

    def receive(self, text: bytes) -> None:
        """Take a record's line. A model's cells are kept once all have come, and the first win."""
        record = structs.replace(received_record(text), history=None)
        was_asked_for = record.model in self._context.models and not record.sides
        if not (was_asked_for and record.backend in self._context.side.resolved.backends):
            raise Lost(f"it sent a record of {record.cell}, which was not asked for")
        key = record.run.id, *_group(record)
        self._arriving[key].append(fingerprinted(record, self._context.side))
        if len(self._arriving[key]) >= record.together:
            whole = self._arriving.pop(key)
            if _group(record) not in map(_group, self.cells):
                self._keep(whole)

    @property
    def unlinked(self) -> list[Arrival]:
        """The results that wait for a comparison with another version of their cell."""
        return [arrival for _, arrivals in self._waiting for arrival in arrivals]

    def store_unlinked(self) -> None:
        """Store those results, with whatever comparisons have been made."""
        while self._waiting:
            self._store(*self._waiting.pop(0))

    def _keep(self, records: list[Record]) -> None:
        run, history, linker = records[0].run, self._context.history, self._context.linker
        name = self._writer_for(run).machine.name
        cells = [record.recast(CellResult, machine=name) for record in records]
        arrivals = [
            Arrival(linker.chain_of(cell), self.target, run.hardware, self)
            for cell in cells
            if linker and cell.ran and history.commit_for(cell)
        ]
        self.cells += cells
        if any(arrival.chain.next_pairing() for arrival in arrivals):
            self._waiting.append((records, arrivals))
        else:
            self._store(records, arrivals)
        self.announce(f"Finished {cells[0].model}")

    def _store(self, records: list[Record], arrivals: list[Arrival]) -> None:
        writer, history = self._writer_for(records[0].run), self._context.history
        entered = {one.chain.result.cell: one.chain.entered(one.chain.result) for one in arrivals}
        plain = [record.recast(CellResult, machine=writer.machine.name) for record in records]
        cells = [entered.get(cell.cell, cell) for cell in plain]
        history.add(writer.machine, cells)
        writer.append(
            [
                (cell, {"commit": history.commit_for(cell), "processes": record.timings()})
                for cell, record in zip(cells, records, strict=True)
            ]
        )

    def _writer_for(self, run: RunInfo) -> RecordWriter:
        """The record writer for a run's hardware. Nodes with one feature may differ in that."""
        if run.hardware not in self._writers:
            described = {key: run.machine.get(key, "") for key in _MACHINE_KEYS}
            identity = Identity(described | {"machine": self.target}, run.hardware)
            machine = identity.within(self._context.results)
            self._writers[run.hardware] = self._context.new_record(machine, self.target)
        return self._writers[run.hardware]


def _group(cell: CellResult) -> tuple[str, bool]:
    """The key of the cells that arrive together: their model, and whether they are swept."""
    return cell.model, cell.setting is not None
