"""Filling the templates. Everything that goes into one is escaped."""

import math
from functools import cache
from pathlib import Path

import jinja2

from inferpace import metrics, units
from inferpace.report import table
from inferpace.report.answers import answer_remarks, replaces_drift
from inferpace.report.changes import remarks_on, what_changed
from inferpace.report.provenance import provenance
from inferpace.results.comparison import ComparisonResult
from inferpace.verdicts import Change

STATIC = Path(__file__).with_name("static")


def render(template: str, **values: object) -> str:
    """The HTML of a template, filled with these values."""
    return _templates().get_template(template).render(values)


def to_html(comparison: ComparisonResult) -> str:
    """A comparison as one page that needs no other file, and no script."""
    style = (STATIC / "report.css").read_text(encoding="utf-8")
    return render("comparison.html", comparison=comparison, style=style)


def _ruler(change: Change) -> dict[str, float]:
    """Where to draw a change: from 0 to 100 on a logarithmic scale, with no change at 50."""
    low, high = change.low or change.ratio, change.high or change.ratio
    reach = max(3 * math.log1p(change.threshold), abs(math.log(low)), abs(math.log(high)))
    worse = 1 + change.threshold
    sizes = {"ratio": change.ratio, "low": low, "high": high, "better": 1 / worse, "worse": worse}
    return {name: round(50 + 47 * math.log(size) / reach, 1) for name, size in sizes.items()}


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(units=units, metrics=metrics.METRICS, table=table, ruler=_ruler)
    templates.globals.update(
        provenance=provenance, what_changed=what_changed, remarks_on=remarks_on
    )
    templates.globals.update(answer_remarks=answer_remarks, replaces_drift=replaces_drift)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates
