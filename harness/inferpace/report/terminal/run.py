"""The table of `inferpace run`."""

import os
from collections.abc import Callable, Iterable
from itertools import groupby

from rich.table import Column, Table
from rich.text import Text

from inferpace import metrics, units
from inferpace.commands.run import RunResult
from inferpace.errors import Status
from inferpace.estimates import Estimate
from inferpace.metrics import Metric
from inferpace.report.terminal.console import console, say, say_remarks, table
from inferpace.report.terminal.settings import show_recommendations, show_settings
from inferpace.results.cell import Outcome

_COLUMNS: list[tuple[str, Metric, Callable[[Estimate], str]]] = [
    ("latency", metrics.LATENCY, lambda e: units.duration(e.value) + _spread(e)),
    ("p95", metrics.LATENCY_P95, lambda e: units.duration(e.value)),
    ("e2e", metrics.END_TO_END, lambda e: units.duration(e.value)),
    ("sync/s", metrics.THROUGHPUT_SYNC, lambda e: units.rate(e.value)),
    ("async/s", metrics.THROUGHPUT_ASYNC, lambda e: units.rate(e.value) + _spread(e, rate=True)),
    ("first", metrics.FIRST_RESULT, lambda e: units.duration(e.value)),
    ("memory", metrics.MEMORY, lambda e: units.megabytes(e.value)),
    ("drift", metrics.DRIFT_MAX_ABS, lambda e: units.error(e.value)),
]
_LEGEND = {
    "*": "* fastest right",
    "~": "~ tied with it",
    "±": "± 90% interval",
    "first": "first: cold start to result",
    "drift": "drift: max abs",
}


def show(run: RunResult) -> None:
    outcomes = run.outcomes
    columns = [c for c in _COLUMNS if any(c[1].name in outcome.figures for outcome in outcomes)]
    if any(metric is metrics.END_TO_END for _, metric, _ in columns):
        columns = [c for c in columns if c[1] is not metrics.LATENCY_P95]  # There is room for one.
    grid = table(["model"], [title for title, _, _ in columns], ["status"])
    shown = {title for title, _, _ in columns}
    for model, group in groupby(outcomes, key=lambda outcome: outcome.cell.model):
        grid.add_row(Text(model, "bold"))
        for outcome in group:
            mark = "*" if outcome.fastest else "~" if outcome.tied else " "
            figures = [
                render(outcome.figures[metric.name]) if metric.name in outcome.figures else ""
                for _, metric, render in columns
            ]
            grid.add_row(_where(mark, outcome), *figures, _styled(outcome.status))
            shown |= {mark, *"".join(figures)}
    console().print(grid)
    if legend := [text for key, text in _LEGEND.items() if key in shown]:
        console().print()
        console().print(Text(", ".join(legend), "dim"))
    print()
    # Why a cell is unchecked follows below, among the reasons for having no answer.
    explained = [o for o in outcomes if o.reason and o.status is not Status.UNCHECKED]
    remarks = [(o.cell, f"{o.status}: {o.reason}") for o in explained]
    remarks += [(o.cell, f"note: {note}") for o in outcomes for note in o.notes]
    remarks += [(o.cell, words) for o in outcomes if (words := _own_clock(o))]
    say_remarks(remarks, [outcome.cell for outcome in outcomes])
    settings = [outcome.stored() for outcome in run.settings]
    show_settings(settings)
    for gap in run.unanswered:
        say(f"No answer: {gap}.", "yellow")
    say(_versions(outcomes), "dim")
    kept = f"in the history of {run.commit[:8]}" if run.commit else f"no history: {run.kept_out}"
    if run.record.exists():
        say(f"Saved to {os.path.relpath(run.record)} ({kept})", "dim")
    show_recommendations(settings)


def _where(mark: str, outcome: Outcome) -> Text | Table:
    place = f"{outcome.cell.backend} {outcome.cell.device}"
    if not outcome.labels:
        return Text(f"{mark} {place}")
    hanging = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    hanging.add_row(mark, Text.assemble(place, (f" ({', '.join(outcome.labels)})", "yellow")))
    return hanging


def _own_clock(outcome: Outcome) -> str | None:
    """Where benchmark_app would tell a latency that is plainly lower."""
    whole, own = (outcome.figures.get(m.name) for m in (metrics.LATENCY, metrics.LATENCY_RUNTIME))
    if not (whole and own and own.value < 0.97 * whole.value):
        return None
    return (
        f"the runtime's own clock, without handing arrays in and out: {units.duration(own.value)}"
    )


def _styled(status: Status) -> Text:
    return Text(status, "green" if status is Status.OK else "red" if status.is_fault else "yellow")


def _spread(estimate: Estimate, *, rate: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    spread = units.rate_spread if rate else units.spread
    return spread(estimate.value, estimate.low, estimate.high).rjust(5)


def _versions(outcomes: Iterable[Outcome]) -> str:
    versions = {f"{o.cell.backend} {o.trial.version}": None for o in outcomes if o.trial.version}
    threads = {o.trial.entry.job.threads for o in outcomes if o.trial.entry}
    adapters = {
        f"{effective.device}: {effective.adapter}": None
        for o in outcomes
        if o.ran and (effective := o.trial.effective) and effective.adapter
    }
    return ", ".join([*versions, *adapters, *(f"threads: {count}" for count in threads)])
