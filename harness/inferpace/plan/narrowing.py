"""What a commit changed about the way in which its models are checked.

Once merged, a narrower check lets the next change through. So it needs `--accept-baseline`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from inferpace.cells import Cell
from inferpace.drift.findings import Drift, ErrorFigure
from inferpace.drift.loosening import loosenings
from inferpace.drift.repinning import changed_answers, distance
from inferpace.metrics import FLIPS, METRICS
from inferpace.models.interface import interface_losses
from inferpace.plan.models import PreparedModel
from inferpace.plan.sides import Side
from inferpace.quality.check import QualityCheck
from inferpace.runner.plans import ComparisonPlan
from inferpace.suite.schema import Suite
from inferpace.suite.thresholds import threshold_for


@dataclass(frozen=True)
class _Change:
    words: str
    """The end of a sentence that starts with "the head"."""
    narrows: bool = True
    flips: ErrorFigure | None = None
    """For a new pin, the share of its answers that differ from the old one's."""


def with_narrowings(
    plans: Sequence[ComparisonPlan], base: Side, head: Side, *, accepted: bool
) -> list[ComparisonPlan]:
    """The plans, each with what the head changed about its checks."""

    @cache
    def of_model(old_name: str, new_name: str) -> list[_Change]:
        return list(_model_changes(base, old_name, head, new_name))

    def reviewed(plan: ComparisonPlan) -> ComparisonPlan:
        changes = list(_dropped(plan.cell, base.suite, head.suite))
        changes += _other_cache(plan)
        if plan.base and plan.head:
            changes += of_model(plan.base.cell.model, plan.head.cell.model)
        notes = [f"the head {change.words}" for change in changes if not change.narrows]
        narrowings = [f"the head {change.words}" for change in changes if change.narrows]
        if accepted:
            notes, narrowings = [*notes, *(f"{words} (accepted)" for words in narrowings)], []
        flips = next(filter(None, (change.flips for change in changes)), None)
        return replace(plan, notes=(*plan.notes, *notes), narrowings=tuple(narrowings), flips=flips)

    return list(map(reviewed, plans))


def _dropped(cell: Cell, old: Suite, new: Suite) -> Iterator[_Change]:
    """The cell's model, backend and device, where the head's suite no longer lists them.

    This goes by the suites, since --backend and --device put a cell on both sides anyway.
    """
    if cell.model not in new.models:
        yield _Change("drops the model")
    if cell.backend in old.backends and cell.backend not in new.backends:
        yield _Change(f"drops the backend {cell.backend}")
    if cell.device in old.devices and cell.device not in new.devices:
        yield _Change(f"drops the device {cell.device}")


def _other_cache(plan: ComparisonPlan) -> Iterator[_Change]:
    """The options by which the head newly rounds its KV cache.

    A cache that is rounded is held to the model's answers, which hides a fault of the cache.
    """
    if len(plan.runnable) == 2 and plan.runnable[1].generation:
        old, new = (side.config.options for side in plan.runnable)
        for key, value in new.items():
            if key.upper().endswith("CACHE_PRECISION") and value not in (old.get(key), "f32"):
                yield _Change(f"rounds its KV cache to {value}")


def _model_changes(base: Side, old_name: str, head: Side, new_name: str) -> Iterator[_Change]:
    yield from map(_Change, _raised_thresholds(base, old_name, head, new_name))
    old, new = base.models.find(old_name), head.models.find(new_name)
    if not (old and new):
        return
    yield from map(_Change, _lost_interface(old, new))
    yield from map(_Change, _lost_checks(old, new))
    if old.accuracy_check and new.accuracy_check:
        before = replace(old.accuracy_check, labels_decide=bool(old.quality))
        after = replace(new.accuracy_check, labels_decide=bool(new.quality))
        yield from map(_Change, loosenings(before, after))
    if new.is_pinned:
        yield from _new_pin(old, head.models.get(head.suite.original_of(new_name)))
    elif old.is_pinned and base.suite.original_of(old_name) in head.suite.models:
        yield _Change("has no pin")
    elif old.is_pinned:
        advice = "has no pin under its new name; run `inferpace baseline pin`"
        yield _Change(advice, narrows=False)


