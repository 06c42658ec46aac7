"""Judging a cell's saved outputs: against the baseline, its own batch and a peer."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

from inferpace import metrics
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import TASK, Drift, Fault
from inferpace.errors import CellFailure
from inferpace.inputs import batches
from inferpace.runner.cell_run import CellPlan, Peer
from inferpace.runner.untimed import run_once
from inferpace.tensors import read_series, write_series

_TWO_RUNS = 2
"""Two results that are each within the tolerance of the truth may be twice as far apart."""


def check(entry: CellPlan, accuracy_check: AccuracyCheck, results: list[Path]) -> Drift:
    """`results` starts with the file of one request at a time. More files are made beside it."""
    inputs, first = entry.inputs, results[0]
    drift = accuracy_check.judge(
        chain.from_iterable(accuracy_check.pairs(f, inputs) for f in results)
    )
    if entry.batched and not drift.is_malformed:
        drift = drift.joined(_independence(entry, accuracy_check, first))
    for peer in entry.peers:
        drift = drift.joined(_parity(peer, entry, accuracy_check, first))
    return drift


def _independence(entry: CellPlan, accuracy_check: AccuracyCheck, results: Path) -> Drift:
    """An item's result must be that of the item alone, beside other items and beside zeros."""
    sample, together = next(read_series(entry.inputs)), next(read_series(results))
    size = len(sample[entry.batched[0]])
    slots, unordered = batches.checked_slots(size), accuracy_check.unordered()
    single = {n: [1, *s[1:]] if n in entry.batched else s for n, s in entry.job.shapes.items()}
    outputs = []
    for job, make in (
        (replace(entry.job, shapes=single), batches.alone),
        (entry.job, batches.among_zeros),
    ):
        inputs = results.with_name(f"{make.__name__}-inputs.npz")
        write_series(inputs, (make(sample, slot, entry.batched) for slot in slots))
        outputs.append(results.with_name(f"{make.__name__}.npz"))
        try:
            run_once(entry.python, entry.cell.backend, job, inputs, outputs[-1], entry.timeout)
        except CellFailure as failure:
            return Drift(unchecked=(f"its batch items were not checked: {failure.reason}",))
    lone, tolerances = next(read_series(outputs[0])), accuracy_check.tolerances()
    names = [
        name
        for name in tolerances.keys() - {TASK, *unordered}
        if (lone[name].shape[:1], together[name].shape[:1]) == ((1,), (size,))
    ]
    # A decoder function need not say which item a detection belongs to.
    decoded = unordered if not accuracy_check.decoder else set()
    if not (names or decoded):
        reason = "no output can be told apart by batch item; set `independent = false`"
        return Drift(unchecked=(reason,))
    wide = {name: tolerance.times(_TWO_RUNS) for name, tolerance in tolerances.items()}
    found = Drift()
    for slot, alone, beside_zeros in zip(slots, *map(read_series, outputs), strict=True):
        for batch in (together, beside_zeros):
            if names and not found.mismatches:
                item = {name: batch[name][slot : slot + 1] for name in names}
                found = accuracy_check.judge([(alone, item)], {name: wide[name] for name in names})
            if decoded and not found.mismatches:
                found = accuracy_check.judge([(alone, batch)], {TASK: wide[TASK]}, slot)
    skipped = sorted(tolerances.keys() - {TASK, *names, *decoded})
    return Drift(
        mismatches=found.mismatches_as(Fault.LEAK, "the same item run alone"),
        notes=tuple(
            f"'{name}' has no batch axis, so a leak in it would go unseen" for name in skipped
        ),
    )


def _parity(peer: Peer, entry: CellPlan, accuracy_check: AccuracyCheck, results: Path) -> Drift:
    backend, theirs = peer.parity.base, results.with_name("peer.npz")
    if not (other := peer.entry):
        return Drift(unchecked=(f"it was not held to {backend}: {peer.absence}",))
    try:
        run_once(other.python, backend, other.job, other.inputs, theirs, other.timeout)
    except CellFailure as failure:
        return Drift(unchecked=(f"it was not held to {backend}: {failure.reason}",))
    tolerances = {}
    for name, tolerance in accuracy_check.tolerances().items():
        bound = None if name == TASK else peer.parity.bound_of(name)
        wide = tolerance.times(_TWO_RUNS)
        tolerances[name] = wide if bound is None else replace(wide, max_abs=bound, jumps=None)
    found = accuracy_check.judge(accuracy_check.pairs(results, entry.inputs, theirs), tolerances)
    gap = found.figures.get(metrics.DRIFT_MAX_ABS.name)
    return Drift(
        mismatches=found.mismatches_as(Fault.PARITY, f"{backend}'s"),
        figures={metrics.DRIFT_PARITY.name: gap} if gap else {},
    )
