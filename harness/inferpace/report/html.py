"""Filling the templates. Everything that goes into one is escaped."""

import math
from functools import cache
from pathlib import Path

import jinja2

from inferpace import metrics, units
from inferpace.report import answers, changes, meanings, table
from inferpace.report.provenance import provenance
from inferpace.results.comparison import ComparisonResult
from inferpace.verdicts import Change

STATIC = Path(__file__).with_name("static")


def render(template: str, **values: object) -> str:
    """The HTML of a template, filled with these values."""
    return _templates().get_template(template).render(values, tags_shown=set())


def to_html(comparison: ComparisonResult) -> str:
    """A comparison as one page that needs no other file."""
    style, script = ((STATIC / name).read_text("utf-8") for name in ("report.css", "copying.js"))
    parts = {"style": style, "script": script, "commit_url": comparison.commit_url}
    return render("comparison.html", comparison=comparison, **parts)


def _advice(remark: str) -> tuple[str, str]:
    """A remark, and apart from it the command that it ends by advising, if any."""
    words, start, rest = remark.rpartition("`inferpace ")
    if start and rest.endswith("`") and rest.count("`") == 1:
        return words.rstrip(), (start + rest).strip("`")
    return remark, ""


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
    modules = {"units": units, "table": table, "answers": answers, "changes": changes}
    templates.globals.update(modules, metrics=metrics.METRICS, meanings=meanings)
    templates.globals.update(provenance=provenance, ruler=_ruler, advice=_advice)
    templates.globals.update(in_table_order=metrics.IN_TABLE_ORDER)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates
