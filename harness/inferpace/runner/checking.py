"""Judging a cell's saved outputs: against the baseline, its own batch and a peer."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from inferpace import metrics
from inferpace.backends.types import BackendConfig
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.evidence import weigh
from inferpace.drift.findings import TASK, Drift, Fault
from inferpace.drift.quantised import judge_quantised
from inferpace.errors import CellFailure
from inferpace.inputs import batches
from inferpace.runner.plans import CellPlan, Peer
from inferpace.runner.untimed import UntimedRunner
from inferpace.tensors import Tensors, read_series, series_length, write_series

_TWO_RUNS = 2
"""Two results that are each within the tolerance of the truth may be twice as far apart."""


def check_outputs(plan: CellPlan, check: AccuracyCheck, outputs: list[Path]) -> Drift:
    """The drift of a cell's outputs.

    `outputs` starts with the file of one request at a time. More files are made beside it.
    """
    against = partial(_against, plan=plan, outputs=outputs)
    own = plan.own_baseline
    drift = judge_quantised(check, own, against) if own else against(check)
    if plan.batched and not drift.is_malformed:
        drift = drift.joined(_independence(plan, check, outputs[0]))
    for peer in plan.peers:
        drift = drift.joined(_parity(peer, plan, check, outputs[0]))
    return drift


def _against(check: AccuracyCheck, plan: CellPlan, outputs: list[Path]) -> Drift:
    """The drift of the worst pass over the samples.

    Each pass is judged alone: a repeated sample is no further evidence.
    """
    samples = series_length(plan.inputs)
    judged = min(samples, check.baseline.manifest.samples)
    passes = [
        check.judge(check.pairs(file, plan.inputs, positions=range(start, start + judged)))
        for file in outputs
        for start in range(0, series_length(file), samples)
    ]
    worst = max(passes, key=lambda one: (one.is_malformed, len(one.mismatches), len(one.unchecked)))
    for other in passes:
        worst = worst.joined(Drift(figures=other.figures if worst.figures else {}, used=other.used))
    evidence = weigh(check, plan.inputs)
    unchecked = worst.unchecked + evidence.unchecked
    notes = worst.notes + evidence.notes
    return replace(worst, notes=notes, unchecked=unchecked, conclusive=not unchecked)


def _independence(plan: CellPlan, check: AccuracyCheck, outputs: Path) -> Drift:
    """The leaks between the items of a batch.

    An item's result must be that of the item alone, beside other items and beside zeros.
    """
    sample, together = next(read_series(plan.inputs)), next(read_series(outputs))
    size = len(sample[plan.batched[0]])
    slots, unordered = batches.checked_slots(size), check.unordered()

    def run(
        config: BackendConfig, arrange: Callable[[Tensors, int, Collection[str]], Tensors]
    ) -> Path:
        inputs, results = (outputs.with_name(f"{arrange.__name__}-{n}.npz") for n in ("in", "out"))
        write_series(inputs, (arrange(sample, slot, plan.batched) for slot in slots))
        _run_once(replace(plan, config=config, inputs=inputs), results)
        return results

    shapes = plan.config.shapes
    one_item = shapes | {name: [1, *shapes[name][1:]] for name in plan.batched if name in shapes}
    try:
        alone_file = run(replace(plan.config, shapes=one_item), batches.alone)
        zeros_file = run(plan.config, batches.among_zeros)
    except CellFailure as failure:
        return Drift(unchecked=(f"its batch items were not checked: {failure.reason}",))
    first_alone, tolerances = next(read_series(alone_file)), check.tolerances()
    sliced = [
        name
        for name in tolerances.keys() - {TASK, *unordered}
        if (first_alone[name].shape[:1], together[name].shape[:1]) == ((1,), (size,))
    ]
    # A decoder function need not say which item a detection belongs to.
    decoded = set() if check.script else unordered
    if not (sliced or decoded):
        reason = "no output can be told apart by batch item; set `independent = false`"
        return Drift(unchecked=(reason,))
    wide = {name: one.times(_TWO_RUNS).for_any_item() for name, one in tolerances.items()}
    found = Drift()
    results = zip(slots, read_series(alone_file), read_series(zeros_file), strict=True)
    for slot, alone, beside_zeros in results:
        for batch in (together, beside_zeros):
            if sliced and not found.mismatches:
                item = {name: batch[name][slot : slot + 1] for name in sliced}
                pair = alone, check.reordered(alone, item)
                found = check.judge([pair], {name: wide[name] for name in sliced})
            if decoded and not found.mismatches:
                found = check.judge([(alone, batch)], {TASK: wide[TASK]}, slot)
    skipped = sorted(tolerances.keys() - {TASK, *sliced, *decoded})
    notes = (f"'{name}' has no batch axis, so a leak in it would go unseen" for name in skipped)
    leaks = found.mismatches_as(Fault.LEAK, "the same item run alone")
    return Drift(mismatches=leaks, notes=tuple(notes))


def _parity(peer: Peer, plan: CellPlan, check: AccuracyCheck, outputs: Path) -> Drift:
    backend, theirs = peer.parity.base, outputs.with_name("peer.npz")
    if not peer.plan:
        return Drift(unchecked=(f"it was not held to {backend}: {peer.absence}",))
    try:
        _run_once(peer.plan, theirs)
    except CellFailure as failure:
        return Drift(unchecked=(f"it was not held to {backend}: {failure.reason}",))
    tolerances = {}
    for name, tolerance in check.tolerances().items():
        bound = None if name == TASK else peer.parity.bound_of(name)
        wide = tolerance.times(_TWO_RUNS)
        tolerances[name] = wide if bound is None else wide.with_max_abs(bound)
    found = check.judge(check.pairs(outputs, plan.inputs, theirs), tolerances)
    distance = found.figures.get(metrics.DRIFT_MAX_ABS.name)
    return Drift(
        mismatches=found.mismatches_as(Fault.PARITY, f"{backend}'s"),
        figures={metrics.DRIFT_PARITY.name: distance} if distance else {},
    )


def _run_once(plan: CellPlan, outputs: Path) -> None:
    with UntimedRunner(plan.python, plan.cell.backend, plan.timeout) as runner:
        runner.run(plan.config, plan.inputs, outputs)
