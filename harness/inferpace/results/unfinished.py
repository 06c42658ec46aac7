"""The mark of a sweep that has not finished, and the results that it has so far."""

import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path

from inferpace.results.cell import FORMAT
from inferpace.results.identity import RECORDS
from inferpace.results.records import new_id, record_files
from inferpace.results.stored import Line, read_lines
from inferpace.system.files import write_text


class UnfinishedSweep:
    """A sweep with the same `identity` takes it up again."""

    def __init__(self, results: Path, identity: object) -> None:
        key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        self._results, self._folder = results, results / RECORDS / "unfinished"
        found = sorted(self._folder.glob(f"{key}.*"))
        self.sweep = found[-1].suffix[1:] if found else new_id(datetime.now(UTC))
        self._marker = self._folder / f"{key}.{self.sweep}"

    def lines(self) -> list[tuple[Line, bytes]]:
        since = self.sweep.partition("-")[0]
        files = (path for path in record_files(self._results) if path.name >= since)
        every = (both for path in files for both in read_lines(path, lambda _: None))
        return [(line, text) for line, text in every if line.run.sweep == self.sweep]

    def begin(self) -> None:
        write_text(self._marker, json.dumps({"format": FORMAT}) + "\n")

    def end(self) -> None:
        self._marker.unlink(missing_ok=True)
