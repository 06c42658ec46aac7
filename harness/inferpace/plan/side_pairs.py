"""From a call of `compare` or `explain` to its two sides."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from inferpace.backends.registry import all_backends
from inferpace.errors import InputError
from inferpace.plan.comparisons import plan_backends, plan_files, plan_sides
from inferpace.plan.options import Options
from inferpace.plan.resolving import ResolvedSuite, resolve
from inferpace.plan.sides import Side, make_side, on_named_runtimes, under
from inferpace.progress import Progress
from inferpace.runner.plans import ComparisonPlan
from inferpace.suite.checks import Parity
from inferpace.suite.project import Project
from inferpace.system import machine
from inferpace.system.scratch import scratch_folder


@dataclass(frozen=True)
class SidePair:
    """Two backends or two sets of runtimes on the same models, or else two models."""

    common: Side
    base: Side
    head: Side
    """The base itself, if the call names one model and no sides."""
    parity: Parity | None = None
    """Set if the sides are two backends."""
    are_models: bool = False

    def plans(self) -> list[ComparisonPlan]:
        """The plan of each cell's comparison."""
        if self.parity:
            return plan_backends(self.common, self.parity)
        if self.are_models:
            pairs = _pairs(self.common.resolved)
            return [plan for base, head in pairs for plan in plan_files(self.head, base, head)]
        return plan_sides(self.base, self.head, judge=self.base)


@contextmanager
def side_pair(
    options: Options, base: tuple[str, ...], head: tuple[str, ...], progress: Progress
) -> Iterator[SidePair]:
    """The sides that a call means. It is checked before the block waits for the machine."""
    resolved = resolve(Project.find(options.suite), options)
    are_models = len(options.models) == 2 and not (base or head)
    if are_models:
        for first, last in _pairs(resolved):
            resolved = _sharing_a_baseline(resolved, first, last)
    elif options.renames:
        raise InputError("--rename is for two models. For one of a suite, use its key `rename`.")
    with scratch_folder() as scratch:
        side = make_side(resolved, scratch, progress)
        if parity := _parity_of(base, head, options):
            before, after = replace(side, label=parity.base), replace(side, label=parity.head)
        elif base or head:
            before, after = _runtime_sides(*(_named(side, one, scratch) for one in (base, head)))
        elif are_models:
            before, after = (replace(on_named_runtimes(side), label=m) for m in options.models)
        else:
            before = after = on_named_runtimes(side)
        with machine.exclusively(progress.announce):
            yield SidePair(side, before, after, parity, are_models)


def _named(side: Side, words: tuple[str, ...], scratch: Path) -> Side:
    """The side that these words mean: another suite, or the same one under other runtimes."""
    if len(words) != 1 or not words[0].endswith(".toml"):
        return under(side, words)
    resolved = resolve(Project.find(Path(words[0])), side.resolved.options)
    return replace(make_side(resolved, scratch, side.runtimes.progress), label=words[0])


def _runtime_sides(base: Side, head: Side) -> tuple[Side, Side]:
    first, second = base.runtimes.named, head.runtimes.named
    runtimes = first & second or first | second
    return on_named_runtimes(base, runtimes), on_named_runtimes(head, runtimes)


def _parity_of(base: tuple[str, ...], head: tuple[str, ...], options: Options) -> Parity | None:
    """The parity between the two sides, or None unless both are backends."""
    names, bounds = [text.lower() for text in (*base, *head)], dict(options.bounds)
    if len(base) == len(head) == 1 and set(names) <= all_backends().keys():
        max_abs = bounds[""] if list(bounds) == [""] else bounds or None
        return Parity(base=names[0], head=names[1], max_abs=max_abs)
    if bounds:
        raise InputError("--bound is for two backends, as in --base openvino --head opencv.")
    return None


def _pairs(resolved: ResolvedSuite) -> list[tuple[str, str]]:
    """The base and the head of two models, at each of the lengths that the call lists."""
    models, count = resolved.models, math.prod(map(len, resolved.options.lengths.values()))
    if len(models) > 2 * count:
        raise InputError(f"Name just two of {', '.join(models)}.")
    return list(zip(models[:count], models[-count:], strict=True))


def _sharing_a_baseline(resolved: ResolvedSuite, first: str, last: str) -> ResolvedSuite:
    """Make the last model a variant of the first."""
    suite = resolved.project.suite
    if last == suite.original_of(first):
        return resolved
    base = suite.models[first]
    rename = suite.models[last].rename | dict(resolved.options.renames)
    head = suite.models[last].model_copy(
        update={"variant_of": suite.original_of(first), "rename": rename}
    )
    if last in resolved.off_suite:
        # A file has no settings of its own, and any difference would show as a change.
        settings = {"options": base.options, "tolerance": base.tolerance}
        head = head.model_copy(update=settings).with_workloads(base.workloads)
    return resolved.with_model(last, head)
