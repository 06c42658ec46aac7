"""Whether one accuracy check lets outputs pass that another would fail."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations_with_replacement, product

from inferpace.cells import Precision
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import TASK
from inferpace.drift.tolerance import Tolerance
from inferpace.errors import InputError, quoted
from inferpace.suite.checks import Condition

_EVERYWHERE = Condition().condition
_NOISE_SCATTER = 10
"""Another export, machine or sample gives other noise, and so other tolerances."""


def loosenings(old: AccuracyCheck, new: AccuracyCheck) -> Iterator[str]:
    """The ways in which `new` is looser than `old`, each as the end of a sentence on the model."""
    if old.task and not new.task:
        yield "has no task"
    elif old.task and (_task_terms(old) != _task_terms(new) or not _decode_alike(old, new)):
        yield "has another task or decoder"
    if unordered := new.unordered() - old.unordered():
        yield f"leaves {quoted(sorted(unordered))} to its task"
    before, after = (
        one.under(one.precision, lambda _: True).left_to_answers() for one in (old, new)
    )
    if after not in (None, before):
        yield f"judges '{after}' by its answers alone"
    if old.baseline.noise and (any_order := _in_any_order(new) - _in_any_order(old)):
        yield f"takes the rows of {quoted(sorted(any_order))} in any order"
    if wider := _widened_by_rules(old, new) | _widened_by_pin(old, new):
        yield f"has a wider tolerance for {quoted(sorted(wider))}"


def _in_any_order(check: AccuracyCheck) -> set[str]:
    orderings = check.baseline.manifest.orderings
    return {name for ordering in orderings if not ordering.is_sorted for name in ordering.axes}


def _task_terms(check: AccuracyCheck) -> dict[str, object]:
    """The task's keys, with a lone output named, and without the place of a decoder function."""
    assert check.task
    terms = check.task.model_dump(exclude={"decoder"} if check.script else None)
    outputs = list(check.baseline.manifest.outputs)
    return terms | {"output": outputs[0]} if len(outputs) == 1 else terms


def _decode_alike(old: AccuracyCheck, new: AccuracyCheck) -> bool:
    """Whether both find the same detections: a decoder's code can change under the same suite."""
    try:
        return old.decoded(old.baseline.outputs) == new.decoded(old.baseline.outputs)
    except InputError:
        return False  # The new decoder is for other outputs.


def _widened_by_rules(old: AccuracyCheck, new: AccuracyCheck) -> set[str]:
    """The outputs to which the new rules give a wider tolerance on any machine."""
    known = {None, TASK, *old.baseline.manifest.outputs}
    rules = tuple(rule for rule in new.rules if rule.output in known)
    ruled = replace(old, precision=new.precision, rules=rules)
    conditions = {_EVERYWHERE, *(rule.condition for rule in (*old.rules, *rules))}
    wider: set[str] = set()
    # One rule of each side decides a bound, so two conditions at once suffice.
    for precision, met in product(Precision, combinations_with_replacement(conditions, 2)):
        before, after = (_tolerances(one, precision, met) for one in (old, ruled))
        wider |= _wider(before, after, slack=1)
    return wider


def _widened_by_pin(old: AccuracyCheck, new: AccuracyCheck) -> set[str]:
    if not new.baseline.pinned or new.baseline.stored == old.baseline.stored:
        return set()
    before, after = (type(one)(one.baseline, old.precision).tolerances() for one in (old, new))
    return _wider(before, after, _NOISE_SCATTER)


def _tolerances(
    check: AccuracyCheck, precision: Precision, met: Collection[Hashable]
) -> dict[str, Tolerance]:
    holding = {_EVERYWHERE, *met}
    return check.under(precision, lambda rule: rule.condition in holding).tolerances()


def _wider(old: Mapping[str, Tolerance], new: Mapping[str, Tolerance], slack: float) -> set[str]:
    return {
        name
        for name, tolerance in old.items()
        if name not in new or not new[name].is_within(tolerance, slack)
    }
