"""A comparison, or what needs attention, as a summary for a pull request."""

import re
from collections.abc import Iterable, Mapping, Sequence

from inferpace.history.alerts import Alert
from inferpace.report.plain import ALL_WELL
from inferpace.report.table import LEGEND, figures
from inferpace.results.comparison import ComparisonResult
from inferpace.units import printable


def to_markdown(comparison: ComparisonResult) -> str:
    pairs = sorted(comparison.pairs, key=lambda p: (not p.failed, not p.is_undecided))
    titles, rows = figures(pairs)
    lines = [
        f"### inferpace: {comparison.headline}",
        "",
        f"{_text(comparison.base)} → {_text(comparison.head)} on {_text(comparison.machine)}",
        "",
        _row(["model", "backend", "device", *titles, "verdict"]),
        _row(["---"] * 3 + ["---:"] * len(titles) + ["---"]),
    ]
    for pair, row in zip(pairs, rows, strict=True):
        words = [pair.cell.model, pair.cell.backend, pair.device, *row]
        verdict = f"**{pair.summary}**" if pair.failed else pair.summary
        lines.append(_row([*(_text(word.strip()) for word in words), verdict]))
    lines += ["", _text(LEGEND), ""] if any(pair.changes for pair in pairs) else [""]
    lines += [f"- Note: {_text(note)}" for note in comparison.notes]
    lines += [f"- {_text(f'{p.cell}: {remark}')}" for p in pairs for remark in p.remarks()]
    lines += [f"- No answer: {_text(gap)}" for gap in comparison.unanswered]
    return "\n".join(lines).rstrip() + "\n"


def concerns_as_markdown(concerns: Sequence[Alert], damaged: Mapping[str, str]) -> str:
    lines = ["### inferpace: needs attention", ""]
    for concern in concerns:
        where = ", ".join([concern.where, *concern.changes])
        subject = f"{concern.cell} on {concern.source or concern.machine}"
        lines.append(f"- **{concern.kind}**: {_text(f'{subject}: {concern.what} ({where})')}")
        # An indented block has no end mark that a name could hold.
        lines += ["", f"      {printable(concern.command)}", ""]
    lines += [f"- **damaged**: {_text(f'{path}: {why}')}" for path, why in damaged.items()]
    return "\n".join(lines if concerns or damaged else [ALL_WELL]).rstrip() + "\n"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(words: str) -> str:
    """Names and reasons come from users and runtimes, and must not become markup."""
    escaped = re.sub(r"[\\`*_\[\]|#~$!]", r"\\\g<0>", " ".join(words.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
