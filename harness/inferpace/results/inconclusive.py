"""What a call asked and did not get to know."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from inferpace import units
from inferpace.errors import Status
from inferpace.results.pairing import CellComparison
from inferpace.results.stored import StoredCell
from inferpace.runner.findings import Finding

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


def unanswered(results: Iterable[StoredCell], named_devices: Iterable[str]) -> list[str]:
    """The questions that the call asked and these leave open. A device need be on one machine."""
    groups: dict[str, list[StoredCell]] = defaultdict(list)
    for one in results:
        groups[f"{one.machine}: " * bool(one.machine) + one.model].append(one)
    gaps = []
    for model, cells in groups.items():
        if not (ran := [one for one in cells if one.ran]):
            if not any(one.status is Status.KNOWN for one in cells):
                gaps.append(f"{model} ran on no backend")
        elif not any(one.metrics or one.drift for one in ran):
            gaps.append(f"{model} gave none of the figures that --only asks for")
        gaps += _unchecked(model, ran)
    used = {one.device for cells in groups.values() for one in cells if one.ran}
    return gaps + [f"nothing ran on {device}" for device in named_devices if device not in used]


def _unchecked(model: str, cells: Sequence[StoredCell]) -> Iterator[str]:
    """A line for each check that could not be made, or one if no cell of the model could."""
    concerned = defaultdict(list)
    for one in cells:
        for why in one.drift.unchecked if one.drift else ():
            concerned[why].append(f"{model} / {one.backend} / {one.device}")
    for why, names in concerned.items():
        subjects = [model] if len(names) == len(cells) > 1 else names
        yield from (f"{subject}: {why}" for subject in subjects)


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


def uncompared(pairs: Sequence[CellComparison], named_devices: Iterable[str]) -> list[str]:
    """The same for a comparison, which must not pass for want of anything to compare."""
    gaps = unanswered([pair.head.stored() for pair in pairs if pair.head], named_devices)
    common = [(pair, pair.base) for pair in pairs if pair.base and pair.head]
    if not common:
        gaps.append("the two sides have no cell in common")
    had = {pair.cell.model for pair, base in common if base.status is not Status.UNAVAILABLE}
    for model, base in {pair.cell.model: base for pair, base in common}.items():
        if model not in had:
            gaps.append(
                f"{model} is unavailable at the base, so nothing was compared: {base.reason}"
            )
    for pair, _ in common:
        if pair.found and pair.finding is Finding.NOT_COMPARED:
            if pair.cell.model in had:
                gaps.append(f"{pair.cell} was not compared: {pair.found[1]}")
        elif names := pair.open_questions:
            count = pair.changes[names[0]].pairs
            fix = _MORE_TIME if count < _AMPLE_PAIRS else _LESS_NOISE
            gaps.append(
                f"{pair.cell} is unsure of {', '.join(names)} after {units.pairs(count)}; {fix}"
            )
    return gaps
