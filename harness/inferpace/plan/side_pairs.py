"""From a call of `compare` or `explain` to its two sides and their matches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from inferpace.backends import BACKENDS
from inferpace.errors import InputError
from inferpace.plan.comparisons import ComparisonPlan, match_backends, match_models, match_sides
from inferpace.plan.resolving import Options, ResolvedSuite, select
from inferpace.plan.sides import Side
from inferpace.progress import Announce
from inferpace.suite.checks import Parity
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder


@dataclass(frozen=True)
class Sides:
    """Two backends or two sets of runtimes on the same models, or else two models."""

    common: Side
    base: Side
    head: Side
    """The base itself, if the call names one model and no sides."""
    parity: Parity | None = None
    are_models: bool = False

    def matches(self) -> list[ComparisonPlan]:
        if self.parity:
            return match_backends(self.common, self.parity)
        if self.are_models:
            models = self.common.selection.models
            return match_models(self.head, models[0], models[-1])
        return match_sides(self.base, self.head, judge=self.base)


@contextmanager
def arranged(
    request: Options, base: list[str], head: list[str], announce: Announce
) -> Iterator[Sides]:
    """Checks the call, and only then waits for the machine, which the block has to itself."""
    selection = select(Project.find(request.suite), request)
    are_models = len(request.models) == 2 and not (base or head)
    if are_models:
        selection = _sharing_a_baseline(selection)
    with scratch_folder() as scratch:
        side = Side.asked(request, selection, scratch, announce)
        if parity := _parity_of(base, head, request.bounds):
            before, after = replace(side, label=parity.base), replace(side, label=parity.head)
        elif base or head:
            before, after = _runtime_sides(side, base, head)
        elif are_models:
            before, after = (replace(side.narrowed(), label=typed) for typed in request.models)
        else:
            before = after = side.narrowed()
        with machine.exclusively(announce):
            yield Sides(side, before, after, parity, are_models)


def _runtime_sides(side: Side, base: list[str], head: list[str]) -> tuple[Side, Side]:
    before, after = side.under(base), side.under(head)
    first, second = before.runtimes.named, after.runtimes.named
    backends = first & second or first | second
    return before.on(backends), after.on(backends)


def _parity_of(base: list[str], head: list[str], bounds: Sequence[str]) -> Parity | None:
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


def _sharing_a_baseline(selection: ResolvedSuite) -> ResolvedSuite:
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
