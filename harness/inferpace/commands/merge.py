"""`inferpace merge`: take in records that were made elsewhere."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from pathlib import Path

from inferpace.cells import Cell
from inferpace.errors import InputError
from inferpace.metrics import METRICS, MetricGroup
from inferpace.progress import Progress
from inferpace.results.asv_writer import AsvFiles
from inferpace.results.identity import Identity
from inferpace.results.maintenance import MergeResult
from inferpace.results.records import Record, read_record_file, read_records, record_file
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.files import append_whole
from inferpace.system.git import Repository
from inferpace.system.scratch import scratch_folder
from inferpace.system.serialising import dumps


def merge(project: Project, places: Sequence[Path], progress: Progress) -> MergeResult:
    """Add the records in these files and folders to the project's results."""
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
        self.merged, self._results = MergeResult(), project.results
        self._repository = Repository.around(project.root)
        keeps_history = self._repository and not AsvFiles.absent(project.root)
        self._files = AsvFiles(project.root) if keeps_history else None

    @cached_property
    def _measured_last(self) -> dict[tuple[str, str | None, Cell, MetricGroup], str]:
        """The latest run here before the merge, which an older result must not replace."""
        return {
            (line.machine, line.commit, line.cell, group): line.run.id
            for line in read_records(self._results)
            # One from a clock that was ahead would keep out every honest one.
            if line.commit and line.run.started <= datetime.now(UTC)
            for group in _groups([line])
        }

    def take(self, file: Path) -> None:
        lines = read_record_file(file, self._leave_out)
        for _, group in groupby(lines, lambda line: (line[0].run.id, line[0].commit)):
            try:
                self._add(list(group))
            except (InputError, ValueError) as error:
                self._leave_out(file, str(error))

    def _leave_out(self, file: Path, why: str) -> None:
        if (remark := f"{file}: {why}") not in self.merged.left_out:
            self.merged.left_out.append(remark)

    def _add(self, lines: list[tuple[Record, bytes]]) -> None:
        """Take in the lines of one run and one commit."""
        first = lines[0][0]
        described = first.run.machine | {"machine": first.machine}
        identity = Identity(described, first.run.hardware).within(self._results)
        target = record_file(self._results, first.run.id)
        present = set(_hashes(target))
        filed = {_filed_as(identity, text): record for record, text in lines}
        fresh = {text: record for text, record in filed.items() if _hash(text) not in present}
        if fresh:
            if first.commit:
                self._enter_history(identity, first.commit, list(fresh.values()))
            # Last, since a line that is in the records counts as merged.
            identity.claim(self._results)
            append_whole(target, "".join(fresh).encode())
            self.merged.added[identity.name] += len(fresh)
        self.merged.known += len(lines) - len(fresh)

    def _enter_history(self, identity: Identity, commit: str, records: list[Record]) -> None:
        if not (self._files and self._repository):
            return
        if not self._repository.has_commit(commit):
            raise InputError(f"git knows no commit {commit[:8]}; `git fetch`, then merge again")
        stored = self._files.load(identity.described, commit, self._repository.date(commit))
        for group in _groups(records):
            keys = [(identity.name, commit, one.cell, group) for one in records]
            runs = [self._measured_last.get(key, "") for key in keys]
            newest = [one for one, run in zip(records, runs, strict=True) if run <= one.run.id]
            self._files.add(stored, newest, [m for m in METRICS.values() if m.group is group])


def _filed_as(identity: Identity, text: bytes) -> str:
    """A line under another machine's name. It stays plain JSON, so that no later key is lost."""
    line = json.loads(text)
    run = line["run"] | {"machine": identity.described}
    return dumps(line | {"machine": identity.name, "run": run})


def _hash(line: str) -> bytes:
    return hashlib.sha256(line.encode()).digest()


def _hashes(path: Path) -> Iterator[bytes]:
    for _, text in read_record_file(path, lambda *_: None):
        yield _hash(dumps(json.loads(text)))


def _groups(records: list[Record]) -> set[MetricGroup]:
    """The metric groups that their run asked for. Records with no figure have failed in all."""
    groups = {METRICS[name].group for one in records for name in one.tracked if name in METRICS}
    if any(one.drift for one in records):
        groups.add(MetricGroup.DRIFT)
    return groups or set(MetricGroup)
