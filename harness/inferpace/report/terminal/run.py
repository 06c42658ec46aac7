"""What `run` and a `sweep` of this machine print."""

import os
from itertools import groupby

from rich.table import Column, Table
from rich.text import Text

from inferpace.errors import Status
from inferpace.metrics import COLUMNS
from inferpace.report.answers import answer_remarks
from inferpace.report.table import MetricTable, by_workload, figure_table, times
from inferpace.report.terminal.console import (
    console,
    say,
    say_if_busy,
    say_provenance,
    say_remarks,
    say_unanswered,
)
from inferpace.report.terminal.history import link_remarks
from inferpace.report.terminal.settings import rank_mark, show_recommendations, show_settings
from inferpace.report.terminal.text_table import TextTable, roomiest
from inferpace.results.cell import CellResult
from inferpace.results.run import RunResult


def show_run(run: RunResult) -> None:
    """Print the table of a run, then its remarks, its settings and where it was saved."""
    cells = run.cells
    for alike in by_workload(cells):
        _show_figures(alike)
    _say_ratios(cells)
    say_provenance(cells)
    _say_caches(cells)
    # Why a cell is unchecked follows below, among the reasons for having no answer.
    explained = [cell for cell in cells if cell.reason and cell.status is not Status.UNCHECKED]
    remarks = [(cell.cell, f"{cell.status}: {cell.reason}") for cell in explained]
    remarks += [(cell.cell, words) for cell in cells for words in answer_remarks(cell)]
    remarks += [(cell.cell, f"note: {note}") for cell in cells for note in cell.notes]
    remarks += [(cell.cell, words) for cell in cells for words in link_remarks(cell)]
    say_remarks(remarks, [cell.cell for cell in cells])
    say_if_busy(cells)
    show_settings(run.settings)
    say_unanswered(run.unanswered)
    say(_what_ran(run), "dim")
    if run.record.exists():
        history = history_of(run.commit, run.kept_out)
        say(f"Saved to {os.path.relpath(run.record)} ({history})", "dim")
    show_recommendations(run.settings)


def history_of(commit: str | None, kept_out: str | None) -> str:
    """A phrase that says which commit's history a run entered, or why it entered none."""
    return f"in the history of {commit[:8]}" if commit else f"no history: {kept_out}"


def _show_figures(cells: list[CellResult]) -> None:
    figures = figure_table(cells, wide=False)
    console().print(roomiest(console(), _table(cells, figures), _table(cells, figures.shortened())))
    marks = {
        "* fastest right": any(cell.fastest for cell in cells),
        "~ tied with it": any(cell.tied for cell in cells),
        "± 90% interval": any(entry.spread for row in figures.rows for entry in row),
    }
    columns = [COLUMNS[metric] for metric in figures.metrics]
    legend = [words for words, is_used in marks.items() if is_used]
    legend += [f"{column.heading}: {column.legend}" for column in columns if column.legend]
    if legend:
        console().print()
        console().print(Text(", ".join(legend), "dim"))
    print()


def _table(cells: list[CellResult], figures: MetricTable) -> TextTable:
    grid = TextTable(["model"], figures.headings, ["status"])
    for model, group in groupby(zip(cells, figures.rows, strict=True), lambda one: one[0].model):
        grid.add_row(Text(model, "bold"))
        for cell, row in group:
            texts = [text + spread.rjust(5) if spread else text for text, spread in row]
            grid.add_row(_place(cell), *texts, _styled(cell.status))
    return grid


def _say_ratios(cells: list[CellResult]) -> None:
    """The turns give these far more surely than the table's figures would."""
    for model, group in groupby(cells, lambda cell: cell.model):
        own = list(group)
        if others := [f"{c.backend} {c.device} {times(c.to_fastest)}" for c in own if c.to_fastest]:
            fastest = next(f"{cell.backend} {cell.device}" for cell in own if cell.fastest)
            what = "time per token" if any(cell.generation for cell in own) else "latency"
            say(f"{model}: {what} ÷ that of {fastest}, in turns: {', '.join(others)}")


def _say_caches(cells: list[CellResult]) -> None:
    """Two runtimes may differ in speed by the way in which they keep a cache alone."""
    for model, group in groupby(cells, lambda cell: cell.model):
        kept = (c for c in group if c.effective.cache)
        if caches := [f"{c.backend} {c.device} {c.effective.cache}" for c in kept]:
            say(f"{model}: KV cache: {', '.join(caches)}", "dim")


def _place(cell: CellResult) -> Text | Table:
    mark = rank_mark(best=cell.fastest, tied=cell.tied)
    place = f"{cell.backend} {cell.device}"
    if not cell.labels:
        return Text(f"{mark} {place}")
    hanging = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    hanging.add_row(mark, Text.assemble(place, (f" ({', '.join(cell.labels)})", "yellow")))
    return hanging


def _styled(status: Status) -> Text:
    if status is Status.OK:
        return Text(status, "green")
    return Text(status, "red" if status.is_fault else "yellow")


def _what_ran(run: RunResult) -> str:
    reports = [(cell.backend, cell.effective) for cell in run.cells]
    words = [f"{backend} {ran.version}" for backend, ran in reports if ran.version]
    words += [f"{ran.device}: {ran.adapter}" for _, ran in reports if ran.adapter]
    if isinstance(run.threads, str):
        taken = (f"{backend} {ran.threads}" for backend, ran in reports if ran.threads)
        words.append(f"threads: {run.threads} ({', '.join(dict.fromkeys(taken)) or 'not told'})")
    elif run.threads:
        words.append(f"threads: {run.threads}")
    return ", ".join(dict.fromkeys(words))
