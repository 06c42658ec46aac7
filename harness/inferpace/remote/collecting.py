"""Keeping what one machine of a fleet sends back. It is data: checked, and never given a path."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from inferpace.commands.run import record_of
from inferpace.plan.resolving import Options, ResolvedSuite
from inferpace.progress import Progress
from inferpace.remote.jobs import Lost
from inferpace.results.history_writer import HistoryWriter
from inferpace.results.identity import Identity
from inferpace.results.records import Record, encoded
from inferpace.results.stored import UNREADABLE, Line, parse_line
from inferpace.system.hardware import Hardware
from inferpace.units import printable

_LONGEST_REMARK = 400
_ACTIVITIES = ("Gathering", "Sending", "Job", "Waiting", "Installing", "Measuring")
_DESCRIBING = ("os", "arch", "cpu", "num_cpu", "ram")


@dataclass(frozen=True)
class SweepContext:
    """What holds for all the machines of one sweep."""

    selection: ResolvedSuite
    models: list[str]
    """Those that could be sent."""
    request: Options
    tuned: bool
    admission: HistoryWriter
    sweep: str

    def is_varied(self, line: Line) -> bool:
        """Whether a cell with this result is measured at other settings too."""
        return line.is_right if self.tuned else line.ran and bool(self.request.requests)


@dataclass
class Collector:
    target: str
    terms: SweepContext
    on_news: Callable[[str], object]
    lines: list[Line]
    """What has been kept, by an earlier attempt too."""
    failures: list[str] = field(default_factory=list)
    last_words: str = ""
    _arriving: dict[tuple[str, str, bool], list[tuple[Line, bytes]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    _records: dict[Hardware | None, tuple[Identity, Record]] = field(default_factory=dict)

    @property
    def missing(self) -> list[str]:
        have = {(line.model, bool(line.setting)) for line in self.lines}
        tunable = {line.model for line in self.lines if self.terms.is_varied(line)}
        return [
            model
            for model in self.terms.models
            if (model, False) not in have or (model in tunable and (model, True) not in have)
        ]

    @property
    def troubles(self) -> list[str]:
        if not (missing := self.missing):
            return self.failures
        words = f" ({self.last_words})" if self.last_words else ""
        why = "; ".join(self.failures) or "the command ended early"
        return [f"{why}{words}; not measured: {', '.join(missing)}"]

    def say(self, text: str) -> None:
        if text := printable(text).strip()[:_LONGEST_REMARK]:
            if text.startswith(_ACTIVITIES):
                self.on_news(f"{self.target}: {text}")
            elif not text.startswith("Preparing"):
                self.last_words = text

    def fail(self, why: str) -> None:
        self.failures.append(printable(why)[:_LONGEST_REMARK])
        self.on_news(f"{self.target}: {self.failures[-1]}")

    def receive(self, text: bytes) -> None:
        """A model's cells are kept together, once all have come, and the first to come win."""
        try:
            line = parse_line(text)
            encoded([json.loads(text)])
        except (*UNREADABLE, ValueError) as error:
            raise Lost(f"it sent a record that cannot be read: {error}") from None
        if (
            line.sides
            or line.model not in self.terms.models
            or line.backend not in self.terms.selection.backends
        ):
            raise Lost(f"it sent a record of {line.cell}, which was not asked for")
        kind = line.model, bool(line.setting)
        (group := self._arriving[line.run.id, *kind]).append((line, text))
        if len(group) >= line.together:
            del self._arriving[line.run.id, *kind]
            if not any((kept.model, bool(kept.setting)) == kind for kept in self.lines):
                self._keep(group)

    def _keep(self, group: list[tuple[Line, bytes]]) -> None:
        admission = self.terms.admission
        identity, record = self._record_for(group[0][0])
        admission.look_again()
        cells: list[dict[str, Any]] = [
            {key: value for key, value in json.loads(text).items() if key not in ("format", "run")}
            | {"machine": identity.name}
            | {"commit": None if line.setting else admission.commit_for(line.cell)}
            for line, text in group
        ]
        kept = [parse_line(text) for text in record.append(cells).splitlines()]
        admission.enter(
            identity.described, [k for k in kept if not k.setting], self.terms.request.wanted()
        )
        self.lines += kept
        self.on_news(f"{self.target}: Finished {kept[0].model}")

    def _record_for(self, line: Line) -> tuple[Identity, Record]:
        """Nodes with one feature need not be of one kind."""
        run, terms = line.run, self.terms
        if run.hardware not in self._records:
            described = {key: run.machine.get(key, "") for key in _DESCRIBING}
            identity = Identity(described | {"machine": self.target}, run.hardware)
            identity = identity.within(terms.selection.project.results)
            about = {"command": "sweep", "sweep": terms.sweep, "target": self.target}
            record = record_of(terms.request, terms.selection, terms.admission, identity, **about)
            self._records[run.hardware] = identity, record
        return self._records[run.hardware]


def collectors_for(
    targets: list[str], terms: SweepContext, earlier: list[Line], progress: Progress
) -> list[Collector]:
    def on_news(news: str) -> None:
        whole = len(terms.models)
        progress.announce(news)
        progress.detail(", ".join(f"{c.target} {whole - len(c.missing)}/{whole}" for c in made))

    made = [
        Collector(target, terms, on_news, [line for line in earlier if line.run.target == target])
        for target in targets
    ]
    return made
