"""`inferpace merge`: take in records that were made elsewhere."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from inferpace.cells import Cell
from inferpace.errors import ExitCode, InputError
from inferpace.metrics import BROKEN, METRICS, MetricGroup
from inferpace.progress import Progress
from inferpace.results.asv_writer import AsvFiles
from inferpace.results.cell import FORMAT
from inferpace.results.identity import Identity
from inferpace.results.records import all_lines, encoded, record_file
from inferpace.results.stored import Line, read_lines
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.files import append_whole
from inferpace.system.git import Repository
from inferpace.system.scratch import scratch_folder


@dataclass
class Merged:
    added: Counter[str] = field(default_factory=Counter)
    """Cells, by machine."""
    known: int = 0
    left_out: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(False, bool(self.left_out))

    def to_json(self) -> dict[str, object]:
        return {"format": FORMAT, **vars(self)}


def merge(project: Project, places: Sequence[Path], progress: Progress) -> Merged:
    # Their names start with their times, and a later result replaces an earlier one.
    files = sorted((file for place in places for file in _records_in(place)), key=lambda f: f.name)
    with machine.exclusively(progress.announce), scratch_folder():
        merger = _Merger(project)
        progress.expect(len(files))
        for file in files:
            merger.take(file)
            progress.advance()
    return merger.merged


def _records_in(place: Path) -> list[Path]:
    if files := [place] if place.is_file() else [p for p in place.rglob("*.jsonl") if p.is_file()]:
        return files
    raise InputError(f"There are no records in {place}. Name a copy of another machine's results/.")


class _Merger:
    def __init__(self, project: Project) -> None:
        self.merged, self._results = Merged(), project.results
        self._repository = Repository.around(project.root)
        keeps_history = self._repository and not AsvFiles.absent(project.root)
        self._files = AsvFiles(project.root) if keeps_history else None

    @cached_property
    def _measured_last(self) -> dict[tuple[str, str | None, Cell, MetricGroup], str]:
        """The latest run here before the merge, which an older result must not replace."""
        return {
            (line.machine, line.commit, line.cell, part): line.run.id
            for line in all_lines(self._results)
            if line.commit
            for part in _parts([line])
        }

    def take(self, file: Path) -> None:
        def leave_out(why: object) -> None:
            if (remark := f"{file}: {why}") not in self.merged.left_out:
                self.merged.left_out.append(remark)

        lines = read_lines(file, leave_out)
        for _, group in groupby(lines, lambda both: (both[0].run.id, both[0].commit)):
            try:
                self._add(list(group))
            except (InputError, ValueError) as error:
                leave_out(error)

    def _add(self, group: list[tuple[Line, bytes]]) -> None:
        """The lines of one run and one commit."""
        first = group[0][0]
        described = first.run.machine | {"machine": first.machine}
        identity = Identity(described, first.run.hardware).within(self._results)
        target = record_file(self._results, first.run.id)
        present = set(_hashes(target))
        fresh = {}
        for line, text in group:
            filed = encoded([_filed_as(identity, json.loads(text))])
            if hashlib.sha256(filed).digest() not in present:
                fresh[filed] = line
        if fresh and first.commit and self._files and self._repository:
            if not self._repository.has_commit(first.commit):
                raise InputError(
                    f"git knows no commit {first.commit[:8]}; `git fetch`, then merge again"
                )
            date, lines = self._repository.date(first.commit), list(fresh.values())
            stored = self._files.load(identity.described, first.commit, date)
            for part in _parts(lines):
                keys = ((identity.name, first.commit, line.cell, part) for line in lines)
                later = (self._measured_last.get(key, "") for key in keys)
                newest = [
                    line for line, run in zip(lines, later, strict=True) if run <= first.run.id
                ]
                self._files.add(stored, newest, [m for m in METRICS.values() if m.group is part])
        # Last, since a line that is in the records counts as merged.
        if fresh:
            identity.claim(self._results)
            append_whole(target, b"".join(fresh))
            self.merged.added[identity.name] += len(fresh)
        self.merged.known += len(group) - len(fresh)


def _filed_as(identity: Identity, line: dict[str, Any]) -> dict[str, Any]:
    return line | {"machine": identity.name, "run": line["run"] | {"machine": identity.described}}


def _hashes(record: Path) -> Iterator[bytes]:
    for _, text in read_lines(record, lambda _: None) if record.exists() else ():
        yield hashlib.sha256(encoded([json.loads(text)])).digest()


def _parts(lines: list[Line]) -> set[MetricGroup]:
    """What their run asked for. If none has a figure, they count as failed in everything."""
    names = {name for line in lines for name in [*line.metrics, *[BROKEN.name] * bool(line.drift)]}
    return {METRICS[name].group for name in names & METRICS.keys()} or set(MetricGroup)
