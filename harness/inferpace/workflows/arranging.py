"""From a call of `compare` or `explain` to its two sides and their matches."""

from collections.abc import Sequence
from dataclasses import replace

from inferpace.backends import BACKENDS
from inferpace.errors import InputError
from inferpace.suite.checks import Parity
from inferpace.workflows.matching import Match, match_backends, match_models, match_sides
from inferpace.workflows.selecting import Request, Selection
from inferpace.workflows.sides import Side


def two_sides(
    request: Request, base: list[str], head: list[str], side: Side
) -> tuple[Side, Side, list[Match]]:
    """Two backends or two sets of runtimes on the same models or, without any, two models."""
    if parity := parity_of(base, head, request.bounds):
        before, after = replace(side, label=parity.base), replace(side, label=parity.head)
        return before, after, match_backends(side, parity)
    if base or head:
        before, after = runtime_sides(side, base, head)
        return before, after, match_sides(before, after, judge=before)
    side, models = side.narrowed(), side.selection.models
    before, after = (replace(side, label=typed) for typed in request.models)
    return before, after, match_models(side, models[0], models[-1])


def runtime_sides(side: Side, base: list[str], head: list[str]) -> tuple[Side, Side]:
    before, after = side.under(base), side.under(head)
    first, second = before.runtimes.named, after.runtimes.named
    backends = first & second or first | second
    return before.on(backends), after.on(backends)


def parity_of(base: list[str], head: list[str], bounds: Sequence[str]) -> Parity | None:
    """None unless the two sides are backends."""
    names = [text.lower() for text in (*base, *head)]
    if not (len(base) == len(head) == 1 and set(names) <= set(BACKENDS)):
        if bounds:
            raise InputError("--bound is for two backends, as in --base openvino --head opencv.")
        return None
    try:
        sizes = {name: float(size) for name, _, size in (text.rpartition("=") for text in bounds)}
        return Parity(
            base=names[0],
            head=names[1],
            max_abs=sizes[""] if list(sizes) == [""] else sizes or None,
        )
    except ValueError:
        raise InputError("Write --bound as 1e-6, or once for each output as NAME=1e-6.") from None


def sharing_a_baseline(selection: Selection) -> Selection:
    """Make the last model a variant of the first."""
    suite = selection.project.suite
    original, head = suite.original_of(selection.models[0]), selection.models[-1]
    if len(selection.models) > 2:
        raise InputError(f"Name just two of {', '.join(selection.models)}.")
    if head == original:
        return selection
    changes: dict[str, object] = {"variant_of": original}
    if head in selection.off_suite:
        # A file has no settings of its own, and any difference would show as a change.
        base = suite.models[selection.models[0]]
        changes |= {
            "options": base.options,
            "tolerance": base.tolerance,
            "end_to_end": base.end_to_end,
        }
    models = suite.models | {head: suite.models[head].model_copy(update=changes)}
    project = replace(selection.project, suite=suite.model_copy(update={"models": models}))
    return replace(selection, project=project)
