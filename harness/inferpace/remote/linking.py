"""Linking a fleet's results to the history: each machine measures its changed cells in turns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from msgspec import structs

from inferpace.cells import Cell
from inferpace.errors import CellFailure, InputError
from inferpace.history.chain import Chain, Pairing, start_chain
from inferpace.history.points import PointIndex
from inferpace.plan.commits import KeptSides
from inferpace.plan.fingerprints import fingerprint
from inferpace.plan.sides import Side
from inferpace.remote.jobs import BASE_SUITE, Listener, RemoteJob, received_record, sanitised
from inferpace.results.cell import C, CellResult
from inferpace.results.comparison import CellComparison
from inferpace.results.records import Record
from inferpace.runner.summarising import with_release
from inferpace.system.hardware import Hardware
from inferpace.worker.workloads import measurable

Send = Callable[[Side, Side, Sequence[RemoteJob]], None]
"""Carries out jobs that compare a base with a head."""


@dataclass(frozen=True)
class Arrival:
    """A result that has come from a machine, on its way into the history."""

    chain: Chain
    target: str
    hardware: Hardware | None
    listener: Listener


@dataclass(frozen=True)
class FleetLinker:
    """Does for a fleet what `Linker` does for this machine, with one job for many comparisons."""

    side: Side
    sides: KeptSides
    points: PointIndex
    send: Send

    def chain_of(self, result: CellResult) -> Chain:
        """The chain of a result that ran, and has its `fingerprinted` form."""
        wanted = measurable(self.side.resolved.options.wanted, [result.workload])
        return start_chain(self.points, self.side, result, wanted)

    def link(self, arrivals: Collection[Arrival]) -> None:
        """Make all the comparisons that these chains ask for."""
        while due := [(a, pairing) for a in arrivals if (pairing := a.chain.next_pairing())]:
            groups = defaultdict(list)
            for arrival, pairing in due:
                groups[pairing.other.commit, pairing.other_is_base].append((arrival, pairing))
            for (commit, other_is_base), group in groups.items():
                try:
                    with self.sides.of(commit) as other:
                        ends = (other, self.side) if other_is_base else (self.side, other)
                        self._compare(*ends, group)
                except InputError as error:
                    for arrival, pairing in group:
                        arrival.chain.add(pairing, error.gist)

    def _compare(self, base: Side, head: Side, group: list[tuple[Arrival, Pairing]]) -> None:
        asked: dict[str, list[tuple[Arrival, Pairing]]] = defaultdict(list)
        for arrival, pairing in group:
            if why := _obstacle(base, head, arrival.chain.result, pairing):
                arrival.chain.add(pairing, why)
            else:
                asked[arrival.target].append((arrival, pairing))
        answers = {target: _Answers(own[0][0].listener) for target, own in asked.items()}
        jobs = [
            self._job(target, [arrival.chain.result.cell for arrival, _ in own], answers[target])
            for target, own in asked.items()
        ]
        if jobs:
            self.send(base, head, jobs)
        for target, own in asked.items():
            for arrival, pairing in own:
                arrival.chain.add(pairing, answers[target].comparison(arrival, base, head))

    def _job(self, target: str, cells: list[Cell], listener: Listener) -> RemoteJob:
        groups = [metric.group for metric in self.side.resolved.options.wanted if metric.gate]
        options = ["compare", f"--base={BASE_SUITE}", f"--only={','.join(dict.fromkeys(groups))}"]
        options += [word for c in cells for word in (f"--backend={c.backend}", f"-d{c.device}")]
        models = list(dict.fromkeys(cell.model for cell in cells))
        return RemoteJob(target, list(dict.fromkeys(options)), models, listener)


def fingerprinted(result: C, side: Side) -> C:
    """The result with the fingerprint of the side. Its machine knew only the bundle."""
    if not result.fingerprint:
        return result
    return structs.replace(result, fingerprint=with_release(fingerprint(side, result.cell), result))


def _obstacle(base: Side, head: Side, result: CellResult, pairing: Pairing) -> str | None:
    for side in (base, head):
        if not side.models.find(result.model):
            return f"{side.label} has no such model, or not its file"
        try:
            side.runtimes.identity(result.backend)
        except CellFailure as failure:
            return failure.reason
    return None if pairing.other.shapes == result.shapes else "its inputs have other shapes"


class _Answers:
    """Receives the comparisons of one host, or of the nodes with one feature."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._last_output = listener, "no reason was given"
        self._records: dict[tuple[Cell, Hardware | None], Record] = {}

    def announce(self, activity: str) -> None:
        self._listener.announce(activity)

    def note_output(self, text: str) -> None:
        self._listener.note_output(text)
        self._last_output = sanitised(text) or self._last_output

    def fail(self, why: str) -> None:
        self._last_output = sanitised(why)
        self._listener.fail(why)

    def receive(self, text: bytes) -> None:
        record = received_record(text)
        self._records[record.cell, record.run.hardware] = record

    def comparison(self, arrival: Arrival, base: Side, head: Side) -> CellComparison | str:
        """The comparison for an arrival, from its own hardware, or why there is none."""
        record = self._records.get((arrival.chain.result.cell, arrival.hardware))
        if not (record and record.base):
            return f"the machine sent no comparison ({self._last_output})"
        own = fingerprinted(record, head).fingerprint
        return record.recast(CellComparison, base=fingerprinted(record.base, base), fingerprint=own)
