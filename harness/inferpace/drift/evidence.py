"""What agreeing with a baseline can and cannot show. A pass needs a check that could fail."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from inferpace.backends.sequences import is_layout
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.drift.findings import TASK
from inferpace.drift.noise import OutputNoise
from inferpace.drift.tolerance import MARGIN
from inferpace.drift.values import Values, unresponsive, values_of
from inferpace.errors import quoted
from inferpace.tensors import read_series

_EMPTY, _CONSTANT = "is empty", "is constant"
_SENSITIVE = 0.01
"""An FP32 tolerance of this share of an output's range is worth a note."""
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Evidence:
    """The limits of one check."""

    notes: tuple[str, ...]
    unchecked: tuple[str, ...]
    """The reasons why no run can pass it."""


def weigh(check: AccuracyCheck, inputs: Path) -> Evidence:
    """The limits of a check on these inputs."""
    manifest, tolerances = check.baseline.manifest, check.tolerances()
    random = [name for name, output in manifest.outputs.items() if output.random]
    skipped = [name for name, tolerance in tolerances.items() if tolerance.skipped]
    own = [name for name in manifest.outputs if not is_layout(name, manifest.outputs)]
    judged = [name for name in own if name not in skipped]
    values, same = _read(check.baseline.outputs, inputs)
    weak: dict[str, list[str]] = {}
    for name in judged:
        if why := _weakness(manifest.outputs[name], values[name], is_same=name in same):
            weak.setdefault(why, []).append(name)
    unchecked, notes = [], list(_notes_on_the_reference(check))
    if disputed := [name for name in skipped if name not in random]:
        unchecked.append(_dispute(check, disputed))
    elif not judged:
        unchecked.append(
            "every output is random, so drift cannot be judged; give inputs that switch the "
            "randomness off, or leave drift out of --only"
        )
    if random:
        task = ", the task" if check.task and TASK not in tolerances else ""
        notes.append(f"not judged, as not repeatable: {quoted(random)}{task} (random operator)")
    if judged and len(weak.get(_EMPTY, []) + weak.get(_CONSTANT, [])) == len(judged):
        states = " and ".join(f"of {quoted(names)} {why}" for why, names in weak.items())
        unchecked.append(
            f"the baseline {states} on these inputs, so agreeing with it shows nothing; give "
            "inputs on which the model responds, with --inputs or `data`"
        )
        return Evidence(tuple(notes), tuple(unchecked))
    unordered = check.unordered()
    weak = {why: [name for name in names if name not in unordered] for why, names in weak.items()}
    reasons = [f"of {quoted(names)} {why}" for why, names in weak.items() if names]
    if why := check.weakness_of_task():
        reasons.append(why)
    notes += [f"the baseline {why}, which proves little; give other inputs" for why in reasons]
    return Evidence(tuple(notes), tuple(unchecked))


@lru_cache(maxsize=4)
def _read(outputs: Path, inputs: Path) -> tuple[dict[str, Values], set[str]]:
    """Each output's values, and the unresponsive outputs. A model's cells share these files."""
    return values_of(read_series(outputs)), unresponsive(read_series(outputs), read_series(inputs))


def _weakness(output: OutputNoise, values: Values, *, is_same: bool) -> str | None:
    if not values.count:
        return _EMPTY
    if is_same or (values.low == values.high and values.count > 1):
        return _CONSTANT
    if values.saturated:
        return "is saturated"
    span = min(values.high - values.low, 2 * values.peak) or values.peak
    if not output.discrete and MARGIN * output.noise > max(_SENSITIVE * span, _NEGLIGIBLE):
        return "is very sensitive to rounding"
    return None


def _notes_on_the_reference(check: AccuracyCheck) -> Iterator[str]:
    manifest = check.baseline.manifest
    for warning in manifest.warnings:
        yield f"the baseline's runtime, {manifest.runtime}, warns: {warning}"
    if check.assumption:
        yield check.assumption.words
    if manifest.audit and manifest.audit.is_changed:
        yield (
            f"{manifest.runtime} computes {', '.join(manifest.audit.corrected)} inexactly even "
            "with optimisation off, so the baseline has the results of the audit instead"
        )


def _dispute(check: AccuracyCheck, outputs: Collection[str]) -> str:
    manifest = check.baseline.manifest
    operators = ", ".join(manifest.audit.disputed) if manifest.audit else "the model"
    size = max(manifest.outputs[name].dispute for name in outputs)
    by = f"by {size:.2g}" if size < 1e300 else "in shape or in being finite"
    return (
        f"implementations disagree on {operators} and none is confirmed, which changes "
        f"{quoted(outputs)} {by}; export the model without that operator or, if the difference "
        "is harmless, state a `max_abs` that covers it"
    )