def _lost_interface(old: PreparedModel, new: PreparedModel) -> Iterator[str]:
    yield from interface_losses(old.main.graph, new.main.graph)
    successors = {file.format: file for file in new.files}
    for file in old.files[1:]:
        if file.format in successors and not file.source_name:
            losses = interface_losses(file.graph, successors[file.format].graph)
            yield from (f"{loss}, as {file.format.title}" for loss in losses)
        elif file.format not in successors:
            yield f"has no {file.format.title} file"


def _raised_thresholds(base: Side, old_name: str, head: Side, new_name: str) -> Iterator[str]:
    def thresholds(side: Side, name: str) -> dict[str, float]:
        layers = side.suite.models[name].threshold, side.suite.threshold
        return {m.group: threshold_for(m, math.inf, layers) for m in METRICS.values() if m.gate}

    old, new = thresholds(base, old_name), thresholds(head, new_name)
    if raised := [group for group in old if new[group] > old[group]]:
        sizes = (f"{group} {100 * old[group]:.3g}% → {100 * new[group]:.3g}%" for group in raised)
        yield f"has higher thresholds: {', '.join(sizes)}"


def _lost_checks(old: PreparedModel, new: PreparedModel) -> Iterator[str]:
    if count := _lost_samples(old, new):
        yield f"no longer runs {count} of the base's samples"
    yield from _lost_quality(old.quality, new.quality)
    for issue in new.known:
        if not any(earlier.covers(issue) for earlier in old.known):
            yield f"has a new or wider known issue, '{issue.reason}'"
    for parity in old.parity:
        if not any(other.is_as_strict_as(parity, old.main.graph.outputs) for other in new.parity):
            yield f"no longer holds {parity.head} as closely to {parity.base}"
    if old.batched and not new.batched:
        yield "no longer checks that the items of a batch are independent"
    for workload in old.optional_workloads.keys() - new.optional_workloads.keys():
        yield f"no longer times {workload}"


def _lost_quality(old: QualityCheck | None, new: QualityCheck | None) -> Iterator[str]:
    if old and not new:
        yield "has no labels"
    if not (old and new):
        return
    if old.identity != new.identity:
        yield "has other labelled items or labels"
    elif old.terms != new.terms:
        yield "has other classes, or scores its items in another way"
    if new.max_drop > old.max_drop:
        yield f"has a higher max_drop: {100 * old.max_drop:.3g}% → {100 * new.max_drop:.3g}%"


def _lost_samples(old: PreparedModel, new: PreparedModel) -> int:
    before, after = old.main.samples, new.main.samples
    # Without a pin, an unchanged function may draw other values every time.
    is_redrawn = not (old.is_pinned or before.reproducible) and before.recipe == after.recipe
    if before.hashes == after.hashes or is_redrawn:
        return 0
    return len(before.digests(old.batched) - after.digests(old.batched))


def _new_pin(base: PreparedModel, head: PreparedModel) -> Iterator[_Change]:
    """Review a new pin. One that the model misses would make every later fault look shared."""
    old, new = base.accuracy_check, head.accuracy_check
    if not (old and new):
        return
    before, after = old.baseline.stored, new.baseline.stored
    if before.outputs_sha256 == after.outputs_sha256:
        return
    if before.inputs_sha256 == after.inputs_sha256:
        is_sound = not old.judge(old.pairs(new.baseline.outputs, base.main.samples.path)).mismatches
    else:
        # The gate holds that file to the old pin, which then speaks for the new one too.
        is_sound = after.model_sha256 == head.main.sha256
    if base.is_pinned or not is_sound:
        words = f"has a new pin, which {distance(old, new.baseline, base.main.samples.path)}"
        answers = (
            Drift() if is_sound else changed_answers(old, new.baseline, base.main.samples.path)
        )
        yield _Change(words, not is_sound, answers.figures.get(FLIPS.name))
