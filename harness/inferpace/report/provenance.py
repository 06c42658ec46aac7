"""The line under every table that says what its figures rest on: the inputs and the baseline."""

from collections.abc import Sequence

from inferpace import units
from inferpace.results.cell import BaselineIdentity, CellResult, GenerationInfo, InputOrigin

_PROMPTS = {"given": "your own", "built in": "built in", "seeded": "seeded token ids"}


def provenance(cells: Sequence[CellResult]) -> list[str]:
    """One line for all the cells or, if they differ, one for each group of models."""
    groups: dict[str, list[CellResult]] = {}
    for cell in cells:
        if cell.ran and cell.inputs:
            groups.setdefault(_line(cell, cell.inputs), []).append(cell)
    if len(groups) == 1:
        return list(groups)
    lines = []
    for line, members in groups.items():
        elsewhere = {cell.model for other in groups if other != line for cell in groups[other]}
        subjects = (
            f"{c.model} / {c.backend}" if c.model in elsewhere else c.model for c in members
        )
        lines.append(f"{units.listed(list(dict.fromkeys(subjects)))}: {line[0].lower()}{line[1:]}")
    return lines


def _line(cell: CellResult, inputs: InputOrigin) -> str:
    fed = _prompts(cell, cell.generation, inputs) if cell.generation else _inputs(cell, inputs)
    if not (cell.drift and cell.baseline):
        return f"{fed}. Outputs were not checked."
    return f"{fed}. Baseline: {_baseline(cell, cell.baseline)}."


def _inputs(cell: CellResult, inputs: InputOrigin) -> str:
    origin = "made up" if inputs.made_up else "your own"
    if inputs.made_up and inputs.given:
        origin = f"your own, but made up for {units.listed(inputs.made_up)}"
    elif not (inputs.made_up or inputs.given):
        origin = "none"
    if not (cell.drift and cell.baseline):
        return f"Inputs: {origin}{_timed(inputs.timed, None)}"
    count = cell.baseline.samples
    samples = units.count(count or 0, "sample")
    if cell.quality:
        samples = f"{cell.quality.items:,} labelled items; drift on {samples}"
    return f"Inputs: {origin}, {samples}{_timed(inputs.timed, count)}"


def _prompts(cell: CellResult, generation: GenerationInfo, inputs: InputOrigin) -> str:
    count = f"{cell.baseline.samples}, " if cell.baseline else ""
    words = f"Prompts: {count}{_PROMPTS[generation.prompts]}; {generation.new_tokens} new tokens"
    return f"{words}, timed after a prompt of {generation.prompt_tokens}" if inputs.timed else words


def _timed(timed: int | None, samples: int | None) -> str:
    if not timed or timed == samples == 1:
        return ""
    if timed == samples:
        return ", all timed"
    return f", {timed} timed" if samples else f", {units.count(timed, 'sample')} timed"


def _baseline(cell: CellResult, baseline: BaselineIdentity) -> str:
    if baseline.runtime.endswith("formula"):
        return f"a {baseline.runtime}"
    if baseline.source:
        return f"{'pinned from ' if baseline.pinned else ''}{baseline.runtime}"
    is_itself = baseline.model_sha256 == cell.model_sha256
    source = "this same file" if is_itself else "the original file"
    when = "pinned from" if baseline.pinned else "computed from"
    judged = (
        "the runtimes and the cache, not the weights"
        if cell.generation
        else "the runtimes and not the model"
    )
    limit = f", so this judges {judged}" if is_itself else ""
    return f"{when} {source}{limit} ({baseline.runtime}, {baseline.audit or 'not audited'})"
