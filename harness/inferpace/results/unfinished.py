"""The mark of a remote sweep that has not finished, and the results that it has so far."""

from datetime import UTC, datetime
from pathlib import Path

from inferpace.results.identity import RECORDS
from inferpace.results.records import Record, new_id, read_records
from inferpace.system.files import write_text
from inferpace.system.serialising import FORMAT, digest, dumps


class UnfinishedSweep:
    """A sweep that a later one with the same `identity` takes up again."""

    def __init__(self, results: Path, identity: object) -> None:
        key = digest(identity)
        self._results, folder = results, results / RECORDS / "unfinished"
        found = sorted(folder.glob(f"{key}.*"))
        self.id = found[-1].suffix[1:] if found else new_id(datetime.now(UTC))
        self._marker = folder / f"{key}.{self.id}"

    def records(self) -> list[Record]:
        """What all its attempts have stored."""
        recent = read_records(self._results, since=self.id.partition("-")[0])
        return [record for record in recent if record.run.sweep == self.id]

    def begin(self) -> None:
        """Leave the mark by which a later sweep finds this one."""
        write_text(self._marker, dumps({"format": FORMAT}))

    def end(self) -> None:
        """Remove the mark."""
        self._marker.unlink(missing_ok=True)
