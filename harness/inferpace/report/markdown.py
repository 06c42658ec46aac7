"""A comparison, or what needs attention, as a summary for a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from inferpace.history.assessment import Assessment
from inferpace.report.changes import remarks_on, what_changed, what_it_did
from inferpace.report.plain import alert_line, incident_title
from inferpace.report.provenance import provenance
from inferpace.report.table import (
    CHANGE_LEGEND,
    MetricTable,
    are_timed,
    change_tables,
    device_with_labels,
)
from inferpace.results.comparison import CellComparison, ComparisonResult
from inferpace.units import printable


def to_markdown(comparison: ComparisonResult) -> str:
    """A comparison's headline, table and remarks, with its failures first."""
    cells = sorted(comparison.cells, key=lambda cell: (not cell.failed, not cell.is_undecided))
    tables, changed = change_tables(cells), what_changed(cells)
    lines = [
        f"### inferpace: {comparison.headline}",
        "",
        f"{_text(comparison.base)} → {_text(comparison.head)} on {_text(comparison.machine)}",
        "",
        *(f"- {_text(line)}" for line in changed),
        *([""] if changed else []),
    ]
    for alike, table in tables:
        lines += [*_table(alike, table), ""]
    if are_timed(tables):
        lines += [_text(CHANGE_LEGEND), ""]
    for cell in cells:
        remarks = filter(None, [what_it_did(cell), *remarks_on(cell)])
        lines += [f"- {_text(f'{cell.cell}: {remark}')}" for remark in remarks]
    lines += [f"- {_text(line)}" for line in provenance(cells)]
    lines += [f"- Note: {_text(note)}" for note in comparison.notes]
    lines += [f"- No answer: {_text(why)}" for why in comparison.unanswered]
    return "\n".join(lines).rstrip() + "\n"


def assessment_as_markdown(assessment: Assessment) -> str:
    """The headline, and a list of the incidents and caveats, each with its command."""
    lines = [f"### inferpace: {assessment.headline}", ""]
    for incident in assessment.incidents:
        lines.append(f"- **{incident.kind}**: {_text(incident_title(incident))}")
        lines += [f"  - {_text(alert_line(alert, incident))}" for alert in incident.alerts]
        if incident.changes:
            lines.append(f"  - Changed there: {_text(', '.join(incident.changes))}")
        lines += _command(incident.command)
    for caveat in assessment.caveats:
        lines.append(f"- **{caveat.kind}**: {_text(caveat.text)}")
        lines += _command(caveat.command) if caveat.command else []
    lines += [f"- {_text(note)}" for note in assessment.notes]
    return "\n".join(lines).rstrip() + "\n"


def _command(command: str) -> list[str]:
    """An indented block within a list's item. It has no end mark that a name could hold."""
    return ["", "  Run:", "", f"      {printable(command)}", ""]


def _table(cells: Sequence[CellComparison], table: MetricTable) -> Iterator[str]:
    yield _row(["model", "backend", "device", *table.headings, "verdict"])
    yield _row(["---"] * 3 + ["---:"] * len(table.headings) + ["---"])
    for cell, row in zip(cells, table.rows, strict=True):
        place = [cell.model, cell.backend, device_with_labels(cell, cell.base)]
        verdict = f"**{cell.summary}**" if cell.failed else cell.summary
        yield _row([*map(_text, [*place, *(entry.text for entry in row)]), verdict])


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(words: str) -> str:
    """Text with its markup escaped, since names and reasons come from users and runtimes."""
    escaped = re.sub(r"[\\`*_\[\]|#~$!]", r"\\\g<0>", " ".join(words.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
