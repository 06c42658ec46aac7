"""A comparison, or what needs attention, as a summary for a pull request."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from inferpace.history.alerts import Alert
from inferpace.report.changes import remarks_on, what_changed, what_it_did
from inferpace.report.plain import ALL_WELL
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


def alerts_as_markdown(alerts: Sequence[Alert], damaged: Mapping[str, str]) -> str:
    """A list of the alerts, each with its command, and of the damaged files."""
    lines = ["### inferpace: needs attention", ""]
    for alert in alerts:
        where = ", ".join([alert.where, *alert.changes])
        subject = f"{alert.cell} on {alert.source or alert.machine}"
        lines.append(f"- **{alert.kind}**: {_text(f'{subject}: {alert.what} ({where})')}")
        # An indented block has no end mark that a name could hold.
        lines += ["", f"      {printable(alert.command)}", ""]
    lines += [f"- **damaged**: {_text(f'{path}: {why}')}" for path, why in damaged.items()]
    return "\n".join(lines if alerts or damaged else [ALL_WELL]).rstrip() + "\n"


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
