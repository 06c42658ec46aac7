"""What a call asked and did not get to know."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from inferpace import units
from inferpace.errors import Status
from inferpace.metrics import BROKEN, Metric
from inferpace.results.outcome import Outcome
from inferpace.results.pairing import Pair
from inferpace.results.stored import StoredCell
from inferpace.workers.trial import Trial

_AMPLE_PAIRS = 20
_MORE_TIME = "raise --budget, or measure less with --only"
_LESS_NOISE = "raise --budget or --threshold, or use a quieter machine"


@contextmanager
def saving(gaps: list[str]) -> Iterator[None]:
    """On a full disk the measuring goes on, since its results can still be shown."""
    try:
        yield
    except OSError as error:
        if (gap := f"some results could not be saved: {error.strerror}") not in gaps:
            gaps.append(gap)


def unpinned(models: Iterable[Iterable[Trial]]) -> str | None:
    """The first model whose drift would not be measured against a pin."""
    for entry in (trial.entry for trials in models for trial in trials if trial.entry):
        if not (entry.expectation and entry.expectation.baseline.pinned):
            return entry.cell.model
    return None


def unanswered(
    outcomes: Sequence[Outcome], named_devices: Iterable[str], *, judged: bool
) -> list[str]:
    """The questions that the call asked and these outcomes leave open."""
    ran = [outcome for outcome in outcomes if outcome.ran]
    by_model: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_model.setdefault(outcome.cell.model, []).append(outcome)
    gaps = []
    for model, cells in by_model.items():
        if not (own := [outcome for outcome in cells if outcome.ran]):
            if any(outcome.status is Status.KNOWN for outcome in cells):
                continue
            gaps.append(f"{model} ran on no backend")
        elif judged and not any(outcome.trial.drift for outcome in own):
            gaps.append(f"{model} has no baseline to judge its drift by")
        elif not any(outcome.figures or outcome.trial.drift for outcome in own):
            gaps.append(f"{model} gave none of the figures that --only asks for")
    for outcome in ran:
        unchecked = outcome.trial.drift.unchecked if outcome.trial.drift else ()
        gaps += [f"{outcome.cell}: {reason}" for reason in unchecked]
    used = {outcome.cell.device for outcome in ran}
    return gaps + [f"nothing ran on {device}" for device in named_devices if device not in used]


def unanswered_by_fleet(
    cells: Sequence[StoredCell], named_devices: Iterable[str], judged: bool
) -> list[str]:
    """The same for several machines. A device need be on only one of them."""
    ran = [cell for cell in cells if cell.ran and not cell.setting]
    served = {(c.machine, c.model) for c in cells if c.ran or c.status is Status.KNOWN}
    every = dict.fromkeys((cell.machine, cell.model) for cell in cells)
    gaps = [
        f"{model} ran on no backend of {name}"
        for name, model in every
        if (name, model) not in served
    ]
    unjudged = dict.fromkeys(cell.model for cell in ran if judged and not cell.drift)
    gaps += [f"{model} has no baseline to judge its drift by" for model in unjudged]
    for cell in ran:
        if not (cell.metrics or cell.drift):
            gaps.append(f"{cell.cell} on {cell.machine} gave none of the figures asked for")
        unchecked = cell.drift.unchecked if cell.drift else ()
        gaps += [f"{cell.cell} on {cell.machine}: {reason}" for reason in unchecked]
    used = {cell.device for cell in ran}
    return gaps + [f"nothing ran on {device}" for device in named_devices if device not in used]


def unrecommended(
    cells: Sequence[StoredCell], aims: Iterable[str], max_latency: float | None
) -> list[str]:
    """The aims for which one machine's sweep found no setting."""
    bound = f" and within {units.duration(max_latency)}" if max_latency else ""
    met = {(cell.model, aim) for cell in cells for aim in cell.recommended}
    return [
        f"{model} has no setting for {aim} that is within tolerance{bound}"
        for model, aim in product(dict.fromkeys(cell.model for cell in cells if cell.ran), aims)
        if (model, aim) not in met
    ]


def uncompared(
    pairs: Sequence[Pair], named_devices: Iterable[str], wanted: Collection[Metric]
) -> list[str]:
    """The same for a comparison, which must not pass for want of anything to compare."""
    heads = [pair.head for pair in pairs if pair.head]
    gaps = unanswered(heads, named_devices, judged=BROKEN in wanted)
    common = [(pair, pair.base, pair.head) for pair in pairs if pair.base and pair.head]
    if not common:
        gaps.append("the two sides have no cell in common")
    had = {pair.cell.model for pair, base, _ in common if base.status is not Status.UNAVAILABLE}
    for model in dict.fromkeys(pair.cell.model for pair, _, _ in common):
        if model not in had:
            gaps.append(f"{model} is unavailable at the base, so nothing was compared")
    for pair, base, head in common:
        if names := pair.open_questions:
            count = pair.changes[names[0]].pairs
            mend = _MORE_TIME if count < _AMPLE_PAIRS else _LESS_NOISE
            gaps.append(f"{pair.cell} is unsure of {', '.join(names)} after {count} pairs; {mend}")
        elif base.ran and head.ran and not (pair.changes or head.trial.drift):
            gaps.append(f"{pair.cell} gave no figure to compare")
    return gaps
